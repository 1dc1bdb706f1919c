target_sources(tessera_objects PRIVATE
  carry.c checker.c coarsen.c component.c dequantize.c lower.c matrix.c maxima.c plan.c program.c
  quantize.c scheme.c steps.c sync.c weight.c)
