/* The control messages that lanes get over the transport.
 *
 * A lane cannot have a tag before its ranks have agreed on one. So these messages all have one tag
 * and one length, and begin with the id of their lane. One that is received for another lane waits
 * here. */
#ifndef TSRI_COMM_INBOX_H
#define TSRI_COMM_INBOX_H

#include <tessera/context.h>

enum {
    TSRI_LANE_MESSAGE_BYTES = 320
};

/* All zeros is empty. */
typedef struct tsri_inbox {
    struct tsri_inbox_entry *first; /* In the order of their receives. */
    struct tsri_inbox_entry *spare;
} tsri_inbox;

/* Copies the next message from `rank` for that lane, if it has come. Never waits. */
tsr_status tsri_inbox_take(tsri_inbox *inbox, const tsr_transport *transport, int rank,
                           uint64_t lane, char *message, bool *taken);

/* The context has failed: gives up the receives in flight. */
void tsri_inbox_abandon(tsri_inbox *inbox, const tsr_transport *transport);

void tsri_inbox_finish(tsri_inbox *inbox);

#endif
