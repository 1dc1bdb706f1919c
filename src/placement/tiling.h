/* Tilings: the geometry of a layout, in a form that the planner can edit.
 *
 * A tiling gives each mesh position a region, its *cell*. Two dimensions follow the tensor's, so
 * that Partial needs no geometry of its own:
 * - The *term* dimension indexes the terms to be reduced, in the order in which they combine.
 *   Each Partial axis cuts it, and a rank that reduces needs all of it.
 * - The *kept* dimension indexes terms that move without being reduced. Once it is down to one
 *   index, a further cut leaves everything with coordinate 0.
 *
 * Cells form a grid, unless the layout has explicit ranges. Their axis is then the first, and cuts
 * all the tensor's dimensions although its `dim` is 0.
 */
#ifndef TSRI_PLACEMENT_TILING_H
#define TSRI_PLACEMENT_TILING_H

#include "placement/cut.h"
#include "placement/layout.h"

enum {
    TSRI_TILING_AXES = 20, /* Axes of size 1 are left out, so TSR_MAX_RANKS allows no more. */
    TSRI_REPLICATED = -1
};

/* A mesh axis or a factor of one. */
typedef struct tsri_axis {
    tsri_cut cut;  /* `cut.parts` is the size of the axis, even if it cuts nothing. */
    int stride;    /* In mesh positions; it identifies the axis within its tiling. */
    int8_t dim;    /* The dimension that it cuts, or TSRI_REPLICATED. */
    int8_t origin; /* The layout's mesh axis that it comes from. */
} tsri_axis;

/* Borrows the mesh and the placements of the layout that it came from. */
typedef struct tsri_tiling {
    const tsr_mesh *mesh;
    const tsri_range_table *ranges; /* Of axes[0], or NULL. */
    int ndim;                       /* The tensor's. */
    int axis_count;
    int64_t shape[TSRI_REGION_DIMS];
    tsri_axis axes[TSRI_TILING_AXES]; /* In the order in which they cut. */
} tsri_tiling;

static inline int tsri_kept_dim(const tsri_tiling *tiling)
{
    return tiling->ndim;
}

static inline int tsri_term_dim(const tsri_tiling *tiling)
{
    return tiling->ndim + 1;
}

static inline int tsri_axis_coordinate(const tsri_axis *axis, int position)
{
    unsigned steps =
        axis->stride == 1 ? (unsigned)position : (unsigned)position / (unsigned)axis->stride;
    return (int)(steps < (unsigned)axis->cut.parts ? steps : steps % (unsigned)axis->cut.parts);
}

/* Whether an axis of the tiling cuts a dimension. */
static inline bool tsri_axis_cuts(const tsri_tiling *tiling, const tsri_axis *axis, int dim)
{
    return axis->dim == dim || (tiling->ranges && axis == tiling->axes && dim < tiling->ndim);
}

tsri_cut tsri_layout_cut(const tsr_layout *layout, int axis);

void tsri_tiling_of_layout(const tsr_layout *layout, tsri_tiling *out);

void tsri_tiling_cell(const tsri_tiling *tiling, int position, tsri_arena *arena, tsri_region *out);

/* The indices that each position's cell has in one dimension; NULL if the arena fails. This is far
 * quicker than making every cell, since it depends only on the axes that cut the dimension. */
const tsri_spans *const *tsri_tiling_dim_spans(const tsri_tiling *tiling, int dim,
                                               tsri_arena *arena);

/* The position of the cell's first replica, which identifies the cell. */
int tsri_tiling_cell_id(const tsri_tiling *tiling, int position);

/* The ids of the cells that overlap `region`, in time proportional to their number, or to the
 * parts of a fused cut. Cells that would overlap it but for dropped repeats are listed too. */
const int *tsri_tiling_cells_within(const tsri_tiling *tiling, const tsri_region *region,
                                    tsri_arena *arena, int *count);

int tsri_tiling_replica_count(const tsri_tiling *tiling);

/* The index of a position among its cell's replicas, and the offset of such a replica from the
 * cell's id. */
int tsri_tiling_replica_index(const tsri_tiling *tiling, int position);
int tsri_tiling_replica_offset(const tsri_tiling *tiling, int index);

/* Whether different cells may overlap. */
bool tsri_tiling_repeats(const tsri_tiling *tiling);

/* Whether some cut goes round its parts more than once. */
bool tsri_tiling_cycles(const tsri_tiling *tiling);

/* Bit d is set if two cells may share some of their indices in dimension d but not all. A further
 * cut of that dimension could put the two copies of an index in different parts. */
unsigned tsri_tiling_overlapping_dims(const tsri_tiling *tiling);

/* The length of a cell in one dimension, before repeats are dropped. Position 0 has the longest,
 * unless a cut is fused. */
int64_t tsri_tiling_length(const tsri_tiling *tiling, int position, int dim);

/* The axis with this stride, or NULL. Editing the tiling moves its axes. */
const tsri_axis *tsri_tiling_axis(const tsri_tiling *tiling, int stride);

/* Makes an axis a plain innermost cut of `dim`, which may be TSRI_REPLICATED. Returns the axis. */
tsri_axis *tsri_tiling_assign(tsri_tiling *tiling, int stride, int dim);

/* Factors an axis into an outer one and an inner one of size `inner`, which keeps the stride.
 * Returns false, changing nothing, if that would change a cell. */
bool tsri_tiling_factor(tsri_tiling *tiling, int stride, int inner);

/* Makes cells disjoint by leaving each repeated block with its first holder. */
void tsri_tiling_drop_repeats(tsri_tiling *tiling);

#endif
