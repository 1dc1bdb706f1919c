#include "collective/group.h"

#include <stdio.h>
#include <string.h>

#include "collective/registry.h"
#include "collective/started.h"
#include "comm/lock.h"
#include "mesh/mesh.h"

enum {
    CACHED_CALLS = 256
};

static void destroy_group(tsr_group *group)
{
    free(group->calls.key.noted);
    free(group->calls.key.counts);
    free(group->calls.buffers);
    free(group->calls.discoveries);
    free(group->ranks);
    free(group->nodes);
    free(group->room);
    free(group->agreed_in_lane);
    free(group);
}

void tsri_forget_choices(tsri_coll_state *state)
{
    for (tsr_group *group = state->groups; group; group = group->next) {
        tsri_cache_clear(&group->cache);
        for (int i = 0; i < TSRI_AGREED_CALLS; i++)
            tsri_tag_release(group->context, group->agreed[i].tag);
        memset(group->agreed, 0, sizeof group->agreed);
    }
}

static void destroy_state(tsr_context *context, void *data)
{
    (void)context;
    tsri_coll_state *state = data;
    tsri_started_finish(state);
    tsri_forget_choices(state);
    for (tsr_group *group = state->groups, *next; group; group = next) {
        next = group->next;
        destroy_group(group);
    }
    tsri_algorithms_destroy(state->added);
    tsri_tuning_finish(&state->tuning);
    free(state);
}

tsr_status tsri_get_coll_state(tsr_context *context, tsri_coll_state **out)
{
    TSRI_TRY(tsri_fork_check(context));
    if (!context->collectives.data) {
        void *state = tsri_calloc(1, sizeof **out);
        if (!state)
            return TSR_ERR_NOMEM;
        context->collectives = (tsri_attachment){state, destroy_state};
    }
    *out = context->collectives.data;
    return TSR_OK;
}

/* Only what every rank of the group sees alike goes into the key. */
static void name_topologies(tsr_group *group)
{
    const tsr_context *context = group->context;
    bool shares = group->node_count == 1 ? context->peer_count > 0 : !context->opts.no_peer_memory;
    group->on_wire = context->transport.size && !shares;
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
    TSRI_LOCK(context);
    tsri_coll_state *state;
    int size;
    TSRI_TRY(tsri_get_coll_state(context, &state));
    TSRI_TRY(list_ranks(context, mesh, axis, &size));
    for (*out = state->groups; *out; *out = (*out)->next)
        if ((*out)->size == size &&
            memcmp((*out)->ranks, context->member_buffer, (size_t)size * sizeof(int)) == 0)
            return TSR_OK;

    tsr_group *group = tsri_calloc(1, sizeof *group);
    if (!group)
        return TSR_ERR_NOMEM;
    group->next = state->groups;
    group->context = context;
    group->state = state;
    group->size = size;
    group->cache = (tsri_cache){.capacity = CACHED_CALLS, .destroy = tsri_compiled_destroy};
    group->hash = tsri_members_hash(size, context->member_buffer);
    tsr_status status = populate(group);
    if (status == TSR_OK)
        *out = state->groups = group;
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
