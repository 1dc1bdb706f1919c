/* The table that the host writes into a launch's parameters and the kernels read.
 *
 * Records grow from its front, one for each box, and a directory of them grows from its back. A
 * record is a header, its loops, its operands (the output first), and then what those point to. */
#ifndef TSRI_KERNELS_CUDA_TABLE_H
#define TSRI_KERNELS_CUDA_TABLE_H

#include "kernels/cuda/batch.h"

TSR_BEGIN_DECLS

/* A box is walked in units. Each thread takes a few, a block apart, so that warps coalesce. */
typedef enum tsri_cuda_path {
    TSRI_CUDA_COPY,    /* A unit is `unit_bytes` bytes, moved in one access. */
    TSRI_CUDA_FILL,    /* Units as in a copy. The input's address modulo 16 indexes the pattern. */
    TSRI_CUDA_VECTORS, /* A unit is a vector of each input, and there are two levels. */
    TSRI_CUDA_MEANS,   /* Likewise, if a level is an average of a type that accumulates in f32. */
    TSRI_CUDA_ELEMENTS /* A unit is one element, of any type. */
} tsri_cuda_path;

enum {
    TSRI_CUDA_BLOCK_THREADS = 128,
    TSRI_CUDA_COPIES_PER_THREAD = 4,
    TSRI_CUDA_VECTORS_PER_THREAD = 2,
    TSRI_CUDA_VECTOR_BYTES = 16,
    TSRI_CUDA_MEAN_LANES = 4, /* The elements in a vector of TSRI_CUDA_MEANS, whose sums are f64. */
    TSRI_CUDA_MAX_UNITS = INT32_MAX /* In a record, so that all indices have 32 bits. */
};

/* The elements in a vector. Sixteen fp8 values, widened to f32, would not fit in the registers. */
#define TSRI_CUDA_LANES(size, is_float)                                                            \
    ((is_float) && (size) == 1 ? 8 : TSRI_CUDA_VECTOR_BYTES / (size))

typedef struct tsri_cuda_entry {
    uint32_t first_block;
    uint32_t record_at; /* In bytes, from the front of the table. */
} tsri_cuda_entry;

typedef struct tsri_cuda_record {
    uint32_t unit_count;
    uint16_t input_count;
    uint16_t extra_at; /* The levels, or a fill's pattern. In bytes, from the record. */
    /* If not 0, a thread's units are this many steps apart along `unit_step_loop`. */
    uint8_t unit_step;
    uint8_t unit_step_loop : 4;
    uint8_t depth : 4; /* At least 1. */
    uint8_t path;
    uint8_t level_count;
    uint8_t unit_bytes;
    uint8_t in_dtype;
    uint8_t result_dtype;
    uint8_t out_dtype;
} tsri_cuda_record;

/* Loop 0 is the innermost. For n < 2^31, n / extent is ((n * multiplier >> 32) + n) >> shift. */
typedef struct tsri_cuda_loop {
    uint32_t extent;
    uint32_t multiplier;
    uint32_t shift;
    uint32_t padding;
} tsri_cuda_loop;

typedef struct tsri_cuda_operand {
    char *data;
    uint32_t strides_at; /* An int64_t for each loop. Neighbours share them if they can. */
    uint16_t alignment;  /* Of every unit, up to 16. */
    uint8_t opens;       /* Bit k is set if this input supplies the first term of level k. */
    uint8_t closes;      /* How many levels this input completes. */
} tsri_cuda_operand;

typedef struct tsri_cuda_level {
    uint32_t op;
    uint32_t count;
} tsri_cuda_level;

/* Launches the batch's table, in the smallest parameter block that holds it. */
tsr_status tsri_cuda_launch(const tsri_cuda_batch *batch);

TSR_END_DECLS

#endif
