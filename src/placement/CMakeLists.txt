target_sources(tessera_objects PRIVATE
  convert.c cut.c geometry.c gradient.c layout.c layout_pool.c layout_read.c layout_write.c placement.c
  placement_parse.c placement_print.c placement_read.c ranges.c region.c spans.c tiling.c)
