/* Compares the calls that ranks make without a vote, and holds none of them up.
 *
 * The members of a group stand in a ring. Each keeps a running digest of the calls that it shares
 * with each neighbour, and shows it to that neighbour. Once two digests differ, all later ones do,
 * so a comparison may come late or be skipped. A difference fails the context. */
#ifndef TSRI_COMM_AUDIT_H
#define TSRI_COMM_AUDIT_H

#include "comm/group.h"

typedef struct tsri_neighbour tsri_neighbour;

/* Local. Allocates what noting the group's calls needs, if that has not been done. */
tsr_status tsri_audit_prepare(tsr_context *context, const tsri_group *group);

/* Every member of a prepared group notes each call. It waits only if this rank is a thousand calls
 * ahead of a neighbour on another node. */
tsr_status tsri_audit_note(tsr_context *context, const tsri_group *group, uint64_t call);

/* This rank's term of a sum over `members`, modulo 2^32. The sum is 0 if neighbours in their ring
 * have noted the same calls. */
uint32_t tsri_audit_balance(const tsr_context *context, int size, const int *members);

/* Compares what the neighbours have shown so far. */
tsr_status tsri_audit_poll(tsr_context *context);

/* Unless the context has failed, waits a few seconds for the digests that are still to come. */
void tsri_audit_finish(tsr_context *context);

#endif
