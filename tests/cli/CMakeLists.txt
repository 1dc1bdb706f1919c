# Registers a Python test of the program, with more of its environment.
function(program_test name script)
  add_test(NAME ${name}
           COMMAND ${CMAKE_COMMAND} -E env TESSERA=$<TARGET_FILE:tessera_program>
                   FAULTY=$<TARGET_FILE:tessera_faulty> ${ARGN}
                   ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

tessera_test(oracle test_oracle.c)
target_link_libraries(test_oracle PRIVATE tessera_check)

add_executable(tessera_faulty faults.c)
target_link_libraries(tessera_faulty PRIVATE tessera_cli tessera_cli_cuda)
target_link_options(tessera_faulty PRIVATE
                    LINKER:--wrap=tsr_executor_create,--wrap=tsr_executor_run,--wrap=tsr_all_to_all)

if(NOT TESSERA_SANITIZE) # They run nothing that this build makes.
  program_test(layer_check test_layer_check.py)
  program_test(setup_scripts test_setup.py)
endif()
program_test(program_commands test_commands.py)
program_test(program_docs test_docs.py WRITE_SCENARIOS=$<TARGET_FILE:test_write_scenarios>)
program_test(program_pasted test_pasted.py)
program_test(program_outputs test_outputs.py)
program_test(program_infer test_infer.py)
program_test(program_infer_graphs test_infer_graphs.py)
program_test(program_checkpoint test_checkpoint.py)
program_test(program_run test_run.py)
if(TARGET tessera::mpi)
  program_test(program_run_mpi test_run.py MPIEXEC=${MPIEXEC_EXECUTABLE})
  tessera_uses_mpi(program_run_mpi)
endif()
