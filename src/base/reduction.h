/* The order in which terms are combined, which the planner chooses and the kernels follow. */
#ifndef TSRI_BASE_REDUCTION_H
#define TSRI_BASE_REDUCTION_H

#include <tessera/base.h>

/* Level 0 folds each `count` consecutive inputs, left to right, level 1 folds
 * those results, and so on; the counts multiply to the number of inputs and may be 1. An average
 * is the level's sum divided by its count, both in f64. Any and all give 0 or 1. Every level takes
 * and gives the accumulator type of the inputs. */
typedef struct tsri_reduction {
    int level_count;
    struct {
        tsr_op op;
        int count;
    } levels[TSR_MAX_AXES];
} tsri_reduction;

#endif
