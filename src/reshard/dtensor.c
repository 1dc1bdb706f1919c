/* Distributed tensors. Every change of layout, to and from the whole tensor too, is one move. */
#include <inttypes.h>
#include <string.h>

#include <tessera/dtensor.h>

#include "base/integer.h"
#include "base/status.h"
#include "placement/layout.h"

struct tsr_dtensor {
    tsr_context *context;
    tsr_layout *layout;
    tsr_dtype dtype;
    int64_t local_count;
    void *local;
};

/* The local tensor is left uninitialised. */
static tsr_status create(tsr_context *context, const tsr_layout *layout, tsr_dtype dtype,
                         tsr_dtensor **out)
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

    tsr_dtensor *tensor = tsri_calloc(1, sizeof *tensor);
    if (!tensor)
        return TSR_ERR_NOMEM;
    tsr_status status = tsr_buffer_alloc(context, TSR_MEMORY_HOST, (size_t)bytes, &tensor->local);
    if (status != TSR_OK) {
        free(tensor);
        return status;
    }
    tensor->context = context;
    tensor->layout = tsri_layout_share(layout);
    tensor->dtype = dtype;
    tensor->local_count = count;
    *out = tensor;
    return TSR_OK;
}

static tsr_status replicated(const tsr_layout *layout, tsr_layout **out)
{
    return tsr_layout_create(layout->mesh, layout->ndim, layout->shape, 0, NULL, NULL, out);
}

static tsr_status move_into_new(tsr_context *context, tsr_move move, const void *source,
                                tsr_dtensor **out)
{
    tsr_dtensor *tensor = NULL;
    tsr_status status = create(context, move.to, move.dtype, &tensor);
    if (status != TSR_OK)
        return tsr_reshard_decline(context, 1, &move, status);
    status = tsr_reshard(context, 1, &move, &(tsr_buffers){source, tensor->local}, NULL);
    if (status == TSR_OK)
        *out = tensor;
    else
        tsr_dtensor_destroy(tensor);
    return status;
}

tsr_status tsr_dtensor_from_full(tsr_context *context, const tsr_layout *layout, tsr_dtype dtype,
                                 const void *full, tsr_dtensor **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(context);
    TSRI_REQUIRE(layout);
    tsr_layout *whole;
    tsr_status status = replicated(layout, &whole);
    if (status != TSR_OK)
        return tsr_reshard_decline(context, 1, &(tsr_move){.from = layout, .to = layout}, status);
    status =
        move_into_new(context, (tsr_move){.from = whole, .to = layout, .dtype = dtype}, full, out);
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

tsr_status tsr_dtensor_from_local(tsr_context *context, const tsr_layout *layout, tsr_dtype dtype,
                                  const int64_t *local_shape, const void *local, tsr_dtensor **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(context);
    TSRI_REQUIRE(layout);
    int rank = tsr_context_rank(context);
    TSRI_TRY(check_local_shape(layout, rank, local_shape));
    size_t count = (size_t)tsr_layout_local_count(layout, rank);
    if (count > 0)
        TSRI_REQUIRE(local);
    TSRI_TRY(create(context, layout, dtype, out));
    if (count > 0)
        memcpy((*out)->local, local, count * tsr_dtype_size(dtype));
    return TSR_OK;
}

void tsr_dtensor_destroy(tsr_dtensor *tensor)
{
    if (!tensor)
        return;
    (void)tsr_buffer_free(tensor->context, TSR_MEMORY_HOST, tensor->local);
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
    return move_into_new(tensor->context, move, tensor->local, out);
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
    status = tsr_reshard(tensor->context, 1, &move, &(tsr_buffers){tensor->local, full}, NULL);
    tsr_layout_destroy(whole);
    return status;
}
