/* Running the steps of a rule on shapes and pieces. */
#ifndef TSRI_MAPPING_STEPS_H
#define TSRI_MAPPING_STEPS_H

#include "mapping/hints.h"
#include "mapping/match.h"

enum {
    TSRI_SHAPE_TEXT_BYTES = 200
};

/* The tensors between two steps. A row has one for each pattern, and there are several rows before
 * a stack or after an unstack. */
typedef struct tsri_grid {
    size_t rows;
    int width;
    tsri_assembly *cells;
} tsri_grid;

/* Runs a match's rule. A piece's `source` counts from `base`. `wanted` is by target pattern. If it
 * is NULL, parameters settle all that the rule leaves open, and the sources get no pieces. */
tsr_status tsri_match_run(const tsr_mapping *mapping, const tsri_match *match,
                          const tsr_tensor_info *base, const tsri_hints *wanted,
                          tsri_piece_pool *pool, tsri_grid *out);

bool tsri_shape_equal(const tsri_shape *a, const tsri_shape *b);

/* Writes "[2, 3]", and returns `text`. */
const char *tsri_shape_text(const tsri_shape *shape, char text[TSRI_SHAPE_TEXT_BYTES]);

#endif
