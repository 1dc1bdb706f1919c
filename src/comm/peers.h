/* Peer memory: the ranks of one node, as threads or processes, posting to each other's mailboxes.
 *
 * Every rank owns a segment with its state and one channel to each peer. A channel is a ring of
 * slots with one writer and one reader. A slot carries bytes, or *loans*: where in the sender's
 * own buffers the reader may read, until it releases the slot. */
#ifndef TSRI_COMM_PEERS_H
#define TSRI_COMM_PEERS_H

#include <stdalign.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "base/status.h"

enum {
    TSRI_SLOTS = 4,
    TSRI_LINE = 128, /* Cache lines are fetched in pairs. */
    TSRI_PACKET_BYTES = 56,
    TSRI_PACKET_SLOT_BYTES = 2048, /* The most data in a slot that is sent as packets. */
    TSRI_SLOT_PACKETS = 1 + TSRI_PACKET_SLOT_BYTES / TSRI_PACKET_BYTES
};

typedef enum tsri_peer_state {
    TSRI_PEER_ALIVE,
    TSRI_PEER_FAILED,
    TSRI_PEER_LEFT
} tsri_peer_state;

typedef struct tsri_segment {
    alignas(TSRI_LINE) atomic_uint asleep; /* A futex. */
    atomic_int state;
    atomic_bool maps_devices; /* This rank may have its peers' device memory mapped. */
    alignas(TSRI_LINE) atomic_uint borrowing; /* Odd while this rank reads a thread's buffers. */
    /* Final once the state is FAILED: the rank on which the failure began, and its message. */
    alignas(TSRI_LINE) int origin;
    char reason[TSRI_MESSAGE_BYTES];
} tsri_segment;

typedef struct tsri_slot {
    alignas(64) atomic_uint_least64_t sequence; /* Slots posted on the channel, with this one. */
    uint32_t tag;
    uint32_t bytes;      /* Of data, unless there are loans. */
    uint32_t loan_count; /* The payload is then an array of tsri_loan. */
    bool attaching;      /* The sender lends private memory where it can. */
    uint64_t fence;      /* From the sender's device: see tsri_device.signal. */
    alignas(64) char payload[];
} tsri_slot;

/* A cache line that says itself when it is full, so that its reader need not first wait for a flag
 * on another line. */
typedef struct tsri_packet {
    alignas(64) char data[TSRI_PACKET_BYTES];
    atomic_uint_least64_t sequence; /* That of its slot. */
} tsri_packet;

typedef struct tsri_channel {
    alignas(TSRI_LINE) atomic_uint_least64_t released;
    uint64_t fences[TSRI_SLOTS]; /* From the reader's device, for each released slot. */
    alignas(TSRI_LINE) tsri_packet packets[TSRI_SLOTS][TSRI_SLOT_PACKETS];
    /* The reader's own: a slot put together from its packets. */
    alignas(TSRI_LINE) char collected[sizeof(tsri_slot) + TSRI_SLOT_PACKETS * TSRI_PACKET_BYTES];
} tsri_channel;

typedef struct tsri_peer {
    tsri_segment *segment;
    tsri_channel *outbound;
    tsri_channel *inbound;
    uint64_t posted;    /* Slots that this rank has posted to the peer, */
    uint64_t reclaimed; /* and how many of them it has seen released. */
    uint64_t taken;     /* Slots from the peer that this rank has released. */
    size_t slot_bytes;  /* Of payload. */
    const char *heap;   /* The peer's shared heap as mapped here; NULL for a thread. */
    size_t heap_bytes;
    int rank;
    pid_t pid;       /* 0 for a thread. */
    int exit_fd;     /* Readable once the process has ended; -1 if there is none. */
    bool attachable; /* Each of the two may read the other's private memory. */
} tsri_peer;

/* The size of a segment, up to its heap; a multiple of any page size. */
size_t tsri_segment_bytes(int peer_count, size_t slot_bytes);

/* Finds the two channels between the ranks at two indices of their node. */
void tsri_peer_connect(tsri_peer *peer, tsri_segment *own, int own_index, int peer_index);

static inline tsri_slot *tsri_channel_slot(tsri_channel *channel, size_t slot_bytes, uint64_t n)
{
    return (tsri_slot *)((char *)(channel + 1) + n % TSRI_SLOTS * (sizeof(tsri_slot) + slot_bytes));
}

/* Looks for newly released slots. Returns how many are still out. */
static inline int tsri_peer_reclaim(tsri_peer *peer)
{
    peer->reclaimed = atomic_load(&peer->outbound->released);
    return (int)(peer->posted - peer->reclaimed);
}

/* The next slot to fill; NULL if all are out. */
static inline tsri_slot *tsri_peer_reserve(tsri_peer *peer)
{
    if (peer->posted - peer->reclaimed == TSRI_SLOTS && tsri_peer_reclaim(peer) == TSRI_SLOTS)
        return NULL;
    return tsri_channel_slot(peer->outbound, peer->slot_bytes, peer->posted);
}

/* The next slot to read; NULL if none has come. */
static inline const tsri_slot *tsri_peer_peek(const tsri_peer *peer)
{
    tsri_slot *slot = tsri_channel_slot(peer->inbound, peer->slot_bytes, peer->taken);
    return atomic_load(&slot->sequence) == peer->taken + 1 ? slot : NULL;
}

/* After a short message, takes the next slot's cache lines back from their last reader while this
 * rank waits, so that the next message of that length need not. */
void tsri_peer_warm_next(const tsri_peer *peer, size_t bytes);

/* Sends a packed slot's contents ahead of it, as packets. The slot must still be posted. */
void tsri_peer_spread_packets(const tsri_peer *peer, const tsri_slot *slot);

/* tsri_peer_peek(), except that it takes the slot from its packets if they come first. */
const tsri_slot *tsri_peer_collect_packets(const tsri_peer *peer);

void tsri_segment_wake(tsri_segment *segment);

/* These stores and a sleeper's are sequentially consistent, so either it sees the slot when it
 * looks again after setting `asleep`, or it is woken. */
static inline void tsri_peer_post(tsri_peer *peer, tsri_slot *slot)
{
    atomic_store(&slot->sequence, ++peer->posted);
    if (atomic_load(&peer->segment->asleep))
        tsri_segment_wake(peer->segment);
}

static inline void tsri_peer_release(tsri_peer *peer)
{
    atomic_store(&peer->inbound->released, ++peer->taken);
    if (atomic_load(&peer->segment->asleep))
        tsri_segment_wake(peer->segment);
}

/* Sleeps until woken or for `ns`, if `asleep` is still set. */
void tsri_segment_sleep(tsri_segment *own, int64_t ns);

/* Whether the peer has failed or left, or, at the cost of a system call, died. */
bool tsri_peer_is_gone(const tsri_peer *peer, bool ask_system);

/* TSR_ERR_PEER, with the reason, if the peer has failed, left or died. */
tsr_status tsri_peer_check(const tsri_peer *peer);

/* The same for a failure alone, at the cost of one load. */
static inline tsr_status tsri_peer_check_failure(const tsri_peer *peer)
{
    return atomic_load(&peer->segment->state) == TSRI_PEER_FAILED ? tsri_peer_check(peer) : TSR_OK;
}

/* Publishes this rank's end. Returns once no thread is reading its buffers; none starts after. */
void tsri_peers_leave(tsri_segment *own, int count, tsri_peer *peers, int origin,
                      const char *failure);

#endif
