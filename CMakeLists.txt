cmake_minimum_required(VERSION 3.22)
project(Tessera VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Distributed tensor sharding and resharding")

option(TESSERA_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TESSERA_FUZZ "Build the libFuzzer targets; needs Clang" OFF)
option(TESSERA_WERROR "Treat warnings as errors" OFF)
set(TESSERA_SANITIZE "" CACHE STRING "Value of -fsanitize=, such as address,undefined or thread")

include(cmake/CompilerSettings.cmake)
include(cmake/Cuda.cmake)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

# Each layer adds its sources here. Tests of internals link the objects; the rest link the library.
add_library(tessera_objects OBJECT)
target_include_directories(tessera_objects PUBLIC include src)
target_link_libraries(tessera_objects PUBLIC PkgConfig::JANSSON Threads::Threads m)

add_library(tessera SHARED)
add_library(tessera::tessera ALIAS tessera)
target_link_libraries(tessera PRIVATE tessera_objects)
target_include_directories(tessera PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(tessera PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

add_subdirectory(src/base)
add_subdirectory(src/mesh)
add_subdirectory(src/placement)
add_subdirectory(src/kernels)
add_subdirectory(src/trace)
add_subdirectory(src/comm)
add_subdirectory(src/reshard)
add_subdirectory(src/cli)
add_subdirectory(bench)

if(TESSERA_TESTS)
  enable_testing()
  if(TESSERA_HAVE_CUDA)
    enable_language(CXX)
    # The stand-ins for CUDA rely on GCC's instrumentation.
    string(COMPARE EQUAL "${CMAKE_CXX_COMPILER_ID}" GNU TESSERA_HAVE_EMULATION)
  endif()
  add_subdirectory(tests)
endif()
if(TESSERA_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
