/* The one operation that every device implements: write a strided box from strided inputs. */
#ifndef TSRI_KERNELS_KERNEL_H
#define TSRI_KERNELS_KERNEL_H

#include "base/reduction.h"

TSR_BEGIN_DECLS

/* Strides are in bytes and may be negative, or zero in an input. Nothing need be aligned. */
typedef struct tsri_view {
    char *data;
    int64_t stride[TSR_MAX_DIMS];
} tsri_view;

/* With no input, fills `out` with the identity of `fill`, which is never an average.
 * With one input and no reduction, copies; bits are kept if the two types are the same.
 * Otherwise reduces, rounds to `result_dtype` and casts that to `out_dtype`.
 *
 * `out` overlaps no input, except that it may be exactly one of the inputs of a reduction. */
typedef struct tsri_task {
    int ndim; /* 0 for one element. */
    int input_count;
    int64_t extent[TSR_MAX_DIMS]; /* All positive. */
    tsri_view out;
    const tsri_view *inputs;
    const tsri_reduction *reduction; /* NULL for a fill or a copy. */
    tsr_op fill;
    tsr_dtype in_dtype;
    tsr_dtype result_dtype; /* `in_dtype`, or a type with the same accumulator. */
    tsr_dtype out_dtype;
    /* The output is part of so much data that it need not stay in cache. Only a hint. */
    bool streaming;
} tsri_task;

/* The host kernels for one instruction set. */
typedef struct tsri_host_kernels tsri_host_kernels;

/* The fastest kernels that this CPU runs. The query can take microseconds, so keep the result. */
const tsri_host_kernels *tsri_host_kernels_best(void);

/* Lists the kernels that this CPU runs, from the reference at index 0 to the fastest. Returns NULL
 * past the last. */
const tsri_host_kernels *tsri_host_kernels_at(int index);

/* "reference", "avx2" or "avx512". */
const char *tsri_host_kernels_name(const tsri_host_kernels *kernels);

/* Allocates nothing, but may use 60 KiB of stack. Cannot fail. Any streaming stores are fenced
 * before it returns. */
void tsri_host_run(const tsri_host_kernels *kernels, const tsri_task *task);

TSR_END_DECLS

#endif
