/* The vector kernels, compiled for AVX2 and F16C. */
#include "kernels/x86/vector_cast.h"
#include "kernels/x86/vector_copy.h"
#include "kernels/x86/vector_fold.h"
#include "kernels/x86/vector_transpose.h"

const tsri_host_kernels tsri_avx2_kernels = {
    .name = "avx2",
    .copy_rows = vector_copy_rows,
    .stream_rows = vector_stream_rows,
    .copy_plane = vector_copy_plane,
    .fold = vector_fold,
    .cast = vector_cast,
};
