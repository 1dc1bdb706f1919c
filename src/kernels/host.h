/* What an instruction set supplies. copy.c, reduce.c and blocks.c cut boxes into the
 * two-dimensional pieces that these kernels take. A tuned kernel handles the cases it is good at
 * and passes the rest to the reference, whose bits it must match. */
#ifndef TSRI_KERNELS_HOST_H
#define TSRI_KERNELS_HOST_H

#include "kernels/block_task.h"
#include "kernels/schemes.h"

enum {
    TSRI_CACHE_LINE = 64,
    TSRI_FOLD_INPUTS = 8, /* More streams than this defeat the prefetchers. */
    TSRI_PANEL_BLOCKS = 256,
    TSRI_PANEL_WIDTH = 16
};

/* Copies `rows` runs of `bytes` bytes; a step leads from the start of one run to the next. */
typedef void tsri_rows_kernel(char *out, int64_t out_step, const char *in, int64_t in_step,
                              int64_t bytes, int64_t rows);

/* A copy of extent[0] by extent[1] items of `size` bytes. */
typedef struct tsri_plane {
    char *out;
    const char *in;
    int64_t size;
    int64_t extent[2];
    int64_t out_stride[2];
    int64_t in_stride[2];
    bool streaming;
} tsri_plane;

/* One level of a reduction, or part of one, over `rows` runs of `width` adjacent elements. The
 * two types have the same accumulator, except that running totals are of tsri_total_dtype(): in
 * `carry`, and in `out` if more terms are to come. `out` may start where `carry` does, or be
 * exactly an input. */
typedef struct tsri_fold {
    int64_t rows;
    int64_t width;
    char *out;
    int64_t out_step;
    const char *carry; /* The running totals so far, packed, or NULL. */
    tsr_dtype in_dtype;
    tsr_dtype out_dtype;
    tsr_op op;
    int divisor; /* What an average divides by; 1 if more terms are to come. */
    bool streaming;
    int count;
    struct {
        const char *data;
        int64_t step;
    } in[TSRI_FOLD_INPUTS];
} tsri_fold;

/* A part of a block task: up to TSRI_PANEL_BLOCKS blocks side by side, of `rows` by `width`
 * elements each. If there are several, `width` is a power of two, and at least TSRI_PANEL_WIDTH.
 * The rows of `wide` and `values` are contiguous, and the latter begin on a byte. */
typedef struct tsri_panel {
    tsri_block_op op;
    tsri_formula formula;
    tsr_dtype wide_dtype;
    int64_t rows;
    int64_t width;
    int64_t blocks;
    tsri_matrix wide;
    tsri_matrix values;
    tsri_matrix scales;
    tsri_matrix maxima;
    tsri_matrix zero_points;
    uint32_t row;  /* In the weight, which chooses among packed zero points. */
    int64_t ahead; /* From an element of `wide` to one that is worth prefetching. */
} tsri_panel;

/* A kernel that uses streaming stores fences them before it returns. */
struct tsri_host_kernels {
    const char *name;
    tsri_rows_kernel *copy_rows;
    tsri_rows_kernel *stream_rows; /* Bypasses the cache where that is faster. */
    void (*copy_plane)(const tsri_plane *plane);
    void (*fold)(const tsri_fold *fold);
    void (*cast)(const tsri_fold *cast); /* A sum of one input, between any two distinct types. */
    /* Optional. Runs a fold or a cast that has no carry and whose rows are shorter than a vector.
     * Returns false, having done nothing, if the caller must pack the rows first. */
    bool (*fold_short_rows)(const tsri_fold *fold);
    void (*run_panel)(const tsri_panel *panel); /* Optional. */
};

extern const tsri_host_kernels tsri_reference_kernels;
extern const tsri_host_kernels tsri_avx2_kernels;
extern const tsri_host_kernels tsri_avx512_kernels;
extern const tsri_host_kernels tsri_neon_kernels;

tsri_rows_kernel tsri_reference_copy_rows;
void tsri_reference_copy_plane(const tsri_plane *plane);
void tsri_reference_cast(const tsri_fold *cast);

/* Any task but TSRI_RESCALE. It leaves `global_out` alone. */
void tsri_reference_run_blocks(const tsri_block_task *task);

/* Of a task that has inputs. */
static inline bool tsri_task_is_copy(const tsri_task *task)
{
    return !task->reduction && task->in_dtype == task->out_dtype;
}

/* The three kinds of task. A cast is a reduction of one term. */
void tsri_host_fill(const tsri_host_kernels *kernels, const tsri_task *task);
void tsri_host_copy(const tsri_host_kernels *kernels, const tsri_task *task);
void tsri_host_reduce(const tsri_host_kernels *kernels, const tsri_task *task);

/* Copies by copy_rows if the plane is one run of rows, else by copy_plane. */
void tsri_host_copy_plane(const tsri_host_kernels *kernels, const tsri_plane *plane);

#endif
