/* The block tasks that the host and the CUDA kernels are timed on. */
#ifndef BENCH_BLOCK_CASES_H
#define BENCH_BLOCK_CASES_H

#include "base/integer.h"
#include "kernels/blocks.h"

#define WHOLE (INT64_C(1) << 62)

typedef struct block_case {
    const char *name;
    tsr_scheme_kind kind;
    int64_t block[2];
    tsr_dtype scale_dtype;
    tsr_dtype wide_dtype;
    bool transposed;
} block_case;

static const block_case block_cases[] = {
    {"fp8-block", TSR_SCHEME_FP8_BLOCK, {128, 128}, TSR_F32, TSR_BF16, false},
    {"fp8-tensor", TSR_SCHEME_FP8_TENSOR, {WHOLE, WHOLE}, TSR_F32, TSR_BF16, false},
    {"fp8-channel", TSR_SCHEME_FP8_CHANNEL, {1, WHOLE}, TSR_F32, TSR_BF16, false},
    {"int8-channel", TSR_SCHEME_INT8_CHANNEL, {1, WHOLE}, TSR_F32, TSR_BF16, false},
    {"mxfp8", TSR_SCHEME_MXFP8, {1, 32}, TSR_F8E8M0, TSR_BF16, false},
    {"mxfp4", TSR_SCHEME_MXFP4, {1, 32}, TSR_F8E8M0, TSR_BF16, false},
    {"nvfp4", TSR_SCHEME_NVFP4, {1, 16}, TSR_F8E4M3, TSR_BF16, false},
    {"int4", TSR_SCHEME_INT4, {1, 128}, TSR_BF16, TSR_BF16, false},
    {"fp8-block, f32", TSR_SCHEME_FP8_BLOCK, {128, 128}, TSR_F32, TSR_F32, false},
    {"fp8-block, transposed", TSR_SCHEME_FP8_BLOCK, {128, 128}, TSR_F32, TSR_BF16, true},
    {"fp8-channel, transposed", TSR_SCHEME_FP8_CHANNEL, {1, WHOLE}, TSR_F32, TSR_BF16, true},
    {"mxfp4, transposed", TSR_SCHEME_MXFP4, {1, 32}, TSR_F8E8M0, TSR_BF16, true},
};

/* The last three need a half, a 32nd and an eighth of the bytes of the first. */
typedef struct block_buffers {
    char *wide;
    char *values;
    char *scales;
    char *maxima;
} block_buffers;

/* A dense weight of `bytes` wide bytes. To quantise fp8-tensor is the second of its two passes. */
static inline tsri_block_task block_case_task(const block_case *c, tsri_block_op op,
                                              block_buffers buffers, int64_t bytes, int64_t columns)
{
    const int64_t size = tsri_dtype_size(c->wide_dtype);
    const int64_t rows = bytes / size / columns;
    const int64_t across = tsri_ceil_div(columns, c->block[1]);
    const int64_t scale_size = tsri_dtype_size(c->scale_dtype);
    const int64_t entry_size = c->kind == TSR_SCHEME_INT4 ? 4 : 1;
    tsri_block_task task = {
        .op = op,
        .scheme = {.kind = c->kind},
        .extent = {rows, columns},
        .block = {c->block[0], c->block[1]},
        .wide = {buffers.wide,
                 {c->transposed ? size : columns * size, c->transposed ? rows * size : size}},
        .values = {buffers.values,
                   {entry_size * columns >> tsri_entry_shift(c->kind, 1), entry_size}},
        .scales = {buffers.scales, {across * scale_size, scale_size}},
        .wide_dtype = c->wide_dtype,
        .scale_dtype = c->scale_dtype};
    if (op == TSRI_FIND_MAXIMA || (op == TSRI_QUANTIZE && c->kind == TSR_SCHEME_FP8_TENSOR))
        task.maxima = (tsri_matrix){buffers.maxima, {across * 4, 4}};
    return task;
}

#endif
