/* An i32 matrix on a line of ranks, in which each element is its own row-major position. */
#ifndef TESTS_FAULTS_MATRIX_H
#define TESTS_FAULTS_MATRIX_H

#include <tessera/tessera.h>

#include "base/status.h"

static inline tsr_status matrix_layout(int ranks, int64_t rows, int64_t columns,
                                       tsr_placement placement, tsr_layout **out)
{
    tsr_mesh *mesh;
    *out = NULL;
    TSRI_TRY(tsr_mesh_create(1, &ranks, NULL, NULL, &mesh));
    tsr_status status =
        tsr_layout_create(mesh, 2, (const int64_t[]){rows, columns}, 1, &placement, NULL, out);
    tsr_mesh_destroy(mesh);
    return status;
}

/* Fills a rank's shard, or compares it. Under Partial the last rank has the only nonzero term. */
static inline bool matrix_visit(const tsr_layout *layout, int rank, bool fill, int32_t *shard)
{
    const int64_t *shape = tsr_layout_shape(layout);
    tsr_placement placement = *tsr_layout_placements(layout);
    int ranks = tsr_mesh_size(tsr_layout_mesh(layout));
    int64_t first[2] = {0, 0};
    int64_t extent[2] = {shape[0], shape[1]};
    if (placement.kind == TSR_SHARD) {
        extent[placement.dim] /= ranks;
        first[placement.dim] = rank * extent[placement.dim];
    }
    bool zero = placement.kind == TSR_PARTIAL && rank != ranks - 1;
    for (int64_t i = first[0]; i < first[0] + extent[0]; i++) {
        for (int64_t j = first[1]; j < first[1] + extent[1]; j++, shard++) {
            int32_t value = zero ? 0 : (int32_t)(i * shape[1] + j);
            if (fill)
                *shard = value;
            else if (*shard != value)
                return false;
        }
    }
    return true;
}

/* The ranks divide the shape evenly. */
static inline void matrix_fill(const tsr_layout *layout, int rank, void *shard)
{
    matrix_visit(layout, rank, true, shard);
}

static inline tsr_status matrix_verify(const tsr_layout *layout, int rank, void *shard)
{
    return matrix_visit(layout, rank, false, shard)
               ? TSR_OK
               : tsr_fail(TSR_ERR_SYSTEM, "rank %d has a wrong element", rank);
}

#endif
