/* The roles that the search tries for each node. */
#ifndef TSRI_GRAPH_ROLES_H
#define TSRI_GRAPH_ROLES_H

#include "graph/model.h"

typedef struct tsri_dim_class tsri_dim_class;

/* What the rest of the graph tells of each tensor. It lives in the model's arena. */
typedef struct tsri_hints {
    tsri_dim_class *classes; /* TSR_MAX_DIMS for each tensor. */
    unsigned *partials;      /* By tensor: one bit for each reduction whose terms it may hold. */
} tsri_hints;

tsr_status tsri_hints_gather(tsri_model *model, tsri_hints *out);

/* Sets the roles of a signature that has all else. Nodes must be taken in order. */
void tsri_roles_list(const tsri_model *model, tsri_hints *hints, int node,
                     tsri_signature *signature);

#endif
