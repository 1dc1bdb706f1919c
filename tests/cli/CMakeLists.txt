find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

add_test(NAME layer_check
         COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_layer_check.py)

tessera_test(oracle test_oracle.c)
target_link_libraries(test_oracle PRIVATE tessera_check)
