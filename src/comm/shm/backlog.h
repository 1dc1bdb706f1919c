/* Copies of the slots that came in a peer's overflow mailbox, kept in order for each lane. */
#ifndef TSRI_COMM_SHM_BACKLOG_H
#define TSRI_COMM_SHM_BACKLOG_H

#include "comm/shm/peers.h"

/* Copies a slot, which holds data, to the end of its lane's backlog. */
tsr_status tsri_backlog_add(tsri_peer *peer, const tsri_slot *slot, const char *payload);

/* A mailbox whose next slot is the lane's oldest copy; NULL if it has none. */
tsri_mailbox *tsri_backlog_first(tsri_peer *peer, uint64_t lane);

/* Frees that copy. */
void tsri_backlog_drop_first(tsri_peer *peer, uint64_t lane);

void tsri_backlogs_finish(tsri_peer *peer);

#endif
