# What cpack makes of the installed tree: a tarball, and a .deb where Debian's tools are.
set(CPACK_PACKAGE_NAME tessera)
foreach(suffix "" _MAJOR _MINOR _PATCH)
  set(CPACK_PACKAGE_VERSION${suffix} ${TESSERA_VERSION${suffix}})
endforeach()
set(CPACK_PACKAGE_CONTACT "The Tessera project" CACHE STRING "Maintainer of the .deb")
set(CPACK_PACKAGE_DESCRIPTION
    "Tessera moves a distributed tensor from any layout to any other, on threads,
shared memory, MPI, or CUDA and NCCL. This package has the libraries, their
headers, the tessera program and the manual.")
set(CPACK_PACKAGE_FILE_NAME tessera-${TESSERA_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_GENERATOR TGZ)
find_program(TESSERA_DPKG_SHLIBDEPS dpkg-shlibdeps)
find_program(TESSERA_FILE_COMMAND file)
if(TESSERA_DPKG_SHLIBDEPS AND TESSERA_FILE_COMMAND)
  list(APPEND CPACK_GENERATOR DEB)
endif()

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)

set(control ${PROJECT_BINARY_DIR}/install-files)
get_property(shlibs GLOBAL PROPERTY TESSERA_LIBRARIES)
list(TRANSFORM shlibs REPLACE ".+" "lib\\0 ${TESSERA_VERSION_MAJOR} tessera (>= ${TESSERA_VERSION})\n")
file(WRITE ${control}/shlibs ${shlibs})
file(WRITE ${control}/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${control}/shlibs ${control}/triggers)

set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_PACKAGE_FILE_NAME tessera-${TESSERA_VERSION})
set(CPACK_SOURCE_IGNORE_FILES "/[.]git/" "/__pycache__/" "^${PROJECT_SOURCE_DIR}/build[^/]*/"
    "^${PROJECT_BINARY_DIR}/")
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
