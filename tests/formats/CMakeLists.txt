tessera_test(formats test_formats.c)
target_compile_definitions(test_formats PRIVATE SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/v1/")

add_test(NAME formats_program
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_program.py
                 $<TARGET_FILE:tessera_program> $<TARGET_FILE:tessera_faulty>
                 $<TARGET_FILE:test_write_scenarios>)
set_tests_properties(formats_program PROPERTIES TIMEOUT 300)

add_test(NAME formats_checkpoints
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_checkpoints.py
                 $<TARGET_FILE:tessera_program>)
set_tests_properties(formats_checkpoints PROPERTIES TIMEOUT 300)
