#include "comm/inbox.h"

#include <string.h>

#include "base/memory.h"
#include "comm/tags.h"

/* Only the last entry of a rank can be pending. */
typedef struct tsri_inbox_entry {
    struct tsri_inbox_entry *next;
    int rank;
    bool pending;
    void *request;
    char message[TSRI_LANE_MESSAGE_BYTES];
} entry;

static tsr_status post_receive(tsri_inbox *inbox, const tsr_transport *transport, int rank,
                               entry **end)
{
    entry *e = inbox->spare ? inbox->spare : tsri_calloc(1, sizeof *e);
    if (!e)
        return TSR_ERR_NOMEM;
    inbox->spare = e->next;
    *e = (entry){.rank = rank};
    *end = e;
    TSRI_TRY(transport->receive(transport->user, rank, TSRI_LANE_TAG, e->message, sizeof e->message,
                                &e->request));
    e->pending = true;
    return TSR_OK;
}

static tsr_status test_receive(const tsr_transport *transport, entry *e)
{
    bool done = false;
    tsr_status status = transport->test(transport->user, e->request, &done);
    e->pending = status == TSR_OK && !done;
    return status;
}

tsr_status tsri_inbox_take(tsri_inbox *inbox, const tsr_transport *transport, int rank,
                           uint64_t lane, char *message, bool *taken)
{
    *taken = false;
    for (entry **link = &inbox->first;; link = &(*link)->next) {
        if (!*link)
            TSRI_TRY(post_receive(inbox, transport, rank, link));
        entry *e = *link;
        if (e->rank != rank)
            continue;
        if (e->pending)
            TSRI_TRY(test_receive(transport, e));
        if (e->pending)
            return TSR_OK;
        if (memcmp(e->message, &lane, sizeof lane) != 0)
            continue;
        memcpy(message, e->message, sizeof e->message);
        *link = e->next;
        e->next = inbox->spare;
        inbox->spare = e;
        *taken = true;
        return TSR_OK;
    }
}

/* An entry that cannot be cancelled stays pending, and is never freed. */
void tsri_inbox_abandon(tsri_inbox *inbox, const tsr_transport *transport)
{
    for (entry *e = inbox->first; e; e = e->next)
        if (e->pending && transport->cancel)
            e->pending = !transport->cancel(transport->user, e->request);
}

static void free_entries(entry *e)
{
    for (entry *next; e; e = next) {
        next = e->next;
        if (!e->pending)
            free(e);
    }
}

void tsri_inbox_finish(tsri_inbox *inbox)
{
    free_entries(inbox->first);
    free_entries(inbox->spare);
}
