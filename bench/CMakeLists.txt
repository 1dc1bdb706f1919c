add_executable(bench_kernels kernels.c)
target_link_libraries(bench_kernels PRIVATE tessera_objects)

if(TESSERA_HAVE_CUDA)
  add_executable(bench_cuda_kernels cuda_kernels.c)
  target_link_libraries(bench_cuda_kernels PRIVATE tessera tessera_cuda_batch tessera_cuda_kernels)
  set_target_properties(bench_cuda_kernels PROPERTIES LINKER_LANGUAGE C)
endif()

add_executable(bench_trace trace.c)
target_link_libraries(bench_trace PRIVATE tessera_objects)
