# Someone else's project. scripts/test-install copies it out of the checkout, with examples/.
#
#   LANGUAGES   C builds the sharded matmul; CXX builds client.cpp
#   FIND        the arguments of find_package(), or
#   FETCH       a git URL for FetchContent
#   FORM        _static for the static libraries
cmake_minimum_required(VERSION 3.22)
project(Consumer LANGUAGES ${LANGUAGES})
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON) # MPI and CUDA may be outside the system's directories.

if(FETCH)
  include(fetch.cmake)
else()
  find_package(${FIND} REQUIRED)
endif()

if("C" IN_LIST LANGUAGES)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(BLAS REQUIRED IMPORTED_TARGET openblas)
  add_executable(matmul ${MATMUL_SOURCES})
  target_link_libraries(matmul PRIVATE tessera::tessera${FORM} PkgConfig::BLAS)
  if(TARGET tessera::mpi)
    target_compile_definitions(matmul PRIVATE EXAMPLE_HAVE_MPI)
    target_link_libraries(matmul PRIVATE tessera::mpi${FORM})
  endif()
  if(TARGET tessera::cuda)
    add_executable(cuda_client cuda_client.c)
    target_link_libraries(cuda_client PRIVATE tessera::cuda${FORM})
  endif()
endif()

if("CXX" IN_LIST LANGUAGES)
  add_executable(client client.cpp)
  target_link_libraries(client PRIVATE tessera::mpi${FORM})
endif()

get_directory_property(programs BUILDSYSTEM_TARGETS)
install(TARGETS ${programs})
