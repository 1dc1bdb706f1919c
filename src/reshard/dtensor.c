/* Distributed tensors. Every change of layout, to and from the whole tensor too, is one move. */
#include <inttypes.h>
#include <string.h>

#include <tessera/dtensor.h>

#include "base/integer.h"
#include "base/options.h"
#include "base/status.h"
#include "comm/lock.h"
#include "placement/layout.h"

struct tsr_dtensor {
    tsr_context *context;
    tsr_layout *layout;
    tsr_dtype dtype;
    tsr_dtensor_opts opts;
    int64_t local_count;
    void *local;
};

/* Allocating would spoil a capture. */
static tsr_status check_stream(const tsr_context *context, const tsr_dtensor_opts *opts)
{
    const tsri_device *device;
    bool captured = false;
    TSRI_TRY(tsri_fork_check(context));
    TSRI_TRY(tsri_context_device(context, opts->memory, &device));
    if (device->streams)
        TSRI_TRY(device->streams->check_stream(device->self, opts->stream, false, &captured));
    return captured
               ? tsri_fail(TSR_ERR_INVALID,
                           "a tensor cannot be made while its stream is being captured in a graph")
               : TSR_OK;
}

/* The local tensor is left uninitialised. */
static tsr_status create(tsr_context *context, const tsr_layout *layout, tsr_dtype dtype,
                         const tsr_dtensor_opts *opts, tsr_dtensor **out)
{
    int64_t count = tsr_layout_local_count(layout, tsr_context_rank(context));
    int64_t bytes;
    if (!tsr_dtype_name(dtype))
        return tsri_fail(TSR_ERR_INVALID, "%d is not a dtype", (int)dtype);
    if (layout->mesh->highest_rank >= tsr_context_size(context))
        return tsri_fail(TSR_ERR_INVALID, "the mesh has rank %d, but the context has %d ranks",
                         layout->mesh->highest_rank, tsr_context_size(context));
    if (!tsri_checked_mul(count, (int64_t)tsr_dtype_size(dtype), &bytes))
        return tsri_fail(TSR_ERR_INVALID, "the size of %" PRId64 " %s elements overflows 64 bits",
                         count, tsr_dtype_name(dtype));
    TSRI_TRY(check_stream(context, opts));

    tsr_dtensor *tensor = tsri_calloc(1, sizeof *tensor);
    if (!tensor)
        return TSR_ERR_NOMEM;
    tsr_status status = tsr_buffer_alloc(context, opts->memory, (size_t)bytes, &tensor->local);
    if (status != TSR_OK) {
        free(tensor);
        return status;
    }
    tensor->context = context;
    tensor->layout = tsri_layout_share(layout);
    tensor->dtype = dtype;
    tensor->opts = *opts;
    tensor->local_count = count;
    *out = tensor;
    return TSR_OK;
}

static tsr_status replicated(const tsr_layout *layout, tsr_layout **out)
{
    return tsr_layout_create(layout->mesh, layout->ndim, layout->shape, 0, NULL, NULL, out);
}

static tsr_status run_move(const tsr_dtensor *tensor, tsr_move move, const void *source,
                           void *target)
{
    tsr_reshard_opts opts = {.struct_size = sizeof opts,
                             .stream = tensor->opts.stream,
                             .memory = tensor->opts.memory,
                             .partial_on_zero = tensor->opts.partial_on_zero};
    return tsr_reshard(tensor->context, 1, &move, &(tsr_buffers){source, target}, &opts);
}

static tsr_status hand_over(tsr_dtensor *tensor, tsr_status status, tsr_dtensor **out)
{
    if (status == TSR_OK)
        *out = tensor;
    else
        tsr_dtensor_destroy(tensor);
    return status;
}

static tsr_status move_into_new(tsr_context *context, tsr_move move, const void *source,
                                const tsr_dtensor_opts *opts, tsr_dtensor **out)
{
    tsr_dtensor *tensor = NULL;
    tsr_status status = create(context, move.to, move.dtype, opts, &tensor);
    if (status != TSR_OK)
        return tsr_reshard_decline(context, 1, &move, status);
    return hand_over(tensor, run_move(tensor, move, source, tensor->local), out);
}

tsr_status tsr_dtensor_from_full(tsr_context *context, const tsr_layout *layout, tsr_dtype dtype,
                                 const void *full, tsr_dtensor **out)
{
    return tsr_dtensor_from_full_with(context, layout, dtype, full, NULL, out);
}

tsr_status tsr_dtensor_from_full_with(tsr_context *context, const tsr_layout *layout,
                                      tsr_dtype dtype, const void *full,
                                      const tsr_dtensor_opts *given, tsr_dtensor **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(context);
    TSRI_REQUIRE(layout);
    tsr_dtensor_opts opts;
    tsr_layout *whole;
    tsr_status status = TSRI_READ_OPTIONS(tsr_dtensor_opts, given, &opts);
    if (status == TSR_OK)
        status = replicated(layout, &whole);
    if (status != TSR_OK)
        return tsr_reshard_decline(context, 1, &(tsr_move){.from = layout, .to = layout}, status);
    status = move_into_new(context, (tsr_move){.from = whole, .to = layout, .dtype = dtype}, full,
                           &opts, out);
    tsr_layout_destroy(whole);
    return status;
}

static tsr_status check_local_shape(const tsr_layout *layout, int rank, const int64_t *given)
{
    int64_t want[TSR_MAX_DIMS];
    if (!given || tsr_mesh_position(layout->mesh, rank) < 0)
        return TSR_OK;
    TSRI_TRY(tsr_layout_local_shape(layout, rank, want));
    for (int dim = 0; dim < layout->ndim; dim++)
        if (given[dim] != want[dim])
            return tsri_fail(TSR_ERR_INVALID,
                             "rank %d's local tensor has length %" PRId64
                             " in dimension %d, where the layout gives it %" PRId64,
                             rank, given[dim], dim, want[dim]);
    return TSR_OK;
}

/* On a device, the copy is a move within a mesh of this rank alone. */
static tsr_status copy_local(const tsr_dtensor *tensor, const void *local)
{
    if (tensor->opts.memory == TSR_MEMORY_HOST) {
        memcpy(tensor->local, local, (size_t)tensor->local_count * tsr_dtype_size(tensor->dtype));
        return TSR_OK;
    }
    tsr_mesh *alone;
    tsr_layout *flat;
    TSRI_TRY(tsr_mesh_create(1, (int[]){1}, &tensor->context->rank, NULL, &alone));
    tsr_status status = tsr_layout_create(alone, 1, &tensor->local_count, 0, NULL, NULL, &flat);
    if (status == TSR_OK)
        status = run_move(tensor, (tsr_move){.from = flat, .to = flat, .dtype = tensor->dtype},
                          local, tensor->local);
    tsr_layout_destroy(flat);
    tsr_mesh_destroy(alone);
    return status;
}

tsr_status tsr_dtensor_from_local(tsr_context *context, const tsr_layout *layout, tsr_dtype dtype,
                                  const int64_t *local_shape, const void *local, tsr_dtensor **out)
{
    return tsr_dtensor_from_local_with(context, layout, dtype, local_shape, local, NULL, out);
}

tsr_status tsr_dtensor_from_local_with(tsr_context *context, const tsr_layout *layout,
                                       tsr_dtype dtype, const int64_t *local_shape,
                                       const void *local, const tsr_dtensor_opts *given,
                                       tsr_dtensor **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(context);
    TSRI_REQUIRE(layout);
    tsr_dtensor_opts opts;
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_dtensor_opts, given, &opts));
    int rank = tsr_context_rank(context);
    TSRI_TRY(check_local_shape(layout, rank, local_shape));
    size_t count = (size_t)tsr_layout_local_count(layout, rank);
    if (count > 0)
        TSRI_REQUIRE(local);
    tsr_dtensor *tensor;
    TSRI_TRY(create(context, layout, dtype, &opts, &tensor));
    return hand_over(tensor, count > 0 ? copy_local(tensor, local) : TSR_OK, out);
}

void tsr_dtensor_destroy(tsr_dtensor *tensor)
{
    if (!tensor)
        return;
    TSRI_LOCK(tensor->context);
    /* A transfer that could not be cancelled may still use a buffer on the host. */
    if (tensor->opts.memory != TSR_MEMORY_HOST || !tensor->context->heap.abandoned)
        (void)tsr_buffer_free(tensor->context, tensor->opts.memory, tensor->local);
    tsr_layout_destroy(tensor->layout);
    free(tensor);
}

const tsr_layout *tsr_dtensor_layout(const tsr_dtensor *tensor)
{
    return tensor ? tensor->layout : NULL;
}

tsr_dtype tsr_dtensor_dtype(const tsr_dtensor *tensor)
{
    return tensor ? tensor->dtype : TSR_DTYPE_NONE;
}

void *tsr_dtensor_local(const tsr_dtensor *tensor)
{
    return tensor ? tensor->local : NULL;
}

int64_t tsr_dtensor_local_count(const tsr_dtensor *tensor)
{
    return tensor ? tensor->local_count : 0;
}

tsr_status tsr_dtensor_reshard(const tsr_dtensor *tensor, const tsr_layout *layout,
                               tsr_dtensor **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(tensor);
    TSRI_REQUIRE(layout);
    tsr_move move = {.from = tensor->layout, .to = layout, .dtype = tensor->dtype};
    return move_into_new(tensor->context, move, tensor->local, &tensor->opts, out);
}

tsr_status tsr_dtensor_full(const tsr_dtensor *tensor, void *full)
{
    TSRI_REQUIRE(tensor);
    tsr_move move = {.from = tensor->layout, .to = tensor->layout, .dtype = tensor->dtype};
    tsr_layout *whole;
    tsr_status status = replicated(tensor->layout, &whole);
    if (status != TSR_OK)
        return tsr_reshard_decline(tensor->context, 1, &move, status);
    move.to = whole;
    status = run_move(tensor, move, tensor->local, full);
    tsr_layout_destroy(whole);
    return status;
}
