/* A *sharding* of an operator gives each mesh axis one role, and every tensor's layout follows from
 * the roles. A label is thus cut in the same way wherever it appears, and shards always line up. */
#ifndef TSRI_PROPAGATE_SHARDING_H
#define TSRI_PROPAGATE_SHARDING_H

#include "propagate/operator.h"
#include "propagate/pricer.h"

typedef struct tsri_role {
    tsr_placement_kind kind;    /* The axis repeats the work, cuts a label or passes terms on. */
    int label;                  /* Shard: a leader. */
    const tsr_placement *fused; /* Shard: the rule, if the cut is not plain. */
    /* Shard: `fused` has only a block, sections or `repeat`, for the whole label. They are fitted
     * to what earlier axes leave of it, and a block is dropped where a plain cut gives the same. */
    bool adapts;
    /* Shard with `repeat`: the ranks that share a value of the label divide tsri_label_spanned().
     */
    bool spans;
    bool gradient_terms; /* Replicate: the backward pass works on terms of the gradient. */
    int input;           /* Partial: whose terms; 0 if all the inputs have terms. */
    tsr_op op;           /* Partial. */
} tsri_role;

typedef struct tsri_sharding {
    const tsri_role *roles[TSR_MAX_AXES];
    int order[TSR_MAX_AXES];
    tsr_split split;
} tsri_sharding;

/* Whether two Shards, or NULLs, are equal but for their dimensions. */
bool tsri_cut_alike(const tsr_placement *a, const tsr_placement *b);

bool tsri_role_equal(const tsri_role *a, const tsri_role *b);

/* The label r that one axis may cut together with g, as in "bge,b(gr)e->b(gr)e", or -1. That needs
 * fewer values of g than ranks, an input with g alone, and r only ever just after g. */
int tsri_label_spanned(const tsri_operator *op, int g);

/* TSR_ERR_INVALID if no layout cuts the term in this way. */
tsr_status tsri_sharding_layout(const tsri_operator *op, const tsri_sharding *sharding, int term,
                                tsr_layout **out);

/* The layout in which the backward pass takes the result's gradient, or gives an input's. `layout`
 * is the term's own. */
tsr_status tsri_sharding_gradient(const tsri_operator *op, const tsri_sharding *sharding, int term,
                                  const tsr_layout *layout, tsr_layout **out);

/* An average of the parts' averages is the whole's only if the parts are equal. */
bool tsri_sharding_weighs_evenly(const tsri_operator *op, tsr_layout *const *layouts);

/* The operations on the rank with the largest parts. `layouts` are by term. `sharding` is needed
 * only if there are brackets. With neither, it counts the whole operator. */
double tsri_sharding_flops(const tsri_operator *op, const tsri_sharding *sharding,
                           const tsri_interned *const *layouts);

#endif
