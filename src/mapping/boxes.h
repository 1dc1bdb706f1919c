/* Finding the boxes of a source that a piece reads.
 *
 * Boxes are sorted by their first element in row-major order. A file's chunks follow each other in
 * that order, so a search looks at few that it does not need. */
#ifndef TSRI_MAPPING_BOXES_H
#define TSRI_MAPPING_BOXES_H

#include "mapping/piece.h"

typedef struct tsri_box {
    size_t tensor; /* The first source of its name. */
    size_t source;
    int64_t first; /* Row-major positions in the whole tensor. */
    int64_t last;  /* Once sorted, the last of this box and of those before it. */
} tsri_box;

/* Release `items` with free(). */
typedef struct tsri_boxes {
    tsri_box *items;
    size_t count;
    size_t capacity;
} tsri_boxes;

/* Notes that `sources[source]` is a box of the tensor which `sources[tensor]` first names. */
tsr_status tsri_boxes_add(tsri_boxes *boxes, const tsr_named_tensor *sources, size_t tensor,
                          size_t source);

/* Call it after the last box is added. Refuses boxes that overlap. */
tsr_status tsri_boxes_sort(tsri_boxes *boxes, const tsr_named_tensor *sources);

/* The boxes from `begin` up to `end` include all that the piece reads. */
void tsri_boxes_find(const tsri_boxes *boxes, const tsr_named_tensor *sources,
                     const tsri_piece *piece, size_t *begin, size_t *end);

#endif
