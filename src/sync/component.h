/* Components: arrays that are addressed by a weight's indices. The values and the scales of a
 * weight are components, and so are a slice of a plain tensor and what is staged for it. */
#ifndef TSRI_SYNC_COMPONENT_H
#define TSRI_SYNC_COMPONENT_H

#include "placement/region.h"
#include "sync/program.h"

/* Arrays are by the weight's dimension. */
typedef struct tsri_component {
    size_t array; /* TSRI_NO_ARRAY if there is none. */
    int ndim;
    int dim[TSR_MAX_DIMS];         /* The array's; -1 if it has one entry, and no dimension. */
    int64_t divisor[TSR_MAX_DIMS]; /* The elements of one entry, or TSRI_WHOLE. */
    int64_t first[TSR_MAX_DIMS];   /* The entry at which the array begins. */
} tsri_component;

/* A box of a weight. */
typedef struct tsri_range_box {
    int64_t begin[TSR_MAX_DIMS];
    int64_t end[TSR_MAX_DIMS];
} tsri_range_box;

/* A box of a weight, and a component with an entry for each of its elements. */
typedef struct tsri_wide_box {
    tsri_range_box box;
    tsri_component wide;
} tsri_wide_box;

/* Release `items` with free(). */
typedef struct tsri_wide_boxes {
    tsri_wide_box *items;
    size_t count;
    size_t capacity;
} tsri_wide_boxes;

/* The piece that copies a box onto itself. */
tsri_piece tsri_piece_of_box(int ndim, const tsri_range_box *box);

/* The piece from its own target side onto itself. */
tsri_piece tsri_piece_on_target(const tsri_piece *piece);

/* The box that a piece with plain loops has on one side. */
tsri_range_box tsri_box_of_piece(int ndim, const tsri_piece *piece, tsr_side side);

/* A loop that keeps one side of a piece from being an interval in each of the dimensions whose bits
 * are set; -1 if there is none. */
int tsri_piece_scattering_loop(const tsri_piece *piece, tsr_side side, unsigned dims);

/* Cuts a piece until it is a box of the weight, on `side`, and a slice of `array` on the other.
 * Appends the boxes. A box is cut further, between the weight's `blocks`, while a rank would hold
 * more than `most` of its elements. */
typedef struct tsri_boxing {
    size_t array;
    tsr_side side;
    int ndim;
    const int64_t *blocks;
    uint64_t most;
    bool is_padding; /* `array` gives only the layout, and every element is zero. */
} tsri_boxing;

tsr_status tsri_cut_into_boxes(tsri_program *program, const tsri_boxing *how,
                               const tsri_piece *given, tsri_wide_boxes *boxes);

/* The piece between the entries that cover the two sides of `piece`. Where an entry has several
 * elements, the piece has one loop at most, with a stride of 1. */
tsri_piece tsri_piece_of_entries(const tsri_piece *piece, const tsri_component *from,
                                 const tsri_component *to);

/* What this rank holds of a component. */
typedef struct tsri_holding {
    tsri_component component;
    bool is_empty;
    tsri_region region;           /* By the array's dimension. */
    int64_t stride[TSR_MAX_DIMS]; /* Likewise, in bytes. */
} tsri_holding;

tsr_status tsri_holding_of(const tsri_program *program, const tsri_component *component,
                           tsri_arena *arena, tsri_holding *out);

/* Gives a box's entries of a component a place beside the box's elements, and adds the moves
 * between the two places. The component is on `side` of those moves. A source gives every entry
 * that covers the box, and a target takes those that begin in it. `out` has no array if there are
 * none. */
tsr_status tsri_stage_beside(tsri_program *program, const tsri_wide_box *box,
                             const tsri_component *component, tsr_side side, tsri_sync_step step,
                             tsri_arena *arena, tsri_holding *out);

/* Where the entry for an index of the weight is, and the strides of the last two dimensions. The
 * rank holds it. With no array, the address is all zeros. `matrix` may be NULL. */
tsri_address tsri_holding_at(const tsri_holding *holding, const int64_t *index,
                             tsri_matrix *matrix);

/* Goes through the boxes of a shard. */
typedef struct tsri_box_walk {
    int ndim;
    tsri_spans held[TSR_MAX_DIMS];
    int64_t first[TSR_MAX_DIMS]; /* Is added to the indices of `held`. */
    bool by_matrix;              /* A box has one index of all but the last two dimensions. */
    /* Optional: boxes also end at these ascending indices. */
    const int64_t *edges[TSR_MAX_DIMS];
    size_t edge_count[TSR_MAX_DIMS];

    tsri_range_box box; /* The current one. */
    int64_t position[TSR_MAX_DIMS];
    bool has_begun;
} tsri_box_walk;

/* Its boxes count entries. `shard` is by the array's dimension. */
tsri_box_walk tsri_walk_of(const tsri_component *component, const tsri_spans *shard);

bool tsri_walk_next(tsri_box_walk *walk);

/* The last of some ascending edges that is not after `index`. */
size_t tsri_edge_before(size_t count, const int64_t *edges, int64_t index);

#endif
