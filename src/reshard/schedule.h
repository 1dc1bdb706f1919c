/* One rank's share of a plan.
 *
 * A schedule is a sequence of phases. In a phase the rank streams *parts* along lanes: an
 * outbound lane to each peer that needs something, and an inbound lane from each source. The two
 * ends of a lane list the same parts in the same order, so nothing but data need travel. */
#ifndef TSRI_RESHARD_SCHEDULE_H
#define TSRI_RESHARD_SCHEDULE_H

#include "plan/plan.h"
#include "plan/store.h"

/* What one lane carries of one tensor: boxes, each in row-major order. */
typedef struct tsri_part {
    struct tsri_part *next;
    const tsri_reduction *reduction; /* NULL for a copy or a fill. */
    const int64_t *boxes;            /* See tsri_box_extent(). */
    int64_t count;                   /* Elements in all the boxes. */
    size_t move;
    uint32_t box_count;
    uint8_t ndim;
    uint8_t from_store; /* These two are tsri_store. */
    uint8_t to_store;
    uint8_t from_dtype; /* These four are tsr_dtype. */
    uint8_t wire_dtype;
    uint8_t result_dtype;
    uint8_t to_dtype;
    uint8_t fill;      /* The tsr_op whose identity a lane with no peers writes. */
    uint8_t wire_size; /* Bytes per element. */
    bool contiguous;   /* Set by the executor: this rank's buffer holds it just as it travels. */
} tsri_part;

/* A box is three arrays of `ndim`: its extent, and where it starts in the sender's and in the
 * receiver's local tensor. An outbound box lacks the last. */
static inline const int64_t *tsri_box_extent(const tsri_part *part, uint32_t box)
{
    return part->boxes + (size_t)box * 3 * part->ndim;
}

static inline uint64_t tsri_part_bytes(const tsri_part *part)
{
    return (uint64_t)part->count * part->wire_size;
}

/* An inbound lane has one peer for a copy, none for fills, and for a reduction one per term, in
 * order; each of them sends every part. This rank may be among them, and if it is there again, that
 * term is in the next store. No other rank is in two inbound lanes of a phase. An outbound lane has
 * one peer, another rank. */
typedef struct tsri_lane {
    struct tsri_lane *next;
    tsri_part *first;
    tsri_part *last;
    uint64_t bytes;
    uint64_t staged_bytes; /* Set by the executor: what a wire could not move in place. */
    uint32_t signature;    /* Optional. The two ends do not meet unless theirs are equal. */
    int peer_count;
    int peers[];
} tsri_lane;

/* Nothing that a phase writes is read in it. */
typedef struct tsri_phase {
    struct tsri_phase *next;
    tsri_lane *inbound;
    tsri_lane *outbound;
    bool reduces;
    bool packets;    /* On the host only: peers get flag-in-data packets, and no loans. */
    uint32_t serial; /* The same on every rank, although ranks leave out their idle phases. */
} tsri_phase;

/* One step of the plan for one wave of moves, or the local work after the last step. */
typedef struct tsri_stage {
    struct tsri_stage *next;
    tsri_phase *phases; /* May be none: every rank has every stage. */
    tsr_step_kind kind;
    int step;
    int first_hop; /* The stage runs these hops of these moves. */
    int end_hop;
    size_t first_move;
    size_t end_move;
} tsri_stage;

typedef struct tsri_schedule {
    tsri_stage *stages;
    tsr_traffic traffic;
    tsri_arena arena;
} tsri_schedule;

/* Takes time proportional to the rank's transfers and the replicas that they could come from.
 * The schedule borrows from the plan. Finish it even after a failure. */
tsr_status tsri_schedule_init(tsri_schedule *schedule, const tsr_plan *plan, int rank);
void tsri_schedule_finish(tsri_schedule *schedule);

#endif
