# For a real GPU. They are skipped without one.
foreach(name batch blocks large)
  tessera_test(cuda_${name} test_${name}.c rig.c)
  target_link_libraries(test_cuda_${name} PRIVATE tessera_cuda_batch tessera_cuda_kernels)
  set_target_properties(test_cuda_${name} PROPERTIES LINKER_LANGUAGE C)
  set_tests_properties(cuda_${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
endforeach()
target_sources(test_cuda_blocks PRIVATE ../block_cases.c)

# The same kernels and the same tests, on the stand-in runtime.
if(TESSERA_HAVE_EMULATION)
  tessera_emulated_kernels(tessera_emulated_cuda_kernels
                           ${PROJECT_SOURCE_DIR}/src/kernels/cuda/blocks.cu
                           ${PROJECT_SOURCE_DIR}/src/kernels/cuda/flags.cu
                           ${PROJECT_SOURCE_DIR}/src/kernels/cuda/kernels.cu)
  foreach(name batch blocks)
    tessera_test(emulated_${name} test_${name}.c rig.c)
    target_link_libraries(test_emulated_${name} PRIVATE tessera_cuda_batch
                          tessera_emulated_cuda_kernels)
  endforeach()
  target_sources(test_emulated_blocks PRIVATE ../block_cases.c)
endif()

if(NOT TESSERA_SANITIZE)
  add_test(NAME cuda_ptx COMMAND ${CMAKE_COMMAND} -DNVCC=${CMAKE_CUDA_COMPILER}
           -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/check_ptx.cmake)
endif()
