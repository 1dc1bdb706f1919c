# What needs an installed tree is in scripts/test-install, which builds the project in consumer/.
get_property(libraries GLOBAL PROPERTY TESSERA_LIBRARIES)
list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>")
add_test(NAME exports
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_exports.py ${libraries})
