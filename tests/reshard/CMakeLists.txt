tessera_test(attach_tuner test_attach_tuner.c)
tessera_test(dtensor test_dtensor.c)
tessera_test(case_file test_case_file.c)
tessera_test(plan_json test_plan_json.c)
tessera_test(strides test_strides.c)
tessera_test(sharing test_sharing.c)
tessera_fails_allocations(sharing)
target_link_options(test_sharing PRIVATE LINKER:--wrap=memcmp)

# The conformance suite. It takes the library from whichever form its user links.
add_library(tessera_trials STATIC random_move.c relay_trials.c scenarios.c team.c trial.c
            ../collective/dynamic_trials.c ../collective/scenarios.c ../sync/trials.c
            ../sync/weights.c ../checkpoint/trials.c)
target_include_directories(tessera_trials PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tessera_trials PUBLIC tessera_check PkgConfig::CMOCKA)

foreach(name plan plan_memory plan_values traffic executor scratch reproducible averages cyclic
             partial_on_zero in_place)
  tessera_test(${name} test_${name}.c)
  target_link_libraries(test_${name} PRIVATE tessera_trials)
endforeach()
tessera_test(chains test_chains.c tracked.c)
target_link_libraries(test_chains PRIVATE tessera_trials)
tessera_fails_allocations(plan_memory)
tessera_fails_allocations(scratch)
tessera_fails_allocations(in_place)
target_compile_definitions(test_plan PRIVATE DATA_DIR="${CMAKE_CURRENT_SOURCE_DIR}/data")

tessera_test(order test_order.c ../support/thread_transport.c)
target_link_libraries(test_order PRIVATE tessera_trials)

tessera_test(relay test_relay.c ../support/thread_transport.c)
target_link_libraries(test_relay PRIVATE tessera_trials)
tessera_fails_allocations(relay)

tessera_test(short test_short.c team_threads.c ../overlap/ranks.c ../support/thread_transport.c)
target_link_libraries(test_short PRIVATE tessera_trials)
target_link_options(test_short PRIVATE LINKER:--wrap=tsri_short_prepare,--wrap=tsri_short_begin
                    LINKER:--wrap=tsri_phase_begin,--wrap=tsri_backlog_add)

tessera_test(threads test_threads.c team_threads.c)
target_link_libraries(test_threads PRIVATE tessera_trials)
if(TARGET tessera::mpi)
  add_executable(test_processes test_processes.c team_mpi.c)
  target_link_libraries(test_processes PRIVATE tessera_trials tessera::mpi)
  tessera_mpi_test(processes 8 $<TARGET_FILE:test_processes>)
  if(TESSERA_SANITIZE)
    tessera_fewer_draws(processes)
  endif()
endif()
