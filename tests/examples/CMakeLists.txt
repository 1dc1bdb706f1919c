find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

set(check_weight_sync
    ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_weight_sync.py)
add_test(NAME weight_sync COMMAND ${check_weight_sync} $<TARGET_FILE:weight_sync>)
if(TARGET matmul)
  add_test(NAME matmul COMMAND matmul)
  set_tests_properties(matmul PROPERTIES ENVIRONMENT OPENBLAS_NUM_THREADS=1)
endif()

if(TARGET tessera::mpi)
  add_test(NAME weight_sync_mpi
           COMMAND ${check_weight_sync} ${MPIEXEC_EXECUTABLE} -n 5 $<TARGET_FILE:weight_sync>)
  tessera_uses_mpi(weight_sync_mpi)
  if(TARGET matmul)
    tessera_mpi_test(matmul_mpi 3 $<TARGET_FILE:matmul>)
    set_tests_properties(matmul_mpi PROPERTIES
                         PASS_REGULAR_EXPRESSION "Contracted dimension.*Checked: .* all 3 ranks")
  endif()
  # The benchmarks verify each variant before they time it.
  tessera_mpi_test(bench_reshard_verifies 2 $<TARGET_FILE:bench_reshard> 32-)
endif()
