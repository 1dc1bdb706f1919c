target_sources(tessera_objects PRIVATE
  agree.c blocks.c call.c check.c choose.c compiled.c counts.c dynamic.c group.c launch.c lower.c
  native.c noted.c phases.c registry.c repeat.c schedule_file.c started.c started_job.c steps.c
  tuning.c tuning_load.c
  algorithms/direct.c algorithms/ring.c algorithms/two_level.c)
