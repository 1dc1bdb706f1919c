tessera_test(kernel_dtypes test_dtypes.c)
target_link_libraries(test_kernel_dtypes PRIVATE tessera_check)
tessera_test(kernel_nest test_nest.c)
tessera_test(kernel_values test_values.c oracle.c)

add_library(tessera_generic_kernels OBJECT generic.c)
target_include_directories(tessera_generic_kernels PRIVATE ${PROJECT_SOURCE_DIR}/include
                           ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(tessera_generic_kernels PRIVATE -O1) # It compiles much sooner.
foreach(name exhaustive boxes bounds means)
  tessera_test(kernel_${name} test_${name}.c compare.c oracle.c)
  target_link_libraries(test_kernel_${name} PRIVATE tessera_generic_kernels)
endforeach()
tessera_test(kernel_schemes test_schemes.c)
tessera_test(kernel_division test_division.c)
target_link_libraries(test_kernel_division PRIVATE m)
tessera_test(kernel_blocks test_blocks.c block_cases.c)
target_link_libraries(test_kernel_blocks PRIVATE tessera_generic_kernels)

if(TESSERA_HAVE_CUDA)
  add_subdirectory(cuda)
endif()
