target_sources(tessera_objects PRIVATE
  agree.c check_once.c dtensor.c eager.c executor.c mismatch.c native.c overlap.c part.c preview.c schedule.c
  step.c tensors.c transfers.c wave.c)
