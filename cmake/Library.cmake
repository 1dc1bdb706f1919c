# Makes the public library tessera::NAME, whose file and target are tessera or tessera_NAME.
function(tessera_library name)
  set(target tessera_${name})
  if(name STREQUAL tessera)
    set(target tessera)
  endif()
  add_library(${target} SHARED)
  add_library(tessera::${name} ALIAS ${target})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

  set(exports ${PROJECT_SOURCE_DIR}/abi/exports.map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(${target} PROPERTIES
                        EXPORT_NAME ${name} LINKER_LANGUAGE C LINK_DEPENDS ${exports}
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
