target_sources(tessera_objects PRIVATE arena.c dtype.c memory.c options.c status.c text.c)
