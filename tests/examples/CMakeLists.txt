set(check_weight_sync
    ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_weight_sync.py)
add_test(NAME weight_sync COMMAND ${check_weight_sync} $<TARGET_FILE:weight_sync>)
# It checks every token itself, in a thousand steps for each number of them.
set(tokens 1 40)
if(TESSERA_SANITIZE)
  set(tokens 3)
endif()
add_test(NAME moe COMMAND moe ${tokens})
# It checks every loss and gradient itself.
add_test(NAME transformer COMMAND transformer)

if(TARGET tessera::mpi)
  tessera_mpi_test(transformer_mpi 6 $<TARGET_FILE:transformer>)
  tessera_mpi_test(moe_mpi 3 $<TARGET_FILE:moe> ${tokens})
  add_test(NAME weight_sync_mpi
           COMMAND ${check_weight_sync} ${MPIEXEC_EXECUTABLE} -n 5 $<TARGET_FILE:weight_sync>)
  tessera_uses_mpi(weight_sync_mpi)
  # The benchmarks verify each variant before they time it.
  tessera_mpi_test(bench_reshard_verifies 2 $<TARGET_FILE:bench_reshard> 32-)
  add_test(NAME bench_relay_verifies COMMAND ${PROJECT_SOURCE_DIR}/scripts/bench-relay 2 2 256)
  tessera_uses_mpi(bench_relay_verifies)
  set_property(TEST bench_relay_verifies APPEND PROPERTY
               ENVIRONMENT BUILD_DIR=${PROJECT_BINARY_DIR} REPLICAS=3 RATE=10gbit)
  set_tests_properties(bench_relay_verifies PROPERTIES SKIP_RETURN_CODE 77)
endif()

find_program(OMPI_SERVER ompi-server)
if(TARGET two_jobs AND OMPI_SERVER)
  add_test(NAME two_jobs
           COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_two_jobs.py
                   ${OMPI_SERVER} ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:two_jobs>)
  tessera_uses_mpi(two_jobs)
endif()

# It fails unless the two results have the same bits.
if(TARGET pdgemr2d)
  tessera_mpi_test(pdgemr2d_blocks 4 $<TARGET_FILE:pdgemr2d> 1001 64 96)
  tessera_mpi_test(pdgemr2d_grids 6 $<TARGET_FILE:pdgemr2d> 203 2 5 2 1)
endif()

# Registers the test NAME of the matrix examples whose programs start with PREFIX, and NAME_mpi.
function(matrix_examples_test name prefix device)
  set(check ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_matrices.py ${prefix} ${device})
  add_test(NAME ${name} COMMAND ${check})
  if(TARGET tessera::mpi)
    add_test(NAME ${name}_mpi COMMAND ${check} ${MPIEXEC_EXECUTABLE})
    tessera_uses_mpi(${name}_mpi)
  endif()
endfunction()

if(TARGET matmul)
  matrix_examples_test(matrix_examples ${PROJECT_BINARY_DIR}/examples/ cpu)
endif()
if(TARGET matmul AND TESSERA_HAVE_EMULATION AND TARGET CUDA::cublas)
  add_library(emulated_cublas OBJECT ../emulation/cublas.cpp)
  target_link_libraries(emulated_cublas PUBLIC tessera_cuda_emulated PkgConfig::CBLAS)
  foreach(name matmul mlp overlap summa)
    add_executable(emulated_${name})
    target_link_libraries(emulated_${name} PRIVATE ${name}_objects example_worker emulated_cublas)
  endforeach()
  matrix_examples_test(emulated_matrix_examples ${CMAKE_CURRENT_BINARY_DIR}/emulated_ cuda)
endif()
if(TARGET bench_einsum_matmul)
  add_test(NAME bench_einsum_matmul_verifies COMMAND bench_einsum_matmul 96)
endif()
