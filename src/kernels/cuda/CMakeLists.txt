# The halves are separate because the tests compile the second one again, for the CPU.
add_library(tessera_cuda_batch OBJECT batch.c block_table.c box.c)
target_include_directories(tessera_cuda_batch PUBLIC ${PROJECT_SOURCE_DIR}/include
                           ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tessera_cuda_batch PUBLIC tessera_cuda_headers)

add_library(tessera_cuda_kernels OBJECT blocks.cu flags.cu kernels.cu)
target_link_libraries(tessera_cuda_kernels PUBLIC tessera_cuda_batch ${TESSERA_CUDART})
