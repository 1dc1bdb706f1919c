# Stand-ins for the CUDA runtime and NCCL, for tests only. They need the toolkit's headers.
add_library(tessera_emulation SHARED
  access.cpp allocation.cpp copy.cpp event.cpp fiber.cpp graph.cpp guard.cpp kernel.cpp
  runtime.cpp scheduler.cpp stream.cpp)
if(TESSERA_HAVE_NCCL)
  target_sources(tessera_emulation PRIVATE
    nccl_comm.cpp nccl_count.cpp nccl_end.cpp nccl_group.cpp nccl_reduce.cpp nccl_transfer.cpp)
endif()
target_compile_features(tessera_emulation PUBLIC cxx_std_17)
target_include_directories(tessera_emulation INTERFACE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(tessera_emulation INTERFACE TESSERA_EMULATED=1)
target_link_libraries(tessera_emulation PUBLIC tessera_cuda_headers
                      PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# As one unit, since most of each file's compile time goes on the same headers.
set_target_properties(tessera_emulation PROPERTIES CXX_VISIBILITY_PRESET default
                      UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Sanitizers must not track the frames that a switch of stacks leaves behind.
set_source_files_properties(fiber.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-sanitize=all;-fcf-protection=none")
if(NOT TESSERA_SANITIZE MATCHES "address|thread")
  target_compile_definitions(tessera_emulation PRIVATE EMU_CHECKS_ACCESSES)
endif()

# Makes the static library NAME from .cu files, compiled as host C++ against the stand-ins.
function(tessera_emulated_kernels name)
  set(wrappers)
  foreach(source IN LISTS ARGN)
    get_filename_component(path ${source} ABSOLUTE)
    get_filename_component(stem ${source} NAME_WE)
    set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${name}_${stem}.cpp)
    file(CONFIGURE OUTPUT ${wrapper} CONTENT "#include \"${path}\"\n")
    list(APPEND wrappers ${wrapper})
  endforeach()
  add_library(${name} STATIC ${wrappers})
  target_include_directories(${name} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  # Since CUDA 13, only nvcc finds <cuda/atomic> by itself.
  list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl)
  target_include_directories(${name} SYSTEM PRIVATE ${cccl})
  target_link_libraries(${name} PUBLIC tessera_emulation)
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(${name} PRIVATE
    "SHELL:-include ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/shim.h"
    -O1 -fno-strict-aliasing -Wno-unknown-pragmas
    -fsanitize=alignment -fno-sanitize-recover=alignment)
  target_link_options(${name} INTERFACE -fsanitize=alignment)
  if(NOT TESSERA_SANITIZE MATCHES "address|thread")
    target_compile_options(${name} PRIVATE -fsanitize=kernel-address
      --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0
      --param=asan-globals=0)
  endif()
endfunction()

tessera_emulated_kernels(emulation_probes probes.cu)
set(suites runtime processes)
if(TESSERA_HAVE_NCCL)
  list(APPEND suites nccl nccl_counters nccl_ending nccl_rounds)
endif()
foreach(suite IN LISTS suites)
  tessera_test(emulated_${suite} test_${suite}.c)
  target_link_libraries(test_emulated_${suite} PRIVATE emulation_probes Threads::Threads)
endforeach()
