/* Spaces of shardings.
 *
 * A *sharding* of an operator gives each mesh axis one role, and every tensor's layout follows from
 * the roles. A label is thus cut in the same way wherever it appears, and shards always line up.
 * A *space* lists the roles that each axis may take. */
#ifndef TSRI_PROPAGATE_SPACE_H
#define TSRI_PROPAGATE_SPACE_H

#include "propagate/operator.h"

typedef struct tsri_role {
    tsr_placement_kind kind;    /* The axis repeats the work, cuts a label or passes terms on. */
    int label;                  /* Shard. */
    const tsr_placement *fused; /* Shard: a layout's own, if the cut is not plain. */
    int input;                  /* Partial: whose terms; 0 if all the inputs have terms. */
    tsr_op op;                  /* Partial. */
} tsri_role;

enum {
    TSRI_MAX_ROLES = 1 + TSRI_LABELS + 2 * TSRI_MAX_TERMS
};

typedef struct tsri_space {
    int role_counts[TSR_MAX_AXES];
    tsri_role roles[TSR_MAX_AXES][TSRI_MAX_ROLES];
    /* By term: given layouts whose split rules and orders of axes are tried too; or NULL. */
    const tsr_layout *models[TSRI_MAX_TERMS];
    /* Also tries the orders that put new cuts inside a model's, so that it need only be sliced. */
    bool nests;
} tsri_space;

/* The number of ways to give out the roles. Orders and split rules add some more shardings. */
double tsri_space_size(const tsri_operator *op, const tsri_space *space);

/* `layouts` are the inputs', then the result's. They are borrowed for the call. */
typedef tsr_status (*tsri_sharding_visit)(void *user, tsr_layout *const *layouts);

/* Visits each valid sharding, and stops at the first failure. */
tsr_status tsri_space_walk(const tsri_operator *op, const tsri_space *space,
                           tsri_sharding_visit visit, void *user);

#endif
