/* A schedule: all that one rank does in a run, as data.
 *
 * A schedule is a list of stages, and a stage a list of phases. In a phase the rank streams parts
 * along channels: one to each rank that needs something, and one from each source. The two ends of
 * a channel list the same parts in the same order, so nothing but data need travel. A stage may
 * also list native calls, which a net with collectives of its own runs in place of the phases. */
#ifndef TSRI_EXEC_SCHEDULE_H
#define TSRI_EXEC_SCHEDULE_H

#include "base/arena.h"
#include "base/integer.h"
#include "base/staging.h"
#include "comm/net.h"
#include "kernels/kernel.h"

enum {
    TSRI_IN_SCRATCH = -1
};

/* A local tensor. It lies in the run's scratch, or at one of the pointers that a run is bound to.
 */
typedef struct tsri_buffer {
    tsri_view view;   /* The front end sets the strides, and the run sets the address. */
    int64_t argument; /* The index of that pointer, or TSRI_IN_SCRATCH. */
    uint64_t offset;  /* In bytes. */
} tsri_buffer;

/* Where a box lies: in the sender's buffer, in the receiver's, or in the stream. */
typedef enum tsri_side {
    TSRI_SENDER,
    TSRI_RECEIVER,
    TSRI_PACKED
} tsri_side;

/* Where the indices of one dimension of a box lie on each side, counted from its start there. */
typedef struct tsri_index_map {
    const struct tsri_map_entry *entries; /* Ascending. */
    size_t count;
    int64_t mean_interval; /* Indices that lie together. Not set in an inner map. */
} tsri_index_map;

/* Consecutive indices or, if `inner` has entries, that map over and over until `length` is reached.
 * Arrays are by tsri_side. */
typedef struct tsri_map_entry {
    int64_t length;
    int64_t start[3];
    int64_t step[3]; /* From one round of `inner` to the next. */
    tsri_index_map inner;
} tsri_map_entry;

/* When a part of a pipelined phase travels. All its repetitions are cut into equal pieces, and
 * piece i goes in beat `delay + (i * spread + offset) / pieces`. So a part may read what another
 * writes, if it has the same boxes, pieces and offset, and a longer delay. */
typedef struct tsri_timing {
    uint32_t delay;
    uint16_t pieces; /* From 1 to the phase's spread. */
    uint16_t offset; /* Below the spread. */
} tsri_timing;

/* What a channel carries of one tensor: boxes, each in row-major order.
 *
 * Equal tensors share a part. It is carried `repeat` times, and repetition i uses the buffers at
 * `from_buffer + i` and `to_buffer + i`. So a schedule does not grow with tensors times peers. */
typedef struct tsri_part {
    struct tsri_part *next;
    const tsri_reduction *reduction; /* NULL for a copy or a fill. */
    const int64_t *boxes;            /* See tsri_box_extent(). */
    int64_t count;                   /* Elements in all the boxes. */
    size_t from_buffer;              /* Read if this rank is a sender. */
    size_t to_buffer;                /* Written if this rank is the receiver. */
    size_t repeat;
    union {
        tsri_timing timing; /* In a pipelined phase, whose parts never run as they are. */
        int64_t skipped;    /* Otherwise: the elements of its boxes that earlier beats carried. */
    };
    uint32_t box_count;
    uint8_t ndim;

    /* Values of tsr_dtype. A reduction rounds to `result_dtype` before it casts. */
    uint8_t from_dtype;
    uint8_t wire_dtype;
    uint8_t result_dtype;
    uint8_t to_dtype;

    uint8_t wire_size;  /* Bytes in an element of `wire_dtype`. */
    uint8_t fill;       /* The tsr_op whose identity a channel with no peers writes. */
    bool mixed_strides; /* The repetitions' buffers may differ in their strides. */
    /* Both ends expect that neither need pack it, as they do if their buffers are row-major. */
    bool expected_in_place;
    bool scattered[2]; /* By tsri_side: some box's indices are not consecutive. See scatter.h. */
    bool is_cut;       /* It belongs to a beat, and `count` is less than its boxes have. */
} tsri_part;

/* A box is three arrays of `ndim`: its extent, its start in the sender's buffer, and its start in
 * the receiver's. The last is not set in an outbound box. */
static inline const int64_t *tsri_box_extent(const tsri_part *part, uint32_t box)
{
    return part->boxes + (size_t)box * 3 * part->ndim;
}

static inline int64_t tsri_part_box_volume(const tsri_part *part, uint32_t box)
{
    const int64_t *extent = tsri_box_extent(part, box);
    int64_t volume = 1;
    for (int d = 0; d < part->ndim; d++)
        volume *= extent[d];
    return volume;
}

static inline bool tsri_part_is_scattered(const tsri_part *part)
{
    return part->scattered[TSRI_SENDER] || part->scattered[TSRI_RECEIVER];
}

/* The boxes of a scattered part are followed by a map for each of their dimensions. */
static inline const tsri_index_map *tsri_box_maps(const tsri_part *part, uint32_t box)
{
    return (const tsri_index_map *)tsri_box_extent(part, part->box_count) +
           (size_t)box * part->ndim;
}

/* Of one repetition. */
static inline uint64_t tsri_part_bytes(const tsri_part *part)
{
    return (uint64_t)part->count * part->wire_size;
}

/* An outbound channel has one peer, which is another rank.
 *
 * An inbound channel has one peer for copies and none for fills. For reductions it has one for each
 * term, in order, and each of them sends every part. This rank may be a peer, even several times:
 * each further term of its own is `repeat` buffers after the last. No other rank is in two inbound
 * channels of a phase. */
typedef struct tsri_channel {
    struct tsri_channel *next;
    tsri_part *first;
    tsri_part *last;
    uint64_t bytes;
    /* Set by the run: at least what this end stages for a net, and what either end is expected to.
     */
    uint64_t staged_bytes;
    uint64_t expected_staged_bytes;
    bool stages_unexpectedly; /* This end may stage a part that is expected to travel in place. */
    uint32_t signature;       /* A hash of the parts. Ends that differ in it do not meet. */
    int peer_count;
    int peers[];
} tsri_channel;

/* Whether the channel carries just one tensor. */
static inline bool tsri_channel_is_single(const tsri_channel *channel)
{
    return channel->first == channel->last && channel->first->repeat == 1;
}

static inline void tsri_channel_append(tsri_channel *channel, tsri_part *part)
{
    *(channel->last ? &channel->last->next : &channel->first) = part;
    channel->last = part;
    channel->bytes = tsri_saturating_add(channel->bytes,
                                         tsri_saturating_mul(tsri_part_bytes(part), part->repeat));
    channel->signature =
        (uint32_t)tsri_hash(channel->signature, (uint64_t)part->count << 8 | part->wire_dtype);
}

/* Nothing that a phase writes is read in it, unless it is pipelined. It then runs in beats, each of
 * which may read what earlier ones wrote, and each of its channels has one peer. */
typedef struct tsri_phase {
    struct tsri_phase *next;
    tsri_channel *inbound;
    tsri_channel *outbound;
    const struct tsri_short_phase *as_short; /* Set by the run, if it is one: see short.h. */
    uint32_t serial; /* The same on every rank, although ranks leave out their idle phases. */
    uint32_t beats;  /* 0 unless it is pipelined. */
    uint16_t spread; /* The beats over which the pieces of one part are spread. */
    bool reduces;    /* Some rank reduces in it. */
} tsri_phase;

/* The input or output of a native call: blocks of one buffer, which travel one after another. */
typedef struct tsri_operand {
    size_t buffer;
    /* The extent and then the start of each block. NULL if the whole buffer is the operand, and is
     * known to be contiguous and aligned. */
    const int64_t *blocks;
    int block_count;
    tsr_dtype dtype; /* Of the buffer. */
    bool unused;  /* This rank has none, which only a call with a root allows. `blocks` is NULL. */
    bool aliased; /* An input that the output overwrites, so it is staged. */
    bool contiguous; /* Set by the builder: the buffer holds the blocks just as they travel. */
    bool nested;     /* Set by the builder: it is staged in this rank's block of the other. */
} tsri_operand;

typedef struct tsri_native_call {
    struct tsri_native_call *next;
    tsri_native_args args;
    tsri_operand input;
    tsri_operand output;
    int ndim;
    bool in_place; /* The two buffers begin at one address. */
    const bool
        *left_out; /* Optional: whether this run does without the call, which stages nothing. */

    /* Set by the builder. */
    size_t staging_offset;
    size_t staging_bytes;
} tsri_native_call;

/* What the flight recorder is told of `repeat` equal collectives, or of one transfer. */
typedef struct tsri_trace_item {
    struct tsri_trace_item *next;
    tsri_trace_collective what;
    size_t repeat;
    int peer; /* Of a transfer. */
} tsri_trace_item;

/* All that a stage does on one group. Its calls are launched together and its items recorded
 * together, so every member has the same launch whatever other groups it is in. */
typedef struct tsri_group_work {
    struct tsri_group_work *next;
    tsri_group *group;
    tsri_native_call *first_call;
    tsri_native_call *last_call;
    tsri_trace_item *first_item;
    tsri_trace_item *last_item;
    tsri_ticket ticket; /* Set by the run. */
} tsri_group_work;

/* Bytes from and to other ranks, and the parts that carry them. */
typedef struct tsri_traffic {
    uint64_t recv_bytes;
    uint64_t send_bytes;
    uint64_t recv_parts;
    uint64_t send_parts;
} tsri_traffic;

static inline void tsri_traffic_add(tsri_traffic *total, const tsri_traffic *more)
{
    total->recv_bytes = tsri_saturating_add(total->recv_bytes, more->recv_bytes);
    total->send_bytes = tsri_saturating_add(total->send_bytes, more->send_bytes);
    total->recv_parts += more->recv_parts;
    total->send_parts += more->send_parts;
}

typedef struct tsri_stage {
    struct tsri_stage *next;
    const char *name;    /* For messages; may be NULL. */
    int step;            /* A bit in the masks of steps. Its stages all run natively, or none. */
    size_t first_buffer; /* Added to the buffer indices of its parts and operands. */
    uint32_t serial;     /* Added to the serials of its phases. */
    bool is_copy;        /* It shares the lists below with an earlier stage. */

    tsri_phase *phases;
    struct tsri_variable_phase *variable; /* NULL unless it is a variable stage: see variable.h. */
    tsri_group_work *groups;
    tsri_group *send_group; /* If it has all the peers, a net may use its communicator. Optional. */
    tsri_traffic traffic;   /* Of the phases. */
    size_t scratch_bytes;   /* That the buffers of its phases take. */
    size_t native_scratch_bytes; /* That the buffers of its native calls take. */
    size_t native_staging_bytes;
} tsri_stage;

/* All zeros is an empty schedule. */
typedef struct tsri_schedule {
    tsri_stage *stages;
    tsri_buffer *buffers;
    size_t buffer_count;
    unsigned native_steps; /* Bit i: the native calls of step i can replace its phases. */
    unsigned
        costly_steps;     /* Bit i: they take so much staging that this rank proposes the phases. */
    unsigned world_steps; /* Bit i: no rank may send on its group's communicator in step i. */
    uint64_t written_bytes; /* To the caller's buffers. Only a hint for the kernels. */
    tsri_arena arena;       /* Holds all but the buffers. */
} tsri_schedule;

void tsri_schedule_finish(tsri_schedule *schedule);

#endif
