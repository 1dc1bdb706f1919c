/* Propagation rules: the shardings that an operator's given layouts lead to. */
#ifndef TSRI_PROPAGATE_RULES_H
#define TSRI_PROPAGATE_RULES_H

#include "propagate/space.h"

/* Without `relaxed`, a rule's space may have no valid sharding. With it, there always is one. */
typedef void (*tsri_rule)(const tsri_operator *op, bool relaxed, tsri_space *out);

/* An axis keeps the role that the inputs give it, and is left open where they conflict. */
void tsri_rule_forward(const tsri_operator *op, bool relaxed, tsri_space *out);

/* An axis takes the roles that give the wanted placement. */
void tsri_rule_backward(const tsri_operator *op, bool relaxed, tsri_space *out);

/* Every axis is open. */
void tsri_space_of_all(const tsri_operator *op, tsri_space *out);

#endif
