add_executable(bench_kernels kernels.c)
target_link_libraries(bench_kernels PRIVATE tessera_objects)

if(TESSERA_HAVE_CUDA)
  add_executable(bench_cuda_kernels cuda_kernels.c)
  target_link_libraries(bench_cuda_kernels PRIVATE tessera tessera_cuda_batch tessera_cuda_kernels)
  set_target_properties(bench_cuda_kernels PROPERTIES LINKER_LANGUAGE C)
endif()

if(TESSERA_HAVE_NCCL AND TARGET tessera::mpi)
  # Objects, so that the tests can link them with the stand-ins for CUDA and NCCL.
  add_library(bench_enqueue_objects OBJECT enqueue.c)
  target_link_libraries(bench_enqueue_objects PUBLIC tessera::mpi tessera_cuda_headers)
  add_executable(bench_enqueue)
  target_link_libraries(bench_enqueue PRIVATE bench_enqueue_objects tessera::cuda CUDA::cudart
                        NCCL::nccl)
endif()

add_executable(bench_trace trace.c)
target_link_libraries(bench_trace PRIVATE tessera_objects)

if(TARGET tessera::mpi)
  add_library(bench_pair STATIC pair.c pair_peers.c)
  target_link_libraries(bench_pair PUBLIC tessera::tessera tessera::mpi m)
  target_compile_definitions(bench_pair PUBLIC SPEED_CASES="${CMAKE_CURRENT_SOURCE_DIR}/speed.jsonl")
  foreach(name reshard batch)
    add_executable(bench_${name} ${name}.c)
    target_link_libraries(bench_${name} PRIVATE bench_pair)
  endforeach()
endif()

add_executable(bench_planner planner.c)
target_link_libraries(bench_planner PRIVATE tessera::tessera)

add_executable(bench_einsum_search einsum_search.c)
target_include_directories(bench_einsum_search PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bench_einsum_search PRIVATE tessera::tessera)
pkg_check_modules(OPENBLAS QUIET IMPORTED_TARGET openblas)
if(OPENBLAS_FOUND)
  add_executable(bench_einsum_matmul einsum_matmul.c)
  target_include_directories(bench_einsum_matmul PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(bench_einsum_matmul PRIVATE tessera::tessera PkgConfig::OPENBLAS)
endif()
