/* The operations between a matrix of floats and its quantised form. Every device gives the same
 * bits, which docs/arithmetic.md states.
 *
 * A *maximum* is the f32 bits of a largest magnitude, as a uint32_t. So integers compare maxima,
 * and NaN is the greatest. */
#ifndef TSRI_KERNELS_BLOCK_TASK_H
#define TSRI_KERNELS_BLOCK_TASK_H

#include "kernels/kernel.h"

#include <tessera/quantize.h>

TSR_BEGIN_DECLS

typedef enum tsri_block_op {
    /* Raises each block's entry of `maxima` to the maximum of `wide` in it. Tasks that share an
     * entry may run together. */
    TSRI_FIND_MAXIMA,
    /* Writes `values` from `wide`, and the scale of each block that begins in the box. Without
     * `maxima` the box holds all that there is of its blocks, and `wide` is read from memory once.
     */
    TSRI_QUANTIZE,
    /* Writes `wide` from `values`, `scales` and `zero_points`. */
    TSRI_DEQUANTIZE,
    /* Multiplies the E4M3 numbers in `values` by `*global_scale` over the largest of `factors`, in
     * place; by the least of them over `*global_scale` under `reciprocal`. If the two are equal the
     * bits are kept. It writes that largest or least to `global_out`, if there is one,
     * which is not an input. The extent counts those numbers, whatever the scheme. */
    TSRI_RESCALE
} tsri_block_op;

/* Strides are in bytes, and may be negative, or zero in an input. Nothing need be aligned, except
 * maxima. */
typedef struct tsri_matrix {
    char *data; /* NULL if there is none. */
    int64_t stride[2];
} tsri_matrix;

/* A box of a weight's last two dimensions. All matrices are indexed [N, K], whatever the scheme
 * stores, and begin with the entry that covers the box's first element.
 *
 * One entry of `values` is a byte, or for the int4 schemes 32 bits. It holds two columns of fp4,
 * eight columns of int4 or GPTQ, or eight rows of AWQ. One of `zero_points` holds eight rows. A
 * box to quantise begins and ends on whole entries; one to dequantise need not. */
typedef struct tsri_block_task {
    tsri_block_op op;
    tsr_scheme scheme; /* Its `block` is not read. */
    int64_t extent[2]; /* Both positive. */
    int64_t origin[2]; /* Of the box in the weight. It places the box in its blocks and entries. */
    int64_t block[2];  /* Positive, and at most 2^62. One block may cover the weight. */
    tsri_matrix wide;
    tsri_matrix values;
    /* TSRI_QUANTIZE differs: this begins with the first block that begins in the box, and is absent
     * if the task writes no scale. */
    tsri_matrix scales;
    tsri_matrix maxima;
    tsri_matrix zero_points; /* Absent if symmetric. */
    tsr_dtype wide_dtype;    /* f16, bf16 or f32. */
    /* f32, bf16 or f16; f8e8m0 for powers of two; f8e4m3 for nvfp4. */
    tsr_dtype scale_dtype;

    /* For nvfp4's second level, and NULL without one. TSRI_QUANTIZE reads the whole tensor's
     * maximum, and writes the f32 global scale to `global_out` if there is one. TSRI_DEQUANTIZE
     * reads `global_scale`. */
    const uint32_t *global_maximum;
    const float *global_scale;
    char *global_out;

    const float *factors;
    int64_t factor_count;
} tsri_block_task;

/* Allocates nothing, and cannot fail. */
void tsri_host_run_blocks(const tsri_host_kernels *kernels, const tsri_block_task *task);

TSR_END_DECLS

#endif
