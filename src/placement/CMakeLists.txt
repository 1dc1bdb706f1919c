target_sources(tessera_objects PRIVATE cut.c geometry.c region.c tiling.c)
target_sources(tessera_objects PRIVATE convert.c layout.c layout_read.c layout_write.c
               placement.c placement_parse.c placement_print.c)
target_sources(tessera_objects PRIVATE gradient.c
               einsum/equation.c einsum/operator.c einsum/rules.c einsum/space.c)
