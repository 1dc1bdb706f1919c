# The manual's C code, exactly as it stands there.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md
     ${PROJECT_SOURCE_DIR}/docs/guides/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})
execute_process(COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/extract.py
                        ${CMAKE_CURRENT_BINARY_DIR} ${pages} COMMAND_ERROR_IS_FATAL ANY)
include_directories(${CMAKE_CURRENT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/tests)

function(docs_program name)
  add_executable(test_docs_${name} test_${name}.c)
  target_link_libraries(test_docs_${name} PRIVATE PkgConfig::CMOCKA ${ARGN})
endfunction()

docs_program(readme tessera::tessera)
add_test(NAME docs_readme COMMAND test_docs_readme)

docs_program(host tessera::tessera)
add_test(NAME docs_host COMMAND test_docs_host)


# These guides have commands that build their own programs, which cannot link a sanitized library.
function(followed_guide name)
  docs_program(${name} ${ARGN})
  add_test(NAME docs_${name}
           COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_c_guides.py
                   ${PROJECT_BINARY_DIR} Guides.test_${name})
  if(TESSERA_SANITIZE)
    set_tests_properties(docs_${name} PROPERTIES DISABLED TRUE)
  endif()
endfunction()

followed_guide(hang tessera::tessera)
if(TARGET tessera::mpi)
  followed_guide(embed tessera::mpi)
  tessera_uses_mpi(docs_embed)
endif()

if(TESSERA_HAVE_EMULATION)
  docs_program(gpu tessera_cuda_emulated)
  add_test(NAME docs_gpu_emulated COMMAND test_docs_gpu)
endif()
