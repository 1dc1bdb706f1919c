pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Builds the cmocka program test_NAME from the given sources. It may include internal headers.
function(tessera_test_program name)
  add_executable(test_${name} ${ARGN})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE tessera_objects PkgConfig::CMOCKA)
endfunction()

# Builds such a program and registers it as the test NAME.
function(tessera_test name)
  tessera_test_program(${name} ${ARGN})
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

add_subdirectory(base)
add_subdirectory(mesh)
add_subdirectory(placement)
add_subdirectory(kernels)
add_subdirectory(comm)
add_subdirectory(reshard)
