/* Lowering a plan to one rank's schedule. */
#ifndef TSRI_RESHARD_LOWERING_H
#define TSRI_RESHARD_LOWERING_H

#include "exec/builder.h"
#include "plan/plan.h"
#include "plan/store.h"
#include "reshard/tensors.h"

/* The equal moves of one wave. They share their parts, and their buffers lie together in the
 * schedule's table: all the sources, then all the targets, then each scratch store. */
typedef struct tsri_move_set {
    const tsri_route *route;
    size_t count;
    size_t buffers[TSRI_STORE_COUNT]; /* Of the first move, counted from the wave's first. */
    bool mixed_strides;
} tsri_move_set;

/* Consecutive moves whose scratch stores exist together. */
typedef struct tsri_wave {
    tsri_move_set *sets; /* In the order of their first moves. */
    size_t set_count;
    size_t first_buffer;
    size_t buffer_count;
    size_t scratch_bytes;
    uint64_t hash;            /* Of the sets. */
    const tsri_stage *stages; /* The first of them. */
    int stage_count;
} tsri_wave;

/* The hops that one stage runs. */
typedef struct tsri_step_hops {
    tsr_step_kind kind;
    int first;
    int end;
} tsri_step_hops;

typedef struct tsri_lowering {
    tsri_builder builder;
    const tsr_plan *plan;
    int rank;
    tsri_arena scratch; /* For regions. Each function rewinds what it takes. */
    uint32_t phase_count;
    bool has_native; /* The device has a net with collectives of its own. */

    /* These four are NULL if only the traffic is wanted. */
    tsr_context *context;
    tsri_group *group;
    const tsri_device *device;
    const tsri_tensors *tensors;

    /* For tsri_wave_gather(). */
    size_t *set_of_route; /* One more than the index of the set; 0 for none. */
    size_t *moves_by_set;
} tsri_lowering;

/* Builds the schedule, which borrows from the plan. The caller has set the plan, the rank and what
 * else it has. Takes time in proportion to the tensors, plus the transfers of the distinct moves.
 * Finish the schedule even after a failure. */
tsr_status tsri_lower_plan(tsri_lowering *lowering, tsri_schedule *schedule);

/* Fills in the caller's struct, whatever its version. */
tsr_status tsri_write_traffic(const tsri_traffic *moved, tsr_traffic *out);

/* Sorts the moves of a wave into sets, which are allocated in `arena`, and adds their buffers. */
void tsri_wave_gather(tsri_lowering *lowering, size_t index, tsri_arena *arena, tsri_wave *wave);

/* Whether one wave's stages can serve the other. */
bool tsri_waves_equal(const tsri_schedule *schedule, const tsri_wave *a, const tsri_wave *b);

/* Adds to the open phase what this rank receives and sends in the first round of a hop, for one
 * window, or in its relay round. */
void tsri_lower_hop(tsri_lowering *lowering, const tsri_move_set *set, int hop, int window,
                    bool relay);

/* Adds to the open phase the identities of a Partial target. */
void tsri_lower_fills(tsri_lowering *lowering, const tsri_move_set *set);

/* One set of moves in a stage that communicates. */
typedef struct tsri_set_step {
    const tsri_move_set *set;
    tsr_step_kind kind; /* The stage's. */
    const tsri_hop *first;
    const tsri_hop *last;
    tsri_group *group; /* Of a named collective; NULL if this rank has no part in it. */
} tsri_set_step;

/* Gives the open stage its trace items, its group and, if `wants_calls`, its native calls. Returns
 * whether those calls can replace its phases on this rank. */
bool tsri_lower_step(tsri_lowering *lowering, const tsri_wave *wave, tsri_step_hops hops,
                     bool wants_calls);

/* Describes the one native call that does what the hops do on this rank, if there is one. */
bool tsri_describe_native_call(tsri_lowering *lowering, const tsri_set_step *step,
                               tsri_native_call *call);

/* A copy of `model` that carries `regions`; NULL after a failure. `from` and `to` are what the
 * sender's and the receiver's local tensors hold, or NULL where that is not needed. */
tsri_part *tsri_part_of_regions(tsri_lowering *lowering, const tsri_part *model,
                                const tsri_regions *regions, const tsri_region *from,
                                const tsri_region *to);

#endif
