#include "comm/shm/backlog.h"

#include <string.h>

#include "base/memory.h"

typedef struct copy {
    struct copy *next;
    uint32_t tag;
    uint32_t bytes;
    bool attaching;
    alignas(max_align_t) char payload[]; /* A reader finds the parts by their alignment. */
} copy;

/* It exists only while it has a copy. */
typedef struct tsri_backlog {
    struct tsri_backlog *next;
    copy *first;
    copy *last;
    tsri_mailbox mailbox;
    char fifo_room[sizeof(tsri_fifo) + TSRI_LINE]; /* The allocator does not align that far. */
} backlog;

static backlog **find(tsri_peer *peer, uint64_t lane)
{
    backlog **link = &peer->backlogs;
    while (*link && (*link)->mailbox.lane != lane)
        link = &(*link)->next;
    return link;
}

static backlog *new_backlog(const tsri_peer *peer, uint64_t lane)
{
    backlog *b = tsri_calloc(1, sizeof *b);
    if (!b)
        return NULL;
    tsri_fifo *fifo = (tsri_fifo *)(b->fifo_room + -(uintptr_t)b->fifo_room % TSRI_LINE);
    atomic_init(&fifo->slots[0].sequence, 1);
    b->mailbox = (tsri_mailbox){
        .inbound = fifo, .slot_bytes = peer->lane_slot_bytes, .is_copy = true, .lane = lane};
    return b;
}

tsr_status tsri_backlog_add(tsri_peer *peer, const tsri_slot *slot, const char *payload)
{
    backlog **link = find(peer, slot->lane);
    copy *c = tsri_calloc(1, sizeof *c + slot->bytes);
    if (c && !*link)
        *link = new_backlog(peer, slot->lane);
    backlog *b = *link;
    if (!c || !b) {
        free(c);
        return TSR_ERR_NOMEM;
    }
    c->tag = slot->tag;
    c->bytes = slot->bytes;
    c->attaching = slot->attaching;
    memcpy(c->payload, payload, c->bytes);
    *(b->first ? &b->last->next : &b->first) = c;
    b->last = c;
    return TSR_OK;
}

tsri_mailbox *tsri_backlog_first(tsri_peer *peer, uint64_t lane)
{
    backlog *b = *find(peer, lane);
    if (!b)
        return NULL;
    tsri_slot *slot = b->mailbox.inbound->slots;
    slot->tag = b->first->tag;
    slot->bytes = b->first->bytes;
    slot->attaching = b->first->attaching;
    b->mailbox.buffers[0] = b->first->payload;
    return &b->mailbox;
}

static void drop_first(backlog **link)
{
    backlog *b = *link;
    copy *c = b->first;
    b->first = c->next;
    free(c);
    if (b->first)
        return;
    *link = b->next;
    free(b);
}

void tsri_backlog_drop_first(tsri_peer *peer, uint64_t lane)
{
    backlog **link = find(peer, lane);
    if (*link)
        drop_first(link);
}

void tsri_backlogs_finish(tsri_peer *peer)
{
    while (peer->backlogs)
        drop_first(&peer->backlogs);
}
