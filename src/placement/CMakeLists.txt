target_sources(tessera_objects PRIVATE cut.c geometry.c region.c tiling.c)
target_sources(tessera_objects PRIVATE layout.c placement.c placement_print.c)
