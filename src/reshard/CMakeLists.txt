target_sources(tessera_objects PRIVATE
  agree.c check_once.c dtensor.c eager.c executor.c in_place.c mismatch.c native.c overlap.c
  part.c preview.c relocation.c schedule.c step.c tensors.c transfers.c wave.c)
