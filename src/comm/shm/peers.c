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
#include "comm/shm/process.h"

static size_t fifo_bytes(size_t slot_bytes)
{
    return tsri_round_up(sizeof(tsri_fifo) + TSRI_SLOTS * slot_bytes, TSRI_LINE);
}

size_t tsri_segment_bytes(int peer_count, size_t slot_bytes)
{
    return tsri_round_up(sizeof(tsri_segment) + (size_t)peer_count * fifo_bytes(slot_bytes),
                         TSRI_GRANULE);
}

void tsri_peer_connect(tsri_peer *peer, tsri_segment *own, int own_index, int peer_index)
{
    size_t bytes = fifo_bytes(peer->slot_bytes);
    peer->outbound = (tsri_fifo *)((char *)(own + 1) + (size_t)peer_index * bytes);
    peer->inbound = (tsri_fifo *)((char *)(peer->segment + 1) + (size_t)own_index * bytes);
    int side = own_index > peer_index;
    peer->buffers[side] = (char *)(peer->outbound + 1);
    peer->buffers[!side] = (char *)(peer->inbound + 1);
    for (int i = 0; i < TSRI_SLOTS; i++)
        peer->spares[i] = (uint8_t)(side * TSRI_SLOTS + i);
    peer->spare_count = TSRI_SLOTS;
}

void tsri_peer_reclaim(tsri_peer *peer)
{
    const tsri_fifo *fifo = peer->outbound;
    for (uint64_t released = atomic_load(&fifo->released); peer->reclaimed < released;) {
        unsigned index = peer->reclaimed++ % TSRI_SLOTS;
        uint8_t swapped = fifo->swapped[index];
        memmove(peer->spares + 1, peer->spares, TSRI_SLOTS - 1);
        peer->spares[0] = swapped == TSRI_NO_SLOT_BUFFER ? fifo->slots[index].buffer : swapped;
        peer->spare_count++;
    }
}

/* Keeps the open buffer, if there is a spare to give for it. */
static uint8_t swap_buffer(tsri_peer *peer)
{
    if (!tsri_peer_has_spare(peer))
        return TSRI_NO_SLOT_BUFFER;
    uint8_t coldest = peer->spares[0];
    memmove(peer->spares, peer->spares + 1, TSRI_SLOTS - 1);
    peer->spares[peer->spare_count - 1] = peer->open_buffer;
    return coldest;
}

__attribute__((cold, noinline)) static void follow_heap(tsri_peer *peer)
{
    peer->heap_seen = atomic_load(&peer->segment->heap_bytes);
    char *heap = mremap(peer->heap, peer->heap_bytes, peer->heap_seen, MREMAP_MAYMOVE);
    atomic_store(&peer->inbound->heap_unmappable, heap == MAP_FAILED);
    if (heap == MAP_FAILED)
        return;
    peer->heap = heap;
    peer->heap_bytes = peer->heap_seen;
    atomic_store(&peer->inbound->heap_mapped, peer->heap_bytes);
}

void tsri_peer_release(tsri_peer *peer)
{
    peer->inbound->swapped[peer->taken % TSRI_SLOTS] = swap_buffer(peer);
    if (atomic_load(&peer->segment->heap_bytes) != peer->heap_seen)
        follow_heap(peer);
    atomic_store(&peer->inbound->released, ++peer->taken);
    if (atomic_load(&peer->segment->asleep))
        tsri_segment_wake(peer->segment);
}

void tsri_segment_wake(tsri_segment *segment)
{
    if (atomic_exchange(&segment->asleep, 0))
        (void)syscall(SYS_futex, &segment->asleep, FUTEX_WAKE, 1, NULL, NULL, 0);
}

void tsri_segment_sleep(tsri_segment *own, int64_t ns)
{
    struct timespec limit = {ns / 1000000000, ns % 1000000000};
    (void)syscall(SYS_futex, &own->asleep, FUTEX_WAIT, 1, &limit, NULL, 0);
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
    for (tsri_peer *peer = peers; peer < peers + count; peer++) {
        if (!peer->segment || peer->segment == own)
            continue;
        tsri_segment_wake(peer->segment);
        /* A reader checks the state after it counts itself in, and reads a bounded amount. */
        unsigned seen = atomic_load(&peer->segment->reading);
        while (failure && !peer->pid && seen % 2 && atomic_load(&peer->segment->reading) == seen)
            sched_yield();
    }
}
