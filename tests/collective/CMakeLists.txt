# The collectives' scenarios are part of the conformance suite, which tests/reshard builds.
foreach(name collective_calls collective_algorithms)
  string(REPLACE collective_ test_ source ${name}.c)
  tessera_test(${name} ${source})
  target_link_libraries(test_${name} PRIVATE tessera_trials)
  target_compile_definitions(test_${name} PRIVATE
                             BUTTERFLY="${PROJECT_SOURCE_DIR}/examples/schedules/butterfly.json")
  tessera_fails_allocations(${name})
endforeach()

tessera_test(collective_repeat test_repeat.c ../overlap/ranks.c ../support/thread_transport.c)
target_link_options(test_collective_repeat PRIVATE
                    LINKER:--wrap=tsri_calls_run,--wrap=tsri_agree_on_calls)

tessera_test(collective_dynamic test_dynamic.c)
target_link_libraries(test_collective_dynamic PRIVATE tessera_trials)
tessera_fails_allocations(collective_dynamic)
target_link_options(test_collective_dynamic PRIVATE LINKER:--wrap=tsri_run_create,--wrap=tsri_vote
                    LINKER:--wrap=tsr_all_to_all,--wrap=tsr_coalesce_end)
if(TARGET tessera::mpi)
  target_link_libraries(test_collective_dynamic PRIVATE tessera::mpi)
  target_compile_definitions(test_collective_dynamic PRIVATE HAVE_MPI)
  tessera_mpi_test(collective_dynamic_mpi 3 $<TARGET_FILE:test_collective_dynamic> mpi)
endif()

if(TARGET tessera_cuda_emulated AND TESSERA_HAVE_NCCL)
  target_sources(test_collective_dynamic PRIVATE ../cuda/gpu.c)
  target_link_libraries(test_collective_dynamic PRIVATE tessera_cuda_emulated)
  target_compile_definitions(test_collective_dynamic PRIVATE HAVE_EMULATED_NCCL)
  add_executable(test_emulated_collective_streams test_streams.c ../cuda/gpu.c)
  target_link_libraries(test_emulated_collective_streams PRIVATE tessera_trials tessera_cuda_emulated)
  add_test(NAME emulated_collective_streams COMMAND test_emulated_collective_streams)
endif()

# A copy of the program whose ring all-reduce is wrong.
add_executable(tessera_bad_ring bad_ring.c)
target_link_libraries(tessera_bad_ring PRIVATE tessera_cli tessera_cli_cuda)
target_link_options(tessera_bad_ring PRIVATE LINKER:--wrap=tsr_all_reduce)

set(environment TESSERA=$<TARGET_FILE:tessera_program> BAD_RING=$<TARGET_FILE:tessera_bad_ring>)
if(TARGET tessera::mpi)
  list(APPEND environment MPIEXEC=${MPIEXEC_EXECUTABLE})
  if(TARGET tessera_emulated_program AND TESSERA_HAVE_NCCL)
    list(APPEND environment EMULATED=$<TARGET_FILE:tessera_emulated_program>)
  endif()
endif()
add_test(NAME program_bench COMMAND ${CMAKE_COMMAND} -E env ${environment} ${Python3_EXECUTABLE} -B
                                    ${CMAKE_CURRENT_SOURCE_DIR}/test_bench.py)
tessera_uses_mpi(program_bench)
