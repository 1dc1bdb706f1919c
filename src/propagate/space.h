/* Spaces of shardings. A *space* lists the roles that each axis may take. */
#ifndef TSRI_PROPAGATE_SPACE_H
#define TSRI_PROPAGATE_SPACE_H

#include "propagate/sharding.h"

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
