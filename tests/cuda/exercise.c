#include "cuda/exercise.h"

#include <stdlib.h>
#include <string.h>

#include "base/status.h"

static tsr_status make_layout(const exercise *e, const char *text, const tsr_layout **out)
{
    tsr_placement placement = *text == 'S'   ? tsr_shard(text[1] - '0')
                              : *text == 'P' ? tsr_partial(TSR_SUM)
                                             : tsr_replicate();
    tsr_mesh *mesh;
    TSRI_TRY(tsr_mesh_create(1, (int[]){tsr_context_size(e->context)}, NULL, NULL, &mesh));
    tsr_status status = tsr_layout_create(mesh, 2, (int64_t[]){e->spec.side, e->spec.side}, 1,
                                          &placement, NULL, (tsr_layout **)out);
    tsr_mesh_destroy(mesh);
    return status;
}

static size_t local_bytes(const exercise *e, const tsr_layout *layout)
{
    return (size_t)tsr_layout_local_count(layout, tsr_context_rank(e->context)) * sizeof(int32_t);
}

tsr_status exercise_open(exercise *e, tsr_context *context, exercise_spec spec)
{
    *e = (exercise){.spec = spec, .context = context, .move.dtype = TSR_I32};
    TSRI_TRY(make_layout(e, spec.from, &e->move.from));
    TSRI_TRY(make_layout(e, spec.to, &e->move.to));
    TSRI_TRY(tsr_buffer_alloc(context, TSR_MEMORY_CUDA, local_bytes(e, e->move.from),
                              (void **)&e->buffers.source));
    TSRI_TRY(
        tsr_buffer_alloc(context, TSR_MEMORY_CUDA, local_bytes(e, e->move.to), &e->buffers.target));
    tsr_plan_opts plan_opts = {.struct_size = sizeof plan_opts,
                               .scratch_limit = spec.scratch_limit,
                               .reproducible = spec.reproducible};
    tsr_executor_opts opts = {.struct_size = sizeof opts, .memory = TSR_MEMORY_CUDA};
    tsr_plan *plan;
    TSRI_TRY(tsr_plan_create(1, &e->move, &plan_opts, &plan));
    tsr_status status = tsr_executor_create(context, plan, &opts, &e->executor);
    tsr_plan_destroy(plan);
    return status;
}

void exercise_close(exercise *e)
{
    tsr_executor_destroy(e->executor);
    (void)tsr_buffer_free(e->context, TSR_MEMORY_CUDA, (void *)e->buffers.source);
    (void)tsr_buffer_free(e->context, TSR_MEMORY_CUDA, e->buffers.target);
    tsr_layout_destroy((tsr_layout *)e->move.from);
    tsr_layout_destroy((tsr_layout *)e->move.to);
}

/* Element k of this rank's shard, before any weighting of terms. */
static int32_t value_at(const exercise *e, const char *placement, int k, int round)
{
    int side = e->spec.side;
    int part = side / tsr_context_size(e->context);
    int first = part * tsr_context_rank(e->context);
    if (strcmp(placement, "S1") == 0)
        return k / part * side + first + k % part + round;
    return (*placement == 'S' ? first * side : 0) + k + round;
}

static tsr_status copy(void *to, const void *from, size_t bytes, cudaStream_t stream)
{
    cudaError_t error = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
    return error ? tsri_fail(TSR_ERR_SYSTEM, "%s", cudaGetErrorString(error)) : TSR_OK;
}

tsr_status exercise_fill(const exercise *e, int round, cudaStream_t stream)
{
    size_t bytes = local_bytes(e, e->move.from);
    int32_t *values = malloc(bytes);
    int weight = *e->spec.from == 'P' ? tsr_context_rank(e->context) + 1 : 1;
    for (size_t k = 0; values && k < bytes / sizeof *values; k++)
        values[k] = weight * value_at(e, e->spec.from, (int)k, round);
    tsr_status status = copy((void *)e->buffers.source, values, bytes, stream);
    free(values);
    return status;
}

tsr_status exercise_check(const exercise *e, int round, cudaStream_t stream)
{
    size_t bytes = local_bytes(e, e->move.to);
    int32_t *values = malloc(bytes);
    int ranks = tsr_context_size(e->context);
    int weight = *e->spec.from == 'P' ? ranks * (ranks + 1) / 2 : 1;
    tsr_status status = values ? copy(values, e->buffers.target, bytes, stream) : TSR_ERR_NOMEM;
    for (size_t k = 0; status == TSR_OK && k < bytes / sizeof *values; k++)
        if (values[k] != weight * value_at(e, e->spec.to, (int)k, round))
            status = tsri_fail(TSR_ERR_MISMATCH, "%s to %s, round %d: element %zu is %d",
                               e->spec.from, e->spec.to, round, k, values[k]);
    free(values);
    return status;
}

tsr_status exercise_run(const exercise *e, int round, cudaStream_t stream)
{
    TSRI_TRY(exercise_fill(e, round, stream));
    TSRI_TRY(tsr_executor_run(e->executor, &e->buffers, stream));
    return exercise_check(e, round, stream);
}
