/* Copies and fills: boxes cut into rows and planes of bytes. */
#include "base/integer.h"
#include "kernels/call.h"
#include "kernels/scalar.h"
#include "kernels/walk.h"

enum {
    PATTERN_BYTES = 512,
    SHORT_ROW_BYTES = 256
};

static tsri_rows_kernel *rows_kernel(const tsri_host_kernels *kernels, bool streaming)
{
    return streaming ? kernels->stream_rows : kernels->copy_rows;
}

void tsri_host_copy_plane(const tsri_host_kernels *kernels, const tsri_plane *plane)
{
    if (plane->out_stride[0] == plane->size && plane->in_stride[0] == plane->size)
        kernels->copy_rows(plane->out, plane->out_stride[1], plane->in, plane->in_stride[1],
                           plane->size * plane->extent[0], plane->extent[1]);
    else if (plane->extent[1] == 1)
        kernels->copy_rows(plane->out, plane->out_stride[0], plane->in, plane->in_stride[0],
                           plane->size, plane->extent[0]);
    else
        kernels->copy_plane(plane);
}

/* Copies items of `size` bytes, of which no two are adjacent on both sides. */
static void copy_items(const tsri_host_kernels *kernels, const tsri_task *task, tsri_walk *walk,
                       int64_t size)
{
    const tsri_view *in = task->inputs;
    tsri_plane plane = {.size = size, .streaming = task->streaming};
    const bool transposed = size < TSRI_CACHE_LINE && tsri_walk_find_transpose(walk, in);
    for (int k = 0; k < 2; k++) {
        plane.extent[k] = tsri_walk_extent(walk, k);
        plane.out_stride[k] = tsri_walk_stride(walk, &task->out, k);
        plane.in_stride[k] = tsri_walk_stride(walk, in, k);
    }
    tsri_rows_kernel *copy_rows = rows_kernel(kernels, task->streaming);
    do {
        plane.out = tsri_walk_origin(walk, &task->out);
        plane.in = tsri_walk_origin(walk, in);
        if (transposed || size < TSRI_CACHE_LINE / 2) {
            kernels->copy_plane(&plane);
            continue;
        }
        for (int64_t i = 0; i < plane.extent[1]; i++)
            copy_rows(plane.out + i * plane.out_stride[1], plane.out_stride[0],
                      plane.in + i * plane.in_stride[1], plane.in_stride[0], size, plane.extent[0]);
    } while (tsri_walk_next(walk));
}

/* Starts the walk, and sets the call's width to the bytes that are adjacent on both sides. Returns
 * whether the call is then complete; if not, the walk is over items of that width. */
static inline bool plan_copy(const tsri_host_kernels *kernels, const tsri_task *task,
                             tsri_walk *walk, tsri_host_call *call)
{
    const tsri_view *in = task->inputs;
    const tsri_view *out = &task->out;
    const int64_t size = tsri_dtype_size(task->out_dtype);
    tsri_walk_start(walk, task);

    const bool dense = tsri_walk_is_dense(walk, out, size) && tsri_walk_is_dense(walk, in, size);
    const int loop = dense ? 1 : 0; /* The innermost loop, once a dense row counts as one item. */
    call->args.width = dense ? size * tsri_walk_extent(walk, 0) : size;
    if (walk->nest.depth > loop + 1) {
        if (dense)
            tsri_walk_drop_innermost(walk);
        return false;
    }
    call->copy = rows_kernel(kernels, task->streaming);
    call->args.count = 1;
    call->args.rows = tsri_walk_extent(walk, loop);
    call->args.out_step = tsri_walk_stride(walk, out, loop);
    call->args.in[0].step = tsri_walk_stride(walk, in, loop);
    return true;
}

void tsri_host_copy(const tsri_host_kernels *kernels, const tsri_task *task)
{
    tsri_walk walk;
    tsri_host_call call;
    const tsri_fold *a = &call.args;
    if (plan_copy(kernels, task, &walk, &call))
        call.copy(task->out.data, a->out_step, task->inputs->data, a->in[0].step, a->width,
                  a->rows);
    else
        copy_items(kernels, task, &walk, a->width);
}

/* The tables' kernels would pass it down from one vector width to the next. */
static void copy_short_row(char *out, int64_t out_step, const char *in, int64_t in_step,
                           int64_t bytes, int64_t rows)
{
    (void)out_step;
    (void)in_step;
    (void)rows;
    memcpy(out, in, (size_t)bytes);
}

bool tsri_host_prepare_copy(const tsri_host_kernels *kernels, const tsri_task *task,
                            tsri_host_call *call)
{
    tsri_walk walk;
    if (!plan_copy(kernels, task, &walk, call))
        return false;
    if (call->args.rows == 1 && call->args.width < SHORT_ROW_BYTES)
        call->copy = copy_short_row;
    return true;
}

/* Fills 16 bytes with copies of an element of `size` bytes. */
static tsri_scalar repeated(tsri_scalar x, int64_t size)
{
    for (int64_t have = size; have < 8; have *= 2)
        x.low |= x.low << (8 * have);
    return size == 16 ? x : tsri_scalar_of(x.low, x.low);
}

/* `pattern` holds the element over and over, for PATTERN_BYTES and a cache line more. */
static void fill_long_row(tsri_rows_kernel *copy_rows, char *out, int64_t bytes,
                          const char *pattern)
{
    const int64_t head = (int64_t)(-(uintptr_t)out % TSRI_CACHE_LINE);
    const int64_t blocks = (bytes - head) / PATTERN_BYTES;
    const int64_t done = head + blocks * PATTERN_BYTES;
    memcpy(out, pattern, (size_t)head);
    copy_rows(out + head, PATTERN_BYTES, pattern + head, 0, PATTERN_BYTES, blocks);
    if (done < bytes)
        copy_rows(out + done, 0, pattern + head, 0, bytes - done, 1);
}

void tsri_host_fill(const tsri_host_kernels *kernels, const tsri_task *task)
{
    const tsri_view *out = &task->out;
    const int64_t size = tsri_dtype_size(task->out_dtype);
    tsri_walk walk;
    tsri_walk_start(&walk, task);
    const bool dense = tsri_walk_is_dense(&walk, out, size);
    const int64_t width = tsri_walk_extent(&walk, 0);
    const int64_t rows = tsri_walk_extent(&walk, 1);
    const int64_t step = tsri_walk_stride(&walk, out, 1);

    _Alignas(TSRI_CACHE_LINE) char pattern[PATTERN_BYTES + TSRI_CACHE_LINE];
    const int64_t needed = TSRI_MIN(dense ? width * size : size, (int64_t)sizeof pattern);
    const tsri_scalar unit = repeated(tsri_scalar_identity(task->fill, task->out_dtype), size);
    for (int64_t at = 0; at < needed; at += (int64_t)sizeof unit)
        memcpy(pattern + at, &unit, sizeof unit);

    tsri_rows_kernel *copy_rows = rows_kernel(kernels, task->streaming);
    do {
        char *origin = tsri_walk_origin(&walk, out);
        if (width * size == needed) {
            copy_rows(origin, step, pattern, 0, needed, rows);
            continue;
        }
        for (int64_t row = 0; row < rows; row++) {
            if (dense)
                fill_long_row(copy_rows, origin + row * step, width * size, pattern);
            else
                copy_rows(origin + row * step, tsri_walk_stride(&walk, out, 0), pattern, 0, size,
                          width);
        }
    } while (tsri_walk_next(&walk));
}
