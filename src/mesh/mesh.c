#include "mesh/mesh.h"

#include <string.h>

#include "base/integer.h"
#include "base/status.h"

static const char *const default_names[TSR_MAX_AXES] = {"d0", "d1", "d2", "d3",
                                                        "d4", "d5", "d6", "d7"};

static tsr_status set_shape(tsr_mesh *mesh, int axis_count, const int *shape)
{
    int64_t size = 1;
    for (int axis = axis_count - 1; axis >= 0; axis--) {
        if (shape[axis] < 1)
            return tsri_fail(TSR_ERR_INVALID, "mesh axis %d has size %d; the least is 1", axis,
                             shape[axis]);
        mesh->shape[axis] = shape[axis];
        mesh->stride[axis] = (int)size;
        size *= shape[axis];
        if (size > TSR_MAX_RANKS)
            return tsri_fail(TSR_ERR_INVALID,
                             "mesh axis %d of size %d takes the mesh past the limit of %d ranks",
                             axis, shape[axis], TSR_MAX_RANKS);
    }
    mesh->axis_count = axis_count;
    mesh->size = (int)size;
    return TSR_OK;
}

static tsr_status set_names(tsr_mesh *mesh, const char *const *names)
{
    for (int axis = 0; axis < mesh->axis_count; axis++) {
        const char *name = names ? names[axis] : default_names[axis];
        if (!name || !*name)
            return tsri_fail(TSR_ERR_INVALID, "mesh axis %d has an empty name", axis);
        for (int earlier = 0; earlier < axis; earlier++)
            if (strcmp(mesh->names[earlier], name) == 0)
                return tsri_fail(TSR_ERR_INVALID, "mesh axes %d and %d are both named \"%.64s\"",
                                 earlier, axis, name);
        mesh->names[axis] = tsri_strdup(name);
        if (!mesh->names[axis])
            return TSR_ERR_NOMEM;
    }
    return TSR_OK;
}

static int compare_keys(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a;
    int64_t right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

/* Fills `by_rank` and refuses a repeated rank. */
static tsr_status sort_by_rank(tsr_mesh *mesh)
{
    size_t size = (size_t)mesh->size;
    mesh->by_rank = tsri_calloc(size, sizeof *mesh->by_rank);
    int64_t *keys = mesh->by_rank ? tsri_calloc(size, sizeof *keys) : NULL;
    if (!keys)
        return TSR_ERR_NOMEM;
    for (int position = 0; position < mesh->size; position++)
        keys[position] = (int64_t)mesh->ranks[position] * TSR_MAX_RANKS + position;
    qsort(keys, size, sizeof *keys, compare_keys);
    for (size_t i = 0; i < size; i++)
        mesh->by_rank[i] = (int)(keys[i] % TSR_MAX_RANKS);
    free(keys);

    for (size_t i = 1; i < size; i++) {
        int rank = mesh->ranks[mesh->by_rank[i]];
        if (rank == mesh->ranks[mesh->by_rank[i - 1]])
            return tsri_fail(TSR_ERR_INVALID,
                             "rank %d appears twice in the mesh, at positions %d and %d", rank,
                             mesh->by_rank[i - 1], mesh->by_rank[i]);
    }
    return TSR_OK;
}

static tsr_status set_ranks(tsr_mesh *mesh, const int *ranks)
{
    bool counting = true;
    for (int position = 0; ranks && position < mesh->size; position++) {
        if (ranks[position] < 0 || ranks[position] >= TSR_MAX_RANKS)
            return tsri_fail(TSR_ERR_INVALID, "rank %d at mesh position %d is outside 0 to %d",
                             ranks[position], position, TSR_MAX_RANKS - 1);
        counting = counting && ranks[position] == ranks[0] + position;
    }
    if (counting) {
        mesh->lowest_rank = ranks ? ranks[0] : 0;
        mesh->highest_rank = mesh->lowest_rank + mesh->size - 1;
        return TSR_OK;
    }
    mesh->ranks = tsri_duplicate(ranks, (size_t)mesh->size, sizeof *ranks);
    if (!mesh->ranks)
        return TSR_ERR_NOMEM;
    TSRI_TRY(sort_by_rank(mesh));
    mesh->lowest_rank = ranks[mesh->by_rank[0]];
    mesh->highest_rank = ranks[mesh->by_rank[mesh->size - 1]];
    return TSR_OK;
}

/* A run of ranks is hashed by its ends, so that a counting mesh costs nothing per rank. */
static void set_hashes(tsr_mesh *mesh)
{
    uint64_t ends = tsri_hash(tsri_hash(0, (uint64_t)mesh->lowest_rank), (uint64_t)mesh->size);
    mesh->order_hash = ends;
    mesh->set_hash = ends;
    for (int i = 0; mesh->ranks && i < mesh->size; i++) {
        mesh->order_hash = tsri_hash(mesh->order_hash, (uint64_t)mesh->ranks[i]);
        if (tsri_mesh_has_gaps(mesh))
            mesh->set_hash = tsri_hash(mesh->set_hash, (uint64_t)mesh->ranks[mesh->by_rank[i]]);
    }
}

tsr_status tsr_mesh_create(int axis_count, const int *shape, const int *ranks,
                           const char *const *names, tsr_mesh **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    if (axis_count < 1 || axis_count > TSR_MAX_AXES)
        return tsri_fail(TSR_ERR_INVALID, "a mesh has 1 to %d axes, not %d", TSR_MAX_AXES,
                         axis_count);
    TSRI_REQUIRE(shape);
    tsr_mesh *mesh = tsri_calloc(1, sizeof *mesh);
    if (!mesh)
        return TSR_ERR_NOMEM;

    tsr_status status = set_shape(mesh, axis_count, shape);
    if (status == TSR_OK)
        status = set_names(mesh, names);
    if (status == TSR_OK)
        status = set_ranks(mesh, ranks);
    if (status != TSR_OK) {
        tsr_mesh_destroy(mesh);
        return status;
    }
    set_hashes(mesh);
    *out = mesh;
    return TSR_OK;
}

void tsr_mesh_destroy(tsr_mesh *mesh)
{
    if (!mesh || !tsri_release(&mesh->references))
        return;
    for (int axis = 0; axis < TSR_MAX_AXES; axis++)
        free(mesh->names[axis]);
    free(mesh->ranks);
    free(mesh->by_rank);
    free(mesh);
}

static bool has_axis(const tsr_mesh *mesh, int axis)
{
    return mesh && axis >= 0 && axis < mesh->axis_count;
}

int tsr_mesh_axis_count(const tsr_mesh *mesh)
{
    return mesh ? mesh->axis_count : 0;
}

int tsr_mesh_axis_size(const tsr_mesh *mesh, int axis)
{
    return has_axis(mesh, axis) ? mesh->shape[axis] : 0;
}

const char *tsr_mesh_axis_name(const tsr_mesh *mesh, int axis)
{
    return has_axis(mesh, axis) ? mesh->names[axis] : NULL;
}

int tsr_mesh_find_axis(const tsr_mesh *mesh, const char *name)
{
    for (int axis = 0; name && has_axis(mesh, axis); axis++)
        if (strcmp(mesh->names[axis], name) == 0)
            return axis;
    return -1;
}

bool tsri_mesh_is_named(const tsr_mesh *mesh)
{
    for (int axis = 0; axis < mesh->axis_count; axis++)
        if (strcmp(mesh->names[axis], default_names[axis]) != 0)
            return true;
    return false;
}

int tsr_mesh_size(const tsr_mesh *mesh)
{
    return mesh ? mesh->size : 0;
}

int tsr_mesh_rank(const tsr_mesh *mesh, int position)
{
    return mesh && position >= 0 && position < mesh->size ? tsri_mesh_rank(mesh, position) : -1;
}

int tsr_mesh_position(const tsr_mesh *mesh, int rank)
{
    if (!mesh || rank < mesh->lowest_rank || rank > mesh->highest_rank)
        return -1;
    if (!mesh->ranks)
        return rank - mesh->lowest_rank;
    if (!tsri_mesh_has_gaps(mesh))
        return mesh->by_rank[rank - mesh->lowest_rank];

    int low = 0;
    for (int high = mesh->size - 1; low < high;) {
        int middle = (low + high) / 2;
        if (mesh->ranks[mesh->by_rank[middle]] < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return mesh->ranks[mesh->by_rank[low]] == rank ? mesh->by_rank[low] : -1;
}

int tsr_mesh_coordinate(const tsr_mesh *mesh, int rank, int axis)
{
    int position = has_axis(mesh, axis) ? tsr_mesh_position(mesh, rank) : -1;
    return position < 0 ? -1 : position / mesh->stride[axis] % mesh->shape[axis];
}

bool tsri_mesh_same_order(const tsr_mesh *a, const tsr_mesh *b)
{
    if (a->size != b->size || a->lowest_rank != b->lowest_rank || a->order_hash != b->order_hash)
        return false;
    if (a == b || !a->ranks || !b->ranks)
        return a->ranks == b->ranks;
    return memcmp(a->ranks, b->ranks, (size_t)a->size * sizeof *a->ranks) == 0;
}

uint64_t tsri_mesh_hash(const tsr_mesh *mesh)
{
    uint64_t hash = mesh->order_hash;
    for (int axis = 0; axis < mesh->axis_count; axis++)
        hash = tsri_hash(hash, (uint64_t)mesh->shape[axis]);
    return hash;
}

bool tsr_mesh_equal(const tsr_mesh *a, const tsr_mesh *b)
{
    if (!a || !b)
        return a == b;
    return memcmp(a->shape, b->shape, sizeof a->shape) == 0 && tsri_mesh_same_order(a, b);
}
