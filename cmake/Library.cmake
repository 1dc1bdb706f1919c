# Makes a public library in both forms. The shared one's file and target are tessera or tessera_NAME,
# and the static target adds _static. Users name them tessera::NAME and tessera::NAME_static.
function(tessera_library name)
  set(target tessera_${name})
  if(name STREQUAL tessera)
    set(target tessera)
  endif()
  add_library(${target} SHARED)
  add_library(${target}_static STATIC)
  add_library(tessera::${name}_static ALIAS ${target}_static)
  if(TESSERA_SHARED OR TESSERA_TESTS)
    add_library(tessera::${name} ALIAS ${target})
  else()
    add_library(tessera::${name} ALIAS ${target}_static)
  endif()
  foreach(form "" _static)
    target_include_directories(${target}${form}
                               PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    set_target_properties(${target}${form} PROPERTIES
                          EXPORT_NAME ${name}${form} OUTPUT_NAME ${target} LINKER_LANGUAGE C)
  endforeach()

  set(exports ${PROJECT_SOURCE_DIR}/abi/lib${target}.map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports}
                        VERSION ${TESSERA_VERSION} SOVERSION ${TESSERA_VERSION_MAJOR})
  if(NOT CMAKE_LIBRARY_OUTPUT_DIRECTORY)
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  endif()
  set_property(GLOBAL APPEND PROPERTY TESSERA_LIBRARIES ${target})
endfunction()

# Has the installed TARGETs look for libraries at this path from themselves, and then wherever the
# build found those outside the system's directories.
function(tessera_install_rpath path)
  if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
    set_target_properties(${ARGN} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
  set_property(TARGET ${ARGN} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${path})
endfunction()
