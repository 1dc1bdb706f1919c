/* Peer memory: the ranks of one node, as threads or processes, posting to each other's mailboxes.
 *
 * Every rank owns a segment with its state and one channel to each peer. A channel is a ring of
 * slots with one writer and one reader. A slot carries bytes, or *loans*: where in the sender's
 * own buffers the reader may read, until it releases the slot.
 *
 * A slot's payload lies in a *tray*. The two ranks share their trays: a reader keeps the tray that
 * it has just emptied and gives its longest unused one in exchange. Its next message then goes into
 * cache lines that it already has. Taking them from the other core instead is up to three times
 * slower. */
#ifndef TSRI_COMM_SHM_PEERS_H
#define TSRI_COMM_SHM_PEERS_H

#include <stdalign.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "base/status.h"

enum {
    TSRI_SLOTS = 4, /* A channel has as many trays. */
    TSRI_NO_TRAY = 2 * TSRI_SLOTS,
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
    alignas(TSRI_LINE)
        atomic_uint_least64_t sequence; /* Slots posted on the channel, with this one. */
    uint32_t tag;
    uint32_t bytes;      /* Of data, unless there are loans. */
    uint32_t loan_count; /* The payload is then an array of tsri_loan. */
    bool attaching;      /* The sender lends private memory where it can. */
    uint8_t tray;
    uint64_t fence; /* From the sender's device: see tsri_device.signal. */
} tsri_slot;

/* A cache line that says itself when it is full, so that its reader need not first wait for a flag
 * on another line. */
typedef struct tsri_packet {
    alignas(64) char data[TSRI_PACKET_BYTES];
    atomic_uint_least64_t sequence; /* That of its slot. */
} tsri_packet;

typedef struct tsri_channel {
    alignas(TSRI_LINE) atomic_uint_least64_t released;
    uint64_t fences[TSRI_SLOTS]; /* For each released slot: from the reader's device, */
    uint8_t traded[TSRI_SLOTS];  /* and the tray given for its own, or TSRI_NO_TRAY. */
    tsri_slot slots[TSRI_SLOTS];
    alignas(TSRI_LINE) tsri_packet packets[TSRI_SLOTS][TSRI_SLOT_PACKETS];
    /* The reader's own: a slot put together from its packets. */
    tsri_slot collected;
    char collected_payload[TSRI_SLOT_PACKETS * TSRI_PACKET_BYTES];
} tsri_channel;

typedef struct tsri_peer {
    tsri_segment *segment;
    tsri_channel *outbound;
    tsri_channel *inbound;
    uint64_t posted;            /* Slots that this rank has posted to the peer, */
    uint64_t reclaimed;         /* and how many of them it has seen released. */
    uint64_t taken;             /* Slots from the peer that this rank has released. */
    size_t slot_bytes;          /* Of payload. */
    char *trays[2];             /* Those of the lower rank's channel, and of the higher's. */
    uint8_t spares[TSRI_SLOTS]; /* The trays that this rank may fill, the last used last. */
    uint8_t spare_count;
    uint8_t open_tray; /* The one being read; TSRI_NO_TRAY for a slot that came as packets. */
    const char *heap;  /* The peer's shared heap as mapped here; NULL for a thread. */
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

static inline char *tsri_peer_tray(const tsri_peer *peer, unsigned tray)
{
    return peer->trays[tray / TSRI_SLOTS] + tray % TSRI_SLOTS * peer->slot_bytes;
}

/* Looks for newly released slots. */
void tsri_peer_reclaim(tsri_peer *peer);

/* Looks at the peer's cache line only if this rank has run out of trays. */
static inline bool tsri_peer_has_spare(tsri_peer *peer)
{
    if (!peer->spare_count)
        tsri_peer_reclaim(peer);
    return peer->spare_count > 0;
}

/* The next slot to fill, which must be posted before another is reserved; NULL if all are out. */
static inline tsri_slot *tsri_peer_reserve(tsri_peer *peer, char **payload)
{
    if (!tsri_peer_has_spare(peer))
        return NULL;
    tsri_slot *slot = &peer->outbound->slots[peer->posted % TSRI_SLOTS];
    uint8_t tray = peer->spares[--peer->spare_count];
    slot->tray = tray;
    *payload = tsri_peer_tray(peer, tray);
    return slot;
}

/* The next slot to read; NULL if none has come. */
static inline const tsri_slot *tsri_peer_peek(tsri_peer *peer, char **payload)
{
    const tsri_slot *slot = &peer->inbound->slots[peer->taken % TSRI_SLOTS];
    if (atomic_load(&slot->sequence) != peer->taken + 1)
        return NULL;
    peer->open_tray = slot->tray;
    *payload = tsri_peer_tray(peer, slot->tray);
    return slot;
}

/* Sends a packed slot's contents ahead of it, as packets. The slot must still be posted. */
void tsri_peer_spread_packets(const tsri_peer *peer, const tsri_slot *slot);

/* tsri_peer_peek(), except that it takes the slot from its packets if they come first. */
const tsri_slot *tsri_peer_collect_packets(tsri_peer *peer, char **payload);

void tsri_segment_wake(tsri_segment *segment);

/* These stores and a sleeper's are sequentially consistent, so either it sees the slot when it
 * looks again after setting `asleep`, or it is woken. */
static inline void tsri_peer_post(tsri_peer *peer, tsri_slot *slot)
{
    atomic_store(&slot->sequence, ++peer->posted);
    if (atomic_load(&peer->segment->asleep))
        tsri_segment_wake(peer->segment);
}

/* Gives back the slot that is being read. Its payload must not be touched after. */
void tsri_peer_release(tsri_peer *peer);

/* Sleeps until woken or for `ns`, if `asleep` is still set. */
void tsri_segment_sleep(tsri_segment *own, int64_t ns);

/* Whether the peer has failed or left, or, at the cost of a system call, died. */
bool tsri_peer_is_gone(const tsri_peer *peer, bool ask_system);

/* TSR_ERR_PEER, with the reason, if the peer has failed, left or died. */
tsr_status tsri_peer_check(const tsri_peer *peer);

/* The same for a failure alone, at the cost of one load. */
static inline tsr_status tsri_peer_check_failure(const tsri_peer *peer)
{
    if (atomic_load(&peer->segment->state) != TSRI_PEER_FAILED)
        return TSR_OK;
    return tsri_fail(TSR_ERR_PEER, "rank %d failed: %.*s", peer->segment->origin,
                     TSRI_MESSAGE_BYTES - 1, peer->segment->reason);
}

/* Publishes this rank's end. Returns once no thread is reading its buffers; none starts after. */
void tsri_peers_leave(tsri_segment *own, int count, tsri_peer *peers, int origin,
                      const char *failure);

#endif
