#include "collective/group.h"

#include <stdio.h>
#include <string.h>

#include "collective/program.h"
#include "collective/recipe.h"
#include "mesh/mesh.h"

static void destroy_group(tsr_group *group)
{
    free(group->calls.shape.requests);
    free(group->calls.shape.counts);
    free(group->calls.buffers);
    free(group->ranks);
    free(group->nodes);
    free(group->room);
    free(group);
}

void tsri_library_forget(tsri_library *library)
{
    for (tsr_group *group = library->groups; group; group = group->next) {
        tsri_programs_destroy(group, group->programs);
        group->programs = NULL;
        memset(group->agreed, 0, sizeof group->agreed);
    }
}

static void destroy_library(tsr_context *context, void *data)
{
    tsri_library *library = data;
    tsri_library_forget(library);
    for (tsr_group *group = library->groups, *next; group; group = next) {
        next = group->next;
        destroy_group(group);
    }
    for (tsr_memory memory = TSR_MEMORY_HOST; memory <= TSR_MEMORY_PINNED; memory++) {
        const tsri_device *device = &context->devices[TSRI_MIN(memory, TSR_MEMORY_CUDA)];
        tsri_pool *pool = &library->pools[memory];
        for (size_t i = 0; !library->scratch_lost && i <= pool->outgrown_count; i++)
            tsri_scratch_free(context, device, memory, i ? pool->outgrown[i - 1] : pool->data);
        free(pool->outgrown);
    }
    tsri_recipes_destroy(library->added);
    tsri_tuning_finish(&library->tuning);
    free(library);
}

tsr_status tsri_context_library(tsr_context *context, tsri_library **out)
{
    if (!context->collectives.data) {
        void *library = tsri_calloc(1, sizeof **out);
        if (!library)
            return TSR_ERR_NOMEM;
        context->collectives = (tsri_attachment){library, destroy_library};
    }
    *out = context->collectives.data;
    return TSR_OK;
}

tsr_status tsri_pool_reserve(const tsr_group *group, const tsri_device *device, tsr_memory memory,
                             size_t bytes)
{
    tsri_pool *pool = &group->library->pools[memory];
    if (bytes <= pool->bytes)
        return TSR_OK;
    if (memory == TSR_MEMORY_HOST) {
        tsri_scratch_free(group->context, device, memory, pool->data);
    } else if (pool->data) {
        void **list = tsri_grow(pool->outgrown, &pool->outgrown_capacity, pool->outgrown_count + 1,
                                sizeof *list);
        if (!list)
            return TSR_ERR_NOMEM;
        pool->outgrown = list;
        list[pool->outgrown_count++] = pool->data;
        bytes = TSRI_MAX(bytes, 2 * pool->bytes);
    }
    pool->data = NULL;
    pool->bytes = 0;
    TSRI_TRY(tsri_scratch_alloc(group->context, device, memory, bytes, (void **)&pool->data));
    pool->bytes = bytes;
    return TSR_OK;
}

/* Only what every rank of the group sees alike goes into the key. */
static void name_topologies(tsr_group *group)
{
    const tsr_context *context = group->context;
    bool shares = group->node_count == 1 ? context->peer_count > 0 : !context->opts.no_peer_memory;
    const char *link = !context->transport.size ? "threads" : shares ? "shared" : "wire";
    for (int memory = 0; memory <= TSR_MEMORY_CUDA; memory++)
        (void)snprintf(group->topologies[memory], TSRI_TOPOLOGY_BYTES, "ranks=%d nodes=%d %s %s",
                       group->size, group->node_count, link, memory ? "cuda" : "host");
}

/* The ranks are in the context's member buffer, which this sorts. */
static tsr_status populate(tsr_group *group)
{
    tsr_context *context = group->context;
    size_t size = (size_t)group->size;
    group->ranks = tsri_duplicate(context->member_buffer, size, sizeof *group->ranks);
    group->nodes = tsri_calloc(size, sizeof *group->nodes);
    group->room = tsri_calloc(2 * (size + 1), sizeof *group->room);
    if (!group->ranks || !group->nodes || !group->room)
        return TSR_ERR_NOMEM;
    for (int i = 0; i < group->size; i++) {
        group->nodes[i] = context->nodes[group->ranks[i]];
        if (group->ranks[i] == context->rank)
            group->rank = i;
    }
    TSRI_TRY(tsri_number_nodes(group->size, group->nodes, context->size, &group->node_count));
    name_topologies(group);
    qsort(context->member_buffer, size, sizeof(int), tsri_compare_ranks);
    group->ascends = memcmp(context->member_buffer, group->ranks, size * sizeof(int)) == 0;
    return tsri_group_find(context, group->size, context->member_buffer, &group->registered);
}

static tsr_status list_ranks(tsr_context *context, const tsr_mesh *mesh, int axis, int *size)
{
    if (!mesh && axis != TSR_ALL_AXES)
        return tsri_fail(TSR_ERR_INVALID, "axis %d is given without a mesh", axis);
    int first = 0;
    int stride = 1;
    *size = mesh ? mesh->size : context->size;
    if (mesh && mesh->highest_rank >= context->size)
        return tsri_fail(TSR_ERR_INVALID, "the mesh names rank %d, but there are only %d ranks",
                         mesh->highest_rank, context->size);
    if (mesh && tsr_mesh_position(mesh, context->rank) < 0)
        return tsri_fail(TSR_ERR_INVALID, "rank %d is not in the mesh", context->rank);
    if (axis != TSR_ALL_AXES) {
        TSRI_TRY(tsri_mesh_check_axis(mesh, axis));
        *size = mesh->shape[axis];
        stride = mesh->stride[axis];
        first = tsr_mesh_position(mesh, context->rank) -
                stride * tsr_mesh_coordinate(mesh, context->rank, axis);
    }
    for (int i = 0; i < *size; i++)
        context->member_buffer[i] = mesh ? tsri_mesh_rank(mesh, first + i * stride) : i;
    return TSR_OK;
}

tsr_status tsr_context_group(tsr_context *context, const tsr_mesh *mesh, int axis, tsr_group **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(context);
    tsri_library *library;
    int size;
    TSRI_TRY(tsri_context_library(context, &library));
    TSRI_TRY(list_ranks(context, mesh, axis, &size));
    for (*out = library->groups; *out; *out = (*out)->next)
        if ((*out)->size == size &&
            memcmp((*out)->ranks, context->member_buffer, (size_t)size * sizeof(int)) == 0)
            return TSR_OK;

    tsr_group *group = tsri_calloc(1, sizeof *group);
    if (!group)
        return TSR_ERR_NOMEM;
    group->next = library->groups;
    group->context = context;
    group->library = library;
    group->size = size;
    group->hash = tsri_members_hash(size, context->member_buffer);
    tsr_status status = populate(group);
    if (status == TSR_OK)
        *out = library->groups = group;
    else
        destroy_group(group);
    return status;
}

int tsr_group_rank(const tsr_group *group)
{
    return group ? group->rank : -1;
}

int tsr_group_size(const tsr_group *group)
{
    return group ? group->size : 0;
}

const char *tsr_group_last_algorithm(const tsr_group *group)
{
    return group ? group->last_algorithm : NULL;
}

const char *tsr_group_topology(const tsr_group *group, tsr_memory memory)
{
    return group && (unsigned)memory <= TSR_MEMORY_CUDA ? group->topologies[memory] : NULL;
}
