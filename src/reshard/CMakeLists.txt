target_sources(tessera_objects PRIVATE
  agree.c dtensor.c eager.c executor.c mismatch.c native.c overlap.c part.c schedule.c
  step.c tensors.c transfers.c wave.c)
