/* The cuts, other than plain ones, that are worth trying for each dimension of a graph.
 *
 * A plain cut is not always the one that a neighbour needs: a reshape wants whole heads, and a
 * split wants sections. Dimensions that share a label anywhere form a class, and a rule that one of
 * them needs is tried for them all. Brackets hand rules on between their labels and their
 * dimension. */
#ifndef TSRI_GRAPH_HINTS_H
#define TSRI_GRAPH_HINTS_H

#include "graph/graph.h"
#include "propagate/sharding.h"

enum {
    TSRI_MOST_RULES = 4 /* Of one class. */
};

typedef struct tsri_dim_class {
    int parent; /* A union-find forest. Only roots have rules. */
    int rule_count;
    const tsr_placement *rules[TSRI_MOST_RULES];
} tsri_dim_class;

/* It lives in the arena. */
typedef struct tsri_hints {
    const tsr_graph *graph;
    tsri_arena *arena;
    tsri_dim_class *classes; /* TSR_MAX_DIMS for each tensor. */
    unsigned *partials;      /* By tensor: one bit for each reduction whose terms it may hold. */
} tsri_hints;

/* Leaves `partials` to the caller. */
tsr_status tsri_hints_gather(const tsr_graph *graph, tsri_arena *arena, tsri_hints *out);

tsri_dim_class *tsri_class_of(const tsri_hints *hints, int node, int dim);

/* The class of the first dimension that has the label outside brackets, or NULL. */
tsri_dim_class *tsri_class_of_label(const tsri_hints *hints, const tsri_node *node,
                                    const tsri_equation *equation, int label);

/* Whether a rule has no more to it than a block and `repeat`. */
bool tsri_rule_is_blocks(const tsr_placement *rule);

/* The first label of a product that is longer than 1, or its last. */
int tsri_major_label(const tsri_equation *equation, const tsri_compound *product);

#endif
