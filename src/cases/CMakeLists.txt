target_sources(tessera_objects PRIVATE case_file.c plan_file.c)
