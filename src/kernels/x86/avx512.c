/* The vector kernels, compiled for AVX-512 F, BW, DQ, VL, VBMI and VBMI2: Ice Lake, Zen 4 and
 * later. */
#define VECTOR_BYTES 64
#define NARROWER_KERNELS tsri_avx2_kernels
#define ISA_HAS_FP8

#include "kernels/simd/kernels.h"
#include "kernels/x86/fp8_adder.h"
#include "kernels/x86/fp8_widen.h"
#include "kernels/x86/intrinsics.h"
#include "kernels/x86/row_gather_kernels.h"

const tsri_host_kernels tsri_avx512_kernels = {
    .name = "avx512",
    .copy_rows = row_gather_copy_rows,
    .stream_rows = row_gather_stream_rows,
    .copy_plane = vector_copy_plane,
    .fold = vector_fold,
    .cast = vector_cast,
    .run_panel = vector_run_panel,
    .fold_short_rows = row_gather_fold,
};
