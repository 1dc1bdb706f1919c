tessera_test(kernel_nest test_nest.c)
tessera_test(kernel_values test_values.c oracle.c)
tessera_test(kernel_exhaustive test_exhaustive.c compare.c oracle.c)
tessera_test(kernel_boxes test_boxes.c compare.c oracle.c)
tessera_test(kernel_bounds test_bounds.c compare.c oracle.c)

if(TESSERA_HAVE_CUDA)
  add_subdirectory(cuda)
endif()
