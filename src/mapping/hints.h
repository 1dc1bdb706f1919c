/* What the targets' shapes say of the tensors between two steps. Hints settle the lengths that a
 * split, a pad or a trim leaves open. They are not trusted: the shapes are checked in the end. */
#ifndef TSRI_MAPPING_HINTS_H
#define TSRI_MAPPING_HINTS_H

#include "mapping/mapping.h"
#include "mapping/piece.h"

enum {
    TSRI_UNKNOWN = -1 /* A shape's `ndim`, or one of its lengths. */
};

typedef struct tsri_hints {
    tsri_shape shapes[TSRI_MAX_PARTS];
} tsri_hints;

/* The first of `span` dimensions, or -1. A negative `dim` counts the last of them from the end. */
int tsri_find_dim(int dim, int span, int ndim);

/* TSRI_UNKNOWN if the hints do not say, or are NULL. */
int64_t tsri_hinted_length(const tsri_hints *after, int part, int dim);

tsri_hints tsri_hints_before(const tsr_mapping *mapping, const tsri_rule_step *step,
                             const tsri_hints *after);

#endif
