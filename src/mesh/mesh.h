/* The mesh as the layers above see it. */
#ifndef TSRI_MESH_MESH_H
#define TSRI_MESH_MESH_H

#include <tessera/mesh.h>

#include "base/memory.h"
#include "base/text.h"

struct tsr_mesh {
    tsri_refcount references;
    int axis_count;
    int size;
    int shape[TSR_MAX_AXES];
    int stride[TSR_MAX_AXES]; /* Positions per step along each axis. */
    char *names[TSR_MAX_AXES];
    int lowest_rank;
    int highest_rank;
    int *ranks;          /* By position; NULL if they count up from `lowest_rank`. */
    int *by_rank;        /* Positions in ascending order of rank; NULL if `ranks` is. */
    uint64_t order_hash; /* Of the ranks in position order, whatever the shape. */
    uint64_t set_hash;   /* Of the ranks, whatever their order. */
};

/* Adds a reference. Release it with tsr_mesh_destroy(). */
static inline tsr_mesh *tsri_mesh_share(const tsr_mesh *mesh)
{
    tsri_retain(&mesh->references);
    return (tsr_mesh *)mesh;
}

/* `position` must be in the mesh. */
static inline int tsri_mesh_rank(const tsr_mesh *mesh, int position)
{
    return mesh->ranks ? mesh->ranks[position] : mesh->lowest_rank + position;
}

/* Whether a rank between the lowest and the highest is missing. */
static inline bool tsri_mesh_has_gaps(const tsr_mesh *mesh)
{
    return mesh->highest_rank - mesh->lowest_rank >= mesh->size;
}

/* Agrees with tsr_mesh_equal(). */
uint64_t tsri_mesh_hash(const tsr_mesh *mesh);

/* Whether two meshes list the same ranks in the same order, whatever their shapes. */
bool tsri_mesh_same_order(const tsr_mesh *a, const tsr_mesh *b);

/* Each check refuses an axis that the mesh lacks or that is listed twice, and names it. */
tsr_status tsri_mesh_check_axis(const tsr_mesh *mesh, int axis);
tsr_status tsri_mesh_check_axes(const tsr_mesh *mesh, int count, const int *axes);
tsr_status tsri_mesh_axis_named(const tsr_mesh *mesh, const char *name, int *axis);

/* Whether any axis has a name other than its default. */
bool tsri_mesh_is_named(const tsr_mesh *mesh);

/* Appends "2x4", with the ranks if they are not the default. A long list is elided. */
void tsri_mesh_describe(const tsr_mesh *mesh, tsri_text *text);

#endif
