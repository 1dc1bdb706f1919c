/* Peer memory: the ranks of one node, as threads or processes, posting to each other's mailboxes.
 *
 * Every rank owns a segment with its state and its FIFOs to each peer. A FIFO is a ring of slots
 * with one writer and one reader. A very short message lies in its slot. Any other takes a buffer,
 * which holds either data or remote views. Those say where in the sender's own memory the reader
 * may read until it releases the slot.
 *
 * A mailbox is one FIFO each way. Two peers have one for their ordered jobs, one for their
 * transfers, and a few that the lanes of groups take as they need them. The slots that are out in
 * such a FIFO are all of one lane, and those of a lane are all in one FIFO.
 *
 * Lanes that find none free share the overflow mailbox. Its slots hold data and never remote views,
 * so the reader can copy them to a backlog and release them. Thus no lane waits for another.
 *
 * The two ranks share their slot buffers. A reader keeps the buffer that it has just emptied, and
 * gives its least recently used one in exchange. Its next message then goes into cache lines that
 * it already has. Taking them from the other core is up to three times slower. */
#ifndef TSRI_COMM_SHM_PEERS_H
#define TSRI_COMM_SHM_PEERS_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/types.h>

#include "base/status.h"
#include "comm/shm/wait_list.h"

enum {
    TSRI_SLOTS = 16, /* In a FIFO. */
    /* The buffers that a FIFO's writer has. Only that many longer messages can be in flight. */
    TSRI_SLOT_BUFFERS = 4,
    TSRI_NO_SLOT_BUFFER = 2 * TSRI_SLOT_BUFFERS,
    TSRI_INLINE_BYTES = 352, /* The longest message that lies in its slot. */
    TSRI_BEHIND_STREAK = 4,  /* A reader that finds more slots than this in a row is behind. */
    TSRI_LANE_MAILBOXES = 7, /* Between two peers. The last is the overflow mailbox. */
    TSRI_LEAST_SLOT_BYTES = 512,
    TSRI_LINE = 128,        /* Cache lines are fetched in pairs. */
    TSRI_GRANULE = 64 << 10 /* A multiple of any page size. */
};

/* The ids of lanes, besides those of groups. */
enum {
    TSRI_NO_LANE,
    TSRI_TRANSFER_LANE
};

typedef enum tsri_peer_state {
    TSRI_PEER_ALIVE,
    TSRI_PEER_FAILED,
    TSRI_PEER_LEFT
} tsri_peer_state;

typedef struct tsri_segment {
    alignas(TSRI_LINE) atomic_uint asleep; /* A futex. */
    atomic_bool sleeps_early;              /* It does not spin first: see tsri_peer_publish(). */
    atomic_int state;
    atomic_size_t heap_bytes; /* The length of this rank's shared heap, which only grows. */
    atomic_bool maps_devices; /* This rank may have its peers' device memory mapped. */
    alignas(TSRI_LINE) atomic_uint reading; /* Odd while this rank reads a thread's buffers. */
    /* Final once the state is FAILED: the rank on which the failure began, and its message. */
    alignas(TSRI_LINE) int origin;
    char reason[TSRI_MESSAGE_BYTES];
    uint64_t stuck_group; /* See tsri_cause. */
    alignas(TSRI_LINE) tsri_wait_list host_wait;
    tsri_wait_list device_wait;
} tsri_segment;

/* Where a peer finds one tensor in the sender's own buffers. */
typedef struct tsri_remote_view {
    uint64_t address; /* The device gives `address` and `key` their meaning. */
    uint64_t key;
    int64_t stride[TSR_MAX_DIMS];
} tsri_remote_view;

typedef struct tsri_slot {
    /* The slots posted to the FIFO, this one included. */
    alignas(TSRI_LINE) atomic_uint_least64_t sequence;
    uint64_t lane;
    uint32_t tag;
    uint32_t bytes; /* Of data; 0 if there are remote views. */
    uint32_t view_count;
    bool attaching; /* The sender exposes private memory where it can. */
    uint8_t buffer; /* TSRI_NO_SLOT_BUFFER if the message is in `data`. */
    union {
        struct {
            /* The buffer has the others. That of a matrix is in one cache line with `sequence`. */
            tsri_remote_view first_view;
            uint64_t fence; /* From the sender's device: see tsri_device.signal. */
        };
        alignas(16) char data[TSRI_INLINE_BYTES];
    };
} tsri_slot;

typedef struct tsri_fifo {
    alignas(TSRI_LINE) atomic_uint_least64_t released;
    uint64_t fences[TSRI_SLOT_BUFFERS]; /* From the reader's device, for the last slots released. */
    uint8_t swapped[TSRI_SLOTS]; /* The buffer given for each slot's, or TSRI_NO_SLOT_BUFFER. */
    tsri_slot slots[TSRI_SLOTS];
    /* The rest is used only in the ordered mailbox. First, how much of the writer's heap the reader
     * has mapped. The writer exposes nothing beyond. */
    alignas(TSRI_LINE) atomic_size_t heap_mapped;
    atomic_bool heap_unmappable;                     /* The reader's last try to map more failed. */
    alignas(TSRI_LINE) atomic_uint_least64_t digest; /* The writer's: see comm/audit.h. */
} tsri_fifo;

/* This rank's end of a mailbox. */
typedef struct tsri_mailbox {
    tsri_fifo *outbound;
    tsri_fifo *inbound;
    uint64_t posted;    /* Slots that this rank has posted to the peer. */
    uint64_t reclaimed; /* Posted slots that this rank has seen released. */
    uint64_t taken;     /* Slots from the peer that this rank has released. */
    size_t slot_bytes;  /* The length of a slot buffer. */
    char *buffers[2];   /* Those behind the lower rank's FIFO, and behind the higher's. */
    /* The buffers that this rank may fill, least recently used first. */
    uint8_t spares[TSRI_SLOT_BUFFERS];
    uint8_t spare_count;
    uint8_t reserved_buffer; /* The one being filled. */
    uint8_t open_buffer;     /* The one being read. */
    unsigned streak;         /* How many peeks in a row have found a slot. */
    bool is_overflow;
    bool is_copy;  /* It is in a backlog, and has one inbound slot. */
    uint64_t lane; /* The one that last took the outbound FIFO. */
} tsri_mailbox;

typedef struct tsri_peer {
    tsri_segment *segment;
    tsri_mailbox ordered;
    tsri_mailbox *lanes; /* That of transfers, then the groups'; NULL until a lane is opened. */
    struct tsri_backlog *backlogs;
    /* The peer's FIFOs for those. A process's are mapped in full only then. */
    char *lane_fifos;
    size_t lane_fifos_mapped;
    size_t lane_slot_bytes;
    char *heap;        /* The peer's shared heap as mapped here, read-only; NULL for a thread. */
    size_t heap_bytes; /* The length of that mapping. */
    size_t heap_seen;  /* The length of the heap when this rank last tried to map it. */
    int rank;
    pid_t pid;           /* 0 for a thread. */
    uint64_t start_time; /* Tells the process from a later one with its id. */
    bool attachable;     /* Each of the two may read the other's private memory. */
} tsri_peer;

/* A segment begins with its state and ordered FIFOs. The lanes' FIFOs follow, and then any heap.
 * These are the sizes of the first two parts, and multiples of TSRI_GRANULE. */
size_t tsri_segment_bytes(int peer_count, size_t slot_bytes);
size_t tsri_lane_fifos_bytes(int peer_count, size_t slot_bytes);

/* Finds the ordered mailbox between the ranks at two indices of their node. */
void tsri_peer_connect(tsri_peer *peer, tsri_segment *own, int own_index, int peer_index);

/* Maps the lanes' FIFOs of a node and finds their mailboxes. `ends` has TSRI_LANE_MAILBOXES for
 * each peer. It may be repeated after a failure. */
tsr_status tsri_peers_connect_lanes(int count, tsri_peer *peers, int own_rank, tsri_mailbox *ends);

tsri_mailbox *tsri_peer_lane_outbox(tsri_peer *peer, uint64_t lane);
tsr_status tsri_peer_lane_inbox(tsri_peer *peer, uint64_t lane, tsri_mailbox **out);

/* The mailbox in which a lane, or TSRI_NO_LANE, sends next. */
static inline tsri_mailbox *tsri_peer_outbox(tsri_peer *peer, uint64_t lane)
{
    return lane == TSRI_NO_LANE ? &peer->ordered : tsri_peer_lane_outbox(peer, lane);
}

/* Gives the mailbox in which its next slot will come, or for a group's lane has come; else NULL. It
 * must be asked for again after that slot is released. */
static inline tsr_status tsri_peer_inbox(tsri_peer *peer, uint64_t lane, tsri_mailbox **out)
{
    *out = &peer->ordered;
    return lane == TSRI_NO_LANE ? TSR_OK : tsri_peer_lane_inbox(peer, lane, out);
}

static inline char *tsri_mailbox_buffer(const tsri_mailbox *mailbox, unsigned buffer)
{
    return mailbox->buffers[buffer / TSRI_SLOT_BUFFERS] +
           buffer % TSRI_SLOT_BUFFERS * mailbox->slot_bytes;
}

/* Looks for newly released slots. */
void tsri_mailbox_reclaim(tsri_mailbox *mailbox);

/* Looks at the peer's cache line only if this rank has run out of buffers. */
static inline bool tsri_mailbox_has_spare(tsri_mailbox *mailbox)
{
    if (!mailbox->spare_count)
        tsri_mailbox_reclaim(mailbox);
    return mailbox->spare_count > 0;
}

static inline bool tsri_mailbox_has_slot(tsri_mailbox *mailbox)
{
    if (mailbox->posted - mailbox->reclaimed == TSRI_SLOTS)
        tsri_mailbox_reclaim(mailbox);
    return mailbox->posted - mailbox->reclaimed < TSRI_SLOTS;
}

/* The next slot to fill, with room for `bytes`, which are at most `slot_bytes`. It must be posted
 * before another is reserved. NULL if there is no room until the peer releases a slot. */
static inline tsri_slot *tsri_mailbox_reserve(tsri_mailbox *mailbox, size_t bytes, char **payload)
{
    bool is_inline = bytes <= TSRI_INLINE_BYTES;
    if (!tsri_mailbox_has_slot(mailbox) || !(is_inline || tsri_mailbox_has_spare(mailbox)))
        return NULL;
    tsri_slot *slot = &mailbox->outbound->slots[mailbox->posted % TSRI_SLOTS];
    /* The header is written only when the data is ready, since the reader is polling its line. */
    mailbox->reserved_buffer =
        is_inline ? TSRI_NO_SLOT_BUFFER : mailbox->spares[--mailbox->spare_count];
    *payload = is_inline ? slot->data : tsri_mailbox_buffer(mailbox, mailbox->reserved_buffer);
    return slot;
}

static inline size_t tsri_slot_used_bytes(const tsri_slot *slot)
{
    return offsetof(tsri_slot, data) + (slot->buffer == TSRI_NO_SLOT_BUFFER ? slot->bytes : 0);
}

/* The next slot to read; NULL if none has come. */
static inline const tsri_slot *tsri_mailbox_peek(tsri_mailbox *mailbox, char **payload)
{
    tsri_slot *slot = &mailbox->inbound->slots[mailbox->taken % TSRI_SLOTS];
    if (atomic_load(&slot->sequence) != mailbox->taken + 1) {
        mailbox->streak = 0;
        return NULL;
    }
    /* A reader that is behind will find the next slot written, and most likely as long. */
    if (++mailbox->streak > TSRI_BEHIND_STREAK) {
        const char *next = (char *)&mailbox->inbound->slots[(mailbox->taken + 1) % TSRI_SLOTS];
        for (size_t at = 0; at < tsri_slot_used_bytes(slot); at += TSRI_LINE / 2)
            __builtin_prefetch(next + at);
    }
    mailbox->open_buffer = slot->buffer;
    *payload = slot->buffer == TSRI_NO_SLOT_BUFFER ? slot->data
                                                   : tsri_mailbox_buffer(mailbox, slot->buffer);
    return slot;
}

/* Wakes whoever has set this futex. */
void tsri_wake(atomic_uint *asleep);

/* Sleeps until woken or for `ns`, if the futex is still set. */
void tsri_sleep(atomic_uint *asleep, int64_t ns);

/* Stores a count that the peer may be waiting for, and wakes it.
 *
 * A sleeper looks again after setting `asleep`. If the store is sequentially consistent, it then
 * either sees the count or is woken. But such a store stalls until the cache line has come, which
 * takes longer than all the rest of a short message. So it is made only for a peer that sleeps
 * early. Any other misses the count only by falling asleep within that stall, and its sleeps are
 * short enough to make up for that. */
static inline void tsri_peer_publish(const tsri_peer *peer, atomic_uint_least64_t *count,
                                     uint64_t value)
{
    if (atomic_load_explicit(&peer->segment->sleeps_early, memory_order_relaxed))
        atomic_store(count, value);
    else
        atomic_store_explicit(count, value, memory_order_release);
    if (atomic_load(&peer->segment->asleep))
        tsri_wake(&peer->segment->asleep);
}

/* On x86 the compiler's built-in asks only to read, unless it is told of a newer CPU. */
static inline void tsri_prefetch_to_write(const char *address)
{
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*address));
#else
    __builtin_prefetch(address, 1);
#endif
}

static inline void tsri_peer_post(tsri_peer *peer, tsri_mailbox *mailbox, tsri_slot *slot)
{
    slot->buffer = mailbox->reserved_buffer;
    size_t used = tsri_slot_used_bytes(slot);
    slot->lane = mailbox->lane;
    tsri_peer_publish(peer, &slot->sequence, ++mailbox->posted);
    /* Claims the lines of the slot after the next, for a message of the same length. The reader may
     * be polling the next one. */
    const char *later = (char *)&mailbox->outbound->slots[(mailbox->posted + 1) % TSRI_SLOTS];
    for (size_t at = 0; at < used; at += TSRI_LINE / 2)
        tsri_prefetch_to_write(later + at);
}

/* Gives back the slot that is being read. Its payload must not be touched after, nor any address
 * in the peer's heap: if that has grown, it is mapped anew. So any message, a vote's too, lets the
 * peer expose its new buffers. If the mapping fails, the peer goes on copying them. */
void tsri_peer_release(tsri_peer *peer, tsri_mailbox *mailbox);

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

/* Keeps earlier reads and writes before later writes, and earlier reads before later reads. That
 * takes no instruction on x86. ThreadSanitizer has no fences, and sees nothing between processes.
 */
static inline void tsri_peer_fence(void)
{
#ifndef __SANITIZE_THREAD__
    atomic_thread_fence(memory_order_acq_rel);
#endif
}

/* Publishes this rank's end. Returns once no thread is reading its buffers; none starts after. */
void tsri_peers_leave(tsri_segment *own, int count, tsri_peer *peers, int origin,
                      const char *failure);

#endif
