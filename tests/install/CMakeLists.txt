# What needs an installed tree is in scripts/test-install, which builds the project in consumer/.
get_property(libraries GLOBAL PROPERTY TESSERA_LIBRARIES)
list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>")
add_test(NAME exports
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_exports.py ${libraries})

add_test(NAME nccl_wheel COMMAND Python3::Interpreter -B
                                 ${CMAKE_CURRENT_SOURCE_DIR}/test_nccl_wheel.py ${CMAKE_COMMAND})

if(NOT TESSERA_SANITIZE) # It builds libraries of its own, the same in every build.
  add_test(NAME abi_check
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_abi_check.py)
  set_tests_properties(abi_check PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endif()
