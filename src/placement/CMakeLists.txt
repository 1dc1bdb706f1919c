target_sources(tessera_objects PRIVATE cut.c geometry.c region.c tiling.c)
