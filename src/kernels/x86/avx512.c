/* The vector kernels, compiled for AVX-512 F, BW, DQ, VL, VBMI and VBMI2: Ice Lake, Zen 4 and
 * later. */
#include "kernels/x86/vector_cast.h"
#include "kernels/x86/vector_copy.h"
#include "kernels/x86/vector_fold.h"
#include "kernels/x86/vector_transpose.h"
#include "kernels/x86/window_kernels.h"

const tsri_host_kernels tsri_avx512_kernels = {
    .name = "avx512",
    .copy_rows = window_copy_rows,
    .stream_rows = window_stream_rows,
    .copy_plane = vector_copy_plane,
    .fold = vector_fold,
    .cast = vector_cast,
    .fold_short_rows = window_fold,
};
