/* The roles that the search tries for each node. */
#ifndef TSRI_GRAPH_ROLES_H
#define TSRI_GRAPH_ROLES_H

#include "graph/hints.h"
#include "graph/model.h"

/* Sets the roles of a signature that has all else. Nodes must be taken in order. */
void tsri_roles_list(const tsri_model *model, tsri_hints *hints, int node,
                     tsri_signature *signature);

#endif
