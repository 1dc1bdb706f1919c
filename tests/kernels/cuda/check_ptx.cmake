# Checks what the compiler made of the kernels. Spills are caught earlier, by ptxas in the build.
# Usage: cmake -DNVCC=PATH -DROOT=SOURCE_DIRECTORY -P check_ptx.cmake
set(ptx "")
foreach(stem kernels blocks)
  execute_process(
    COMMAND ${NVCC} -std=c++17 -arch=compute_90 -fmad=false -ptx -I${ROOT}/include -I${ROOT}/src
            ${ROOT}/src/kernels/cuda/${stem}.cu -o ${stem}.ptx
    COMMAND_ERROR_IS_FATAL ANY)
  file(READ ${stem}.ptx text)
  string(APPEND ptx "${text}")
endforeach()

# Make a list of the kernels. Semicolons and brackets have a meaning in lists.
string(REGEX REPLACE "[][;]" " " ptx "${ptx}")
string(REPLACE ".entry " ";" kernels "${ptx}")
list(POP_FRONT kernels)
if(NOT kernels MATCHES "copy_kernel" OR NOT kernels MATCHES "compute_kernel"
   OR NOT kernels MATCHES "block_kernel")
  message(FATAL_ERROR "the PTX lacks a kernel")
endif()

function(require pattern what)
  if(NOT kernel MATCHES "${pattern}")
    message(SEND_ERROR "${name} has no ${what}")
  endif()
endfunction()

function(forbid pattern what)
  if(kernel MATCHES "${pattern}")
    message(SEND_ERROR "${name} has ${what}: ${CMAKE_MATCH_0}")
  endif()
endfunction()

foreach(kernel IN LISTS kernels)
  string(REGEX MATCH "^[A-Za-z0-9_]+" name "${kernel}")
  require("ld\\.global\\.(v4\\.[bu]32|v2\\.[bu]64)" "128-bit load")
  require("st\\.global\\.(v4\\.[bu]32|v2\\.[bu]64)" "128-bit store")
  forbid("ld\\.global\\.nc|ldu\\." "a load that may miss a peer's writes")
  forbid("\\.local" "local memory")
  forbid("\\.(approx|full|ftz)\\.f32" "inexact arithmetic")
  # That one divides a few times to find its tile, and fuses only where it calls fmaf().
  if(NOT name MATCHES "block_kernel")
    forbid("(div|rem)\\.[su](32|64)" "an integer division")
    forbid("(fma|mad)\\.r[a-z.]+f(32|64)" "a fused multiply-add")
  endif()
endforeach()
