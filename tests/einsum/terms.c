#include "einsum/terms.h"

#include <stdlib.h>

#include "base/integer.h"
#include "placement/layout.h"

enum {
    MOST_BOXES = 512
};

static bool contains(const tsr_layout *layout, const tsr_box *box, int64_t index)
{
    for (int dim = layout->ndim - 1; dim >= 0; index /= layout->shape[dim--]) {
        int64_t offset = index % layout->shape[dim] - box->offset[dim];
        if (offset < 0 || offset >= box->shape[dim])
            return false;
    }
    return true;
}

int64_t *global_indices(const tsr_layout *layout, int rank)
{
    int64_t count = tsr_layout_local_count(layout, rank);
    int64_t *indices = calloc((size_t)count + 1, sizeof *indices);
    tsr_box *boxes = malloc(MOST_BOXES * sizeof *boxes);
    size_t box_count = 0;
    if (!indices || !boxes ||
        (count && tsr_layout_boxes(layout, rank, MOST_BOXES, boxes, &box_count) != TSR_OK) ||
        box_count > MOST_BOXES)
        abort();
    int64_t found = 0;
    for (int64_t index = 0; index < layout->element_count; index++)
        for (size_t box = 0; box < box_count; box++)
            if (contains(layout, &boxes[box], index))
                indices[found++] = index;
    free(boxes);
    return indices;
}

double *local_terms(const tsr_layout *layout, int rank, uint64_t seed)
{
    for (int axis = 0; axis < layout->mesh->axis_count; axis++)
        if (layout->placements[axis].kind == TSR_PARTIAL)
            seed = tsri_hash(seed, (uint64_t)tsr_mesh_coordinate(layout->mesh, rank, axis));
    int64_t count = tsr_layout_local_count(layout, rank);
    int64_t *indices = global_indices(layout, rank);
    double *values = calloc((size_t)count + 1, sizeof *values);
    if (!values)
        abort();
    for (int64_t i = 0; i < count; i++) {
        int drawn = (int)(tsri_hash(seed, (uint64_t)indices[i]) % 13) - 4;
        values[i] = drawn ? drawn : 9;
    }
    free(indices);
    return values;
}
