tessera_test(recorder test_recorder.c)
tessera_test(analyser test_analyser.c scenarios.c)
tessera_test_program(write_scenarios write_scenarios.c scenarios.c)

add_test(NAME torch_analyser COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_torch.py
                                     $<TARGET_FILE:test_write_scenarios> $<TARGET_FILE:tessera_program>)
set_tests_properties(torch_analyser PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 120)

add_test(NAME trace_program COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_program.py
                                    $<TARGET_FILE:tessera_program> $<TARGET_FILE:test_write_scenarios>)
