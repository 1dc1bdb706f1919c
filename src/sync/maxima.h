/* The maxima of blocks that span shards.
 *
 * The edges of all the shards cut a weight into *cells* of whole blocks. Where a shard has only a
 * part of a cell, the ranks that have any of it form a *team*. A team reduces the maxima of all its
 * cells, of every weight, in one move. No other block's maximum travels or is stored. */
#ifndef TSRI_SYNC_MAXIMA_H
#define TSRI_SYNC_MAXIMA_H

#include "sync/weight.h"

/* All zeros has no team. */
typedef struct tsri_teams {
    tsri_table by_ranks;
    struct tsri_team *first;
    struct tsri_team *last;
} tsri_teams;

/* Adds the teams' moves, unless `status` is a failure, and frees them. */
tsr_status tsri_teams_close(tsri_program *program, tsri_teams *teams, tsr_status status);

typedef struct tsri_cells {
    int ndim;
    const int64_t *blocks;
    int64_t *edges[TSR_MAX_DIMS];
    size_t edge_count[TSR_MAX_DIMS]; /* All 0 if no block spans shards. */
    tsri_table shared;               /* Those of this rank's teams. */
    tsri_arena arena;
} tsri_cells;

/* Finds the cells of a weight whose elements are in `boxes`, and adds the tasks that find this
 * rank's maxima. With `all`, every block is treated as one that spans shards. Finish the cells even
 * after a failure. */
tsr_status tsri_cells_find(tsri_program *program, tsri_teams *teams, const tsri_weight *weight,
                           const int64_t *blocks, bool all, const tsri_wide_boxes *boxes,
                           tsri_cells *out);
void tsri_cells_finish(tsri_cells *cells);

/* Makes a walk's boxes end with the cells. */
void tsri_cells_bound(const tsri_cells *cells, tsri_box_walk *walk);

/* Where the reduced maximum of the block at `index` is; all zeros if that block is not shared.
 * `matrix` gets the strides of its cell's maxima, unless it is NULL. */
tsri_address tsri_cells_maximum(const tsri_cells *cells, const int64_t *index, tsri_matrix *matrix);

#endif
