#include "matrix.h"

#include <stdlib.h>

float sample_a(int row, int column)
{
    return (float)((row * 71 + column * 37) % 101 - 50);
}

float sample_b(int row, int column)
{
    return (float)((row * 29 + column * 53) % 97 - 48);
}

static void destroy_layout(worker *w, void *layout)
{
    (void)w;
    tsr_layout_destroy(layout);
}

static void destroy_executor(worker *w, void *executor)
{
    (void)w;
    tsr_executor_destroy(executor);
}

static void free_buffer(worker *w, void *buffer)
{
    tsr_buffer_free(w->context, w->device.memory, buffer);
}

tsr_status layout_make(worker *w, const tsr_mesh *mesh, int rows, int columns,
                       const char *placements, const tsr_layout **out)
{
    int count;
    tsr_placement *list;
    tsr_layout *layout;
    TRY(tsr_placements_from_text(placements, &count, &list));
    const tsr_status status =
        tsr_layout_create(mesh, 2, (int64_t[]){rows, columns}, count, list, NULL, &layout);
    tsr_placements_free(list);
    *out = layout;
    return status == TSR_OK ? worker_own(w, layout, destroy_layout) : status;
}

static size_t bytes_of(block b)
{
    return (size_t)b.rows * (size_t)b.columns * sizeof *b.data;
}

tsr_status block_read(const worker *w, block from, float *to)
{
    return bytes_of(from) ? w->device.copy(&w->device, to, from.data, bytes_of(from)) : TSR_OK;
}

tsr_status block_write(const worker *w, const float *from, block to)
{
    return bytes_of(to) ? w->device.copy(&w->device, to.data, from, bytes_of(to)) : TSR_OK;
}

tsr_status multiply(const worker *w, float alpha, block a, block b, float beta, block c)
{
    if (bytes_of(a) && bytes_of(b))
        return w->device.multiply(&w->device, alpha, a, b, beta, c);
    if (beta != 0)
        return TSR_OK;
    float *zeros = calloc(bytes_of(c) + 1, 1); /* The sum of no terms. */
    const tsr_status status =
        zeros ? block_write(w, zeros, c) : tsr_fail(TSR_ERR_NOMEM, "no memory for a matrix");
    free(zeros);
    return status;
}

/* Zeros on the host, with room for a whole matrix. */
static tsr_status allocate_whole(const tsr_layout *layout, float **out)
{
    const int64_t *shape = tsr_layout_shape(layout);
    *out = calloc((size_t)(shape[0] * shape[1]) + 1, sizeof **out);
    if (*out)
        return TSR_OK;
    tsr_fail(TSR_ERR_NOMEM, "no memory for a matrix");
    return TSR_ERR_NOMEM;
}

tsr_status matrix_make(worker *w, const tsr_layout *layout, formula values, matrix *out)
{
    int64_t local[2];
    void *data;
    TRY(tsr_layout_local_shape(layout, w->rank, local));
    *out = (matrix){layout, {.rows = (int)local[0], .columns = (int)local[1]}};
    TRY(tsr_buffer_alloc(w->context, w->device.memory, bytes_of(out->local), &data));
    TRY(worker_own(w, data, free_buffer));
    out->local.data = data;

    float *whole;
    TRY(allocate_whole(layout, &whole));
    const int columns = (int)tsr_layout_shape(layout)[1];
    for (int i = 0; values && i < tsr_layout_shape(layout)[0] * columns; i++)
        whole[i] = values(i / columns, i % columns);
    tsr_dtensor *part;
    tsr_status status = tsr_dtensor_from_full(w->context, layout, TSR_F32, whole, &part);
    if (status == TSR_OK)
        status = block_write(w, tsr_dtensor_local(part), out->local);
    tsr_dtensor_destroy(part);
    free(whole);
    return status;
}

tsr_status matrix_new(worker *w, const tsr_mesh *mesh, int rows, int columns,
                      const char *placements, formula values, matrix *out)
{
    const tsr_layout *layout;
    TRY(layout_make(w, mesh, rows, columns, placements, &layout));
    return matrix_make(w, layout, values, out);
}

tsr_status matrix_reshard(worker *w, const matrix *from, const tsr_layout *layout, matrix *out)
{
    if (tsr_layout_equal(from->layout, layout)) {
        *out = *from;
        return TSR_OK;
    }
    TRY(matrix_make(w, layout, NULL, out));
    tsr_reshard_opts opts = TSR_RESHARD_OPTS_INIT;
    opts.memory = w->device.memory;
    opts.stream = w->device.stream;
    const tsr_move move = {from->layout, layout, .dtype = TSR_F32};
    return tsr_reshard(w->context, 1, &move, &(tsr_buffers){from->local.data, out->local.data},
                       &opts);
}

static tsr_status compare_with_product(const float *whole, int rows, int columns, int inner_length)
{
    for (int i = 0; i < rows * columns; i++) {
        float want = 0;
        for (int k = 0; k < inner_length; k++)
            want += sample_a(i / columns, k) * sample_b(k, i % columns);
        if (whole[i] != want)
            return tsr_fail(TSR_ERR_MISMATCH, "C[%d, %d] is %g, not %g", i / columns, i % columns,
                            whole[i], want);
    }
    return TSR_OK;
}

tsr_status matrix_check_product(worker *w, const matrix *c, int inner_length)
{
    const int rows = (int)tsr_layout_shape(c->layout)[0];
    const int columns = (int)tsr_layout_shape(c->layout)[1];
    const tsr_layout *replicated;
    matrix copy;
    float *whole;
    TRY(layout_make(w, w->mesh, rows, columns, "", &replicated));
    TRY(matrix_reshard(w, c, replicated, &copy));
    TRY(allocate_whole(replicated, &whole));
    tsr_status status = block_read(w, copy.local, whole);
    if (status == TSR_OK)
        status = compare_with_product(whole, rows, columns, inner_length);
    free(whole);
    TRY(status);
    TRY(tsr_context_barrier(w->context));
    worker_say(w, "Checked: all %d elements equal the unsharded product on all %d ranks.\n",
               rows * columns, tsr_context_size(w->context));
    return TSR_OK;
}

tsr_status plan_prepare(worker *w, tsr_plan *plan, tsr_executor **out)
{
    tsr_executor_opts opts = TSR_EXECUTOR_OPTS_INIT;
    opts.memory = w->device.memory;
    const tsr_status status = tsr_executor_create(w->context, plan, &opts, out);
    tsr_plan_destroy(plan);
    return status == TSR_OK ? worker_own(w, *out, destroy_executor) : status;
}
