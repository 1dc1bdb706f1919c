target_sources(tessera_objects PRIVATE
  agree.c collectives.c dtensor.c eager.c executor.c mismatch.c overlap.c part.c schedule.c
  tensors.c transfers.c wave.c)
