# Reads TESSERA_VERSION and its _MAJOR, _MINOR and _PATCH from the header, their one source.
# project() is not given them: it would lend them to a parent project that has no version.
set(version_header ${PROJECT_SOURCE_DIR}/include/tessera/base.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${version_header})
file(READ ${version_header} version_text)
foreach(part MAJOR MINOR PATCH)
  if(NOT version_text MATCHES "#define TSR_VERSION_${part} +([0-9]+)")
    message(FATAL_ERROR "${version_header} does not define TSR_VERSION_${part}")
  endif()
  set(TESSERA_VERSION_${part} ${CMAKE_MATCH_1})
endforeach()
set(TESSERA_VERSION ${TESSERA_VERSION_MAJOR}.${TESSERA_VERSION_MINOR}.${TESSERA_VERSION_PATCH})
