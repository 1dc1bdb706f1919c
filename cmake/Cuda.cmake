# Finds the CUDA toolkit and NCCL, neither of which the project needs.
#
#   TESSERA_HAVE_CUDA   the CUDA language is enabled and the CUDA:: targets exist
#   TESSERA_HAVE_NCCL   the target NCCL::nccl exists
#   TESSERA_LOADS_NCCL  instead, libtessera_cuda loads NCCL when it runs, as in the wheel
#   TESSERA_CUDART      the target of the CUDA runtime
#   TESSERA_CUDA_STATIC_LIBS  what a user of libtessera_cuda.a links too
#   tessera_cuda_headers   the headers of both, without their libraries

set(TESSERA_HAVE_CUDA OFF)
set(TESSERA_HAVE_NCCL OFF)
set(TESSERA_LOADS_NCCL OFF)
if(NOT TESSERA_CUDA)
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(TESSERA_NVCC nvcc
               HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
               PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
  if(NOT TESSERA_NVCC)
    message(STATUS "No CUDA toolkit: building without the GPU path")
    return()
  endif()
  set(CMAKE_CUDA_COMPILER ${TESSERA_NVCC} CACHE FILEPATH "CUDA compiler" FORCE)
endif()

# Enabling the language sets this variable, so ask first.
if(DEFINED CMAKE_CUDA_ARCHITECTURES OR DEFINED ENV{CUDAARCHS})
  set(architectures_given ON)
endif()
if(SKBUILD AND PROJECT_IS_TOP_LEVEL) # A wheel has its own runtime, so it suits any PyTorch's CUDA.
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  set(TESSERA_CUDART CUDA::cudart_static)
else()
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  set(TESSERA_CUDART CUDA::cudart)
endif()
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.1)
  message(STATUS "CUDA ${CMAKE_CUDA_COMPILER_VERSION} predates the large kernel parameters of 12.1: "
                 "building without the GPU path")
  return()
endif()
if(TESSERA_SANITIZE) # Sanitizers see only host code, so PTX alone will do.
  set(default_architectures 80-virtual)
elseif(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
  set(default_architectures 80-real 90)
else()
  set(default_architectures 80-real 90-real 100)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT architectures_given)
  set(CMAKE_CUDA_ARCHITECTURES "${default_architectures}" CACHE STRING "CUDA architectures" FORCE)
elseif(NOT PROJECT_IS_TOP_LEVEL)
  # The kernels need sm_70. A parent may build its own for less, as CUDA 12 does by default.
  list(FILTER CMAKE_CUDA_ARCHITECTURES EXCLUDE REGEX "^[1-6][0-9](-|$)")
  if(CMAKE_CUDA_ARCHITECTURES STREQUAL "")
    set(CMAKE_CUDA_ARCHITECTURES ${default_architectures})
  endif()
endif()

find_package(CUDAToolkit REQUIRED)
set(TESSERA_HAVE_CUDA ON)
add_library(tessera_cuda_headers INTERFACE)
target_include_directories(tessera_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})

add_compile_options(
  # As on the host: a fused multiply-add would change the bits.
  "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;-Xptxas=--warn-on-spills,--warn-on-local-memory-usage>"
  # The last two keep libstdc++ out of a C library.
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-fno-exceptions,-fno-threadsafe-statics>")
if(TESSERA_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xptxas=-Werror>")
endif()

get_target_property(TESSERA_CUDA_STATIC_LIBS CUDA::cudart IMPORTED_LOCATION)
list(APPEND TESSERA_CUDA_STATIC_LIBS -l${CMAKE_DL_LIBS})

if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  set(TESSERA_LOADS_NCCL ON)
  return()
endif()

# NCCL's own wheel has no libnccl.so, only the versioned name.
set(nccl_hints ${TESSERA_NCCL_ROOT} $ENV{NCCL_HOME} ${CUDAToolkit_BIN_DIR}/..)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${nccl_hints} PATH_SUFFIXES include)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR HINTS ${nccl_hints}
             PATH_SUFFIXES lib lib64)
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  file(STRINGS ${NCCL_INCLUDE_DIR}/nccl.h nccl_version REGEX "^#define NCCL_(MAJOR|MINOR) ")
  string(REGEX MATCHALL "[0-9]+" nccl_version "${nccl_version}")
  list(JOIN nccl_version . nccl_version)
endif()
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY AND nccl_version VERSION_LESS 2.27)
  message(WARNING "${NCCL_INCLUDE_DIR} has NCCL ${nccl_version}, and Tessera needs 2.27 or later: "
                  "building without NCCL. Set TESSERA_NCCL_ROOT to a newer one.")
  unset(NCCL_INCLUDE_DIR CACHE) # So that the next run looks again.
  unset(NCCL_LIBRARY CACHE)
elseif(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  set(TESSERA_HAVE_NCCL ON)
  list(APPEND TESSERA_CUDA_STATIC_LIBS ${NCCL_LIBRARY})
  if(NOT TARGET NCCL::nccl)
    add_library(NCCL::nccl SHARED IMPORTED)
    set_target_properties(NCCL::nccl PROPERTIES IMPORTED_LOCATION ${NCCL_LIBRARY}
                          INTERFACE_INCLUDE_DIRECTORIES ${NCCL_INCLUDE_DIR})
  endif()
  # The toolkit's directory may hold the header of another NCCL.
  target_include_directories(tessera_cuda_headers SYSTEM BEFORE INTERFACE ${NCCL_INCLUDE_DIR})
  message(STATUS "Found NCCL: ${NCCL_LIBRARY}")
else()
  message(STATUS "No NCCL: set TESSERA_NCCL_ROOT to use it")
endif()
