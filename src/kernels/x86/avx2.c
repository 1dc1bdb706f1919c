/* The vector kernels, compiled for AVX2 and F16C. */
#define VECTOR_BYTES 32
#define NARROWER_KERNELS tsri_reference_kernels

#include "kernels/simd/kernels.h"
#include "kernels/x86/intrinsics.h"

const tsri_host_kernels tsri_avx2_kernels = {
    .name = "avx2",
    .copy_rows = vector_copy_rows,
    .stream_rows = vector_stream_rows,
    .copy_plane = vector_copy_plane,
    .fold = vector_fold,
    .cast = vector_cast,
    .run_panel = vector_run_panel,
};
