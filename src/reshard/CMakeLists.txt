target_sources(tessera_objects PRIVATE move_file.c)
