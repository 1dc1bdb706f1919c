#include "comm/shm/peers.h"

#include <linux/futex.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/integer.h"
#include "comm/shm/backlog.h"
#include "comm/shm/process.h"

static size_t fifo_bytes(size_t slot_bytes)
{
    return tsri_round_up(sizeof(tsri_fifo) + TSRI_SLOT_BUFFERS * slot_bytes, TSRI_LINE);
}

size_t tsri_segment_bytes(int peer_count, size_t slot_bytes)
{
    return tsri_round_up(sizeof(tsri_segment) + (size_t)peer_count * fifo_bytes(slot_bytes),
                         TSRI_GRANULE);
}

size_t tsri_lane_fifos_bytes(int peer_count, size_t slot_bytes)
{
    return tsri_round_up((size_t)peer_count * TSRI_LANE_MAILBOXES * fifo_bytes(slot_bytes),
                         TSRI_GRANULE);
}

/* `side` is 1 on the higher of the two ranks. */
static tsri_mailbox new_mailbox(char *outbound, char *inbound, size_t slot_bytes, int side)
{
    tsri_mailbox mailbox = {.outbound = (tsri_fifo *)outbound,
                            .inbound = (tsri_fifo *)inbound,
                            .slot_bytes = slot_bytes,
                            .spare_count = TSRI_SLOT_BUFFERS};
    mailbox.buffers[side] = outbound + sizeof(tsri_fifo);
    mailbox.buffers[!side] = inbound + sizeof(tsri_fifo);
    for (int i = 0; i < TSRI_SLOT_BUFFERS; i++)
        mailbox.spares[i] = (uint8_t)(side * TSRI_SLOT_BUFFERS + i);
    return mailbox;
}

void tsri_peer_connect(tsri_peer *peer, tsri_segment *own, int own_index, int peer_index)
{
    size_t bytes = fifo_bytes(peer->ordered.slot_bytes);
    peer->ordered = new_mailbox((char *)(own + 1) + (size_t)peer_index * bytes,
                                (char *)(peer->segment + 1) + (size_t)own_index * bytes,
                                peer->ordered.slot_bytes, own_index > peer_index);
}

static tsr_status map_lane_fifos(tsri_peer *peer, int peer_count)
{
    size_t bytes = tsri_lane_fifos_bytes(peer_count, peer->lane_slot_bytes);
    if (peer->lane_fifos_mapped == bytes)
        return TSR_OK;
    char *fifos = mremap(peer->lane_fifos, peer->lane_fifos_mapped, bytes, MREMAP_MAYMOVE);
    if (fifos == MAP_FAILED)
        return tsri_fail(TSR_ERR_NOMEM, "cannot map %zu bytes of rank %d's mailboxes", bytes,
                         peer->rank);
    peer->lane_fifos = fifos;
    peer->lane_fifos_mapped = bytes;
    return TSR_OK;
}

static tsri_mailbox *overflow_of(const tsri_peer *peer)
{
    return &peer->lanes[TSRI_LANE_MAILBOXES - 1];
}

tsr_status tsri_peers_connect_lanes(int count, tsri_peer *peers, int own_rank, tsri_mailbox *ends)
{
    size_t own = 0;
    for (size_t i = 0; i < (size_t)count; i++) {
        TSRI_TRY(map_lane_fifos(&peers[i], count));
        own = peers[i].rank == own_rank ? i : own;
    }
    size_t slot_bytes = peers->lane_slot_bytes;
    size_t bytes = fifo_bytes(slot_bytes);
    for (size_t i = 0; i < (size_t)count; i++) {
        peers[i].lanes = ends + i * TSRI_LANE_MAILBOXES;
        for (size_t lane = 0; lane < TSRI_LANE_MAILBOXES; lane++)
            peers[i].lanes[lane] =
                new_mailbox(peers[own].lane_fifos + (i * TSRI_LANE_MAILBOXES + lane) * bytes,
                            peers[i].lane_fifos + (own * TSRI_LANE_MAILBOXES + lane) * bytes,
                            slot_bytes, own > i);
        overflow_of(&peers[i])->is_overflow = true;
    }
    return TSR_OK;
}

static bool has_slot_out(tsri_mailbox *mailbox, uint64_t lane)
{
    if (mailbox->reclaimed < mailbox->posted)
        tsri_mailbox_reclaim(mailbox);
    for (uint64_t i = mailbox->reclaimed; i < mailbox->posted; i++)
        if (mailbox->outbound->slots[i % TSRI_SLOTS].lane == lane)
            return true;
    return false;
}

/* A lane leaves the overflow mailbox only once its slots there are in the reader's backlog, which
 * is read first. So they stay in order. */
static tsri_mailbox *choose_outbox(tsri_peer *peer, uint64_t lane)
{
    tsri_mailbox *overflow = overflow_of(peer);
    for (tsri_mailbox *mailbox = peer->lanes + 1; mailbox < overflow; mailbox++)
        if (mailbox->lane == lane)
            return mailbox;
    if (has_slot_out(overflow, lane))
        return overflow;
    for (tsri_mailbox *mailbox = peer->lanes + 1; mailbox < overflow; mailbox++) {
        tsri_mailbox_reclaim(mailbox);
        if (mailbox->reclaimed == mailbox->posted)
            return mailbox;
    }
    return overflow;
}

tsri_mailbox *tsri_peer_lane_outbox(tsri_peer *peer, uint64_t lane)
{
    if (lane == TSRI_TRANSFER_LANE)
        return peer->lanes;
    tsri_mailbox *mailbox = choose_outbox(peer, lane);
    mailbox->lane = lane;
    return mailbox;
}

static tsri_mailbox *find_inbox(tsri_peer *peer, uint64_t lane)
{
    tsri_mailbox *copy = tsri_backlog_first(peer, lane);
    for (tsri_mailbox *mailbox = peer->lanes + 1; !copy && mailbox < overflow_of(peer); mailbox++) {
        char *payload;
        const tsri_slot *slot = tsri_mailbox_peek(mailbox, &payload);
        if (slot && slot->lane == lane)
            return mailbox;
    }
    return copy;
}

/* The overflow mailbox is emptied only for a lane that has nothing else to read, which keeps the
 * backlogs short. */
tsr_status tsri_peer_lane_inbox(tsri_peer *peer, uint64_t lane, tsri_mailbox **out)
{
    *out = lane == TSRI_TRANSFER_LANE ? peer->lanes : find_inbox(peer, lane);
    for (int i = 0; !*out && i < TSRI_SLOTS; i++) {
        char *payload;
        const tsri_slot *slot = tsri_mailbox_peek(overflow_of(peer), &payload);
        if (!slot)
            break;
        TSRI_TRY(tsri_backlog_add(peer, slot, payload));
        tsri_peer_release(peer, overflow_of(peer));
        *out = tsri_backlog_first(peer, lane);
    }
    return TSR_OK;
}

void tsri_mailbox_reclaim(tsri_mailbox *mailbox)
{
    const tsri_fifo *fifo = mailbox->outbound;
    for (uint64_t released = atomic_load(&fifo->released); mailbox->reclaimed < released;) {
        unsigned index = mailbox->reclaimed++ % TSRI_SLOTS;
        uint8_t swapped = fifo->swapped[index];
        if (fifo->slots[index].buffer == TSRI_NO_SLOT_BUFFER)
            continue;
        memmove(mailbox->spares + 1, mailbox->spares, TSRI_SLOT_BUFFERS - 1);
        mailbox->spares[0] = swapped == TSRI_NO_SLOT_BUFFER ? fifo->slots[index].buffer : swapped;
        mailbox->spare_count++;
    }
}

/* Keeps the open buffer, if there is a spare to give for it. */
static uint8_t swap_buffer(tsri_mailbox *mailbox)
{
    if (mailbox->open_buffer == TSRI_NO_SLOT_BUFFER || !tsri_mailbox_has_spare(mailbox))
        return TSRI_NO_SLOT_BUFFER;
    uint8_t coldest = mailbox->spares[0];
    memmove(mailbox->spares, mailbox->spares + 1, TSRI_SLOT_BUFFERS - 1);
    mailbox->spares[mailbox->spare_count - 1] = mailbox->open_buffer;
    return coldest;
}

__attribute__((cold, noinline)) static void follow_heap(tsri_peer *peer)
{
    peer->heap_seen = atomic_load(&peer->segment->heap_bytes);
    char *heap = mremap(peer->heap, peer->heap_bytes, peer->heap_seen, MREMAP_MAYMOVE);
    atomic_store(&peer->ordered.inbound->heap_unmappable, heap == MAP_FAILED);
    if (heap == MAP_FAILED)
        return;
    peer->heap = heap;
    peer->heap_bytes = peer->heap_seen;
    atomic_store(&peer->ordered.inbound->heap_mapped, peer->heap_bytes);
}

void tsri_peer_release(tsri_peer *peer, tsri_mailbox *mailbox)
{
    if (mailbox->is_copy) {
        tsri_backlog_drop_first(peer, mailbox->lane);
        return;
    }
    mailbox->inbound->swapped[mailbox->taken % TSRI_SLOTS] = swap_buffer(mailbox);
    if (atomic_load(&peer->segment->heap_bytes) != peer->heap_seen)
        follow_heap(peer);
    tsri_peer_publish(peer, &mailbox->inbound->released, ++mailbox->taken);
}

void tsri_wake(atomic_uint *asleep)
{
    if (atomic_exchange(asleep, 0))
        (void)syscall(SYS_futex, asleep, FUTEX_WAKE, 1, NULL, NULL, 0);
}

void tsri_sleep(atomic_uint *asleep, int64_t ns)
{
    struct timespec limit = {ns / 1000000000, ns % 1000000000};
    (void)syscall(SYS_futex, asleep, FUTEX_WAIT, 1, &limit, NULL, 0);
}

bool tsri_peer_is_gone(const tsri_peer *peer, bool ask_system)
{
    return atomic_load(&peer->segment->state) != TSRI_PEER_ALIVE ||
           (ask_system && peer->pid && tsri_process_has_ended(peer->pid, peer->start_time));
}

tsr_status tsri_peer_check(const tsri_peer *peer)
{
    if (!tsri_peer_is_gone(peer, true))
        return TSR_OK;
    int state = atomic_load(&peer->segment->state);
    if (state == TSRI_PEER_FAILED)
        return tsri_peer_check_failure(peer);
    if (state == TSRI_PEER_LEFT)
        return tsri_fail(TSR_ERR_PEER, "rank %d has destroyed its context", peer->rank);
    return tsri_fail(TSR_ERR_PEER, "rank %d (process %d) has died", peer->rank, (int)peer->pid);
}

void tsri_peers_leave(tsri_segment *own, int count, tsri_peer *peers, int origin,
                      const char *failure)
{
    if (!own || atomic_load(&own->state) != TSRI_PEER_ALIVE)
        return;
    own->origin = origin;
    if (failure)
        (void)snprintf(own->reason, sizeof own->reason, "%s", failure);
    atomic_store(&own->state, failure ? TSRI_PEER_FAILED : TSRI_PEER_LEFT);
    tsri_peer_fence(); /* A process that reads what the caller writes next sees this state too. */
    for (tsri_peer *peer = peers; peer < peers + count; peer++) {
        if (!peer->segment || peer->segment == own)
            continue;
        tsri_wake(&peer->segment->asleep);
        /* A reader checks the state after it counts itself in, and reads a bounded amount. */
        unsigned seen = atomic_load(&peer->segment->reading);
        while (failure && !peer->pid && seen % 2 && atomic_load(&peer->segment->reading) == seen)
            sched_yield();
    }
}
