target_sources(tessera_objects PRIVATE recorder.c)
