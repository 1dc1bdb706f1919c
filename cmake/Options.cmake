# The build options, which docs/install.md lists. A subproject defaults to its libraries alone.

set(can_test OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT DEFINED TESSERA_TESTS)
  include(CheckLanguage)
  check_language(CXX)
  find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(CMOCKA QUIET cmocka)
  if(CMAKE_CXX_COMPILER AND Python3_FOUND AND CMOCKA_FOUND)
    set(can_test ON)
  else()
    message(STATUS "The tests need cmocka, Python 3.10 and a C++ compiler: building without them")
    unset(CMAKE_CXX_COMPILER CACHE) # Look again if the tests are asked for later.
  endif()
endif()

# Enabling a language sets the compiler and architectures for the whole build: a parent's choice.
set(may_enable_cuda OFF)
if(PROJECT_IS_TOP_LEVEL OR CMAKE_CUDA_COMPILER_LOADED)
  set(may_enable_cuda ON)
endif()

option(TESSERA_MPI "Build tessera::mpi if MPI is found" ON)
option(TESSERA_CUDA "Build tessera::cuda if a CUDA toolkit is found" ${may_enable_cuda})
set(TESSERA_NCCL_ROOT "" CACHE PATH
    "Directory with NCCL's include/ and lib/, such as site-packages/nvidia/nccl")
option(TESSERA_REQUIRE_NCCL "Stop if CUDA or NCCL is not found" OFF)

option(TESSERA_PROGRAM "Build the tessera program" ${PROJECT_IS_TOP_LEVEL})
option(TESSERA_EXAMPLES "Build the examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TESSERA_TESTS "Build the tests, with the program and examples that they run" ${can_test})
option(TESSERA_INSTALL "Make the rules for cmake --install" ${PROJECT_IS_TOP_LEVEL})

# A parent's installed program then needs no file of Tessera's, unless the parent asks otherwise.
set(shared OFF)
if(PROJECT_IS_TOP_LEVEL OR BUILD_SHARED_LIBS)
  set(shared ON)
endif()
option(TESSERA_SHARED "tessera::tessera, ::mpi and ::cuda are the shared libraries" ${shared})

option(TESSERA_FUZZ "Build the libFuzzer targets; needs Clang" OFF)
option(TESSERA_WERROR "Treat warnings as errors" OFF)
set(TESSERA_SANITIZE "" CACHE STRING "Value of -fsanitize=, such as address,undefined or thread")
