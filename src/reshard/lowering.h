/* Lowering a plan to one rank's schedule. */
#ifndef TSRI_RESHARD_LOWERING_H
#define TSRI_RESHARD_LOWERING_H

#include "exec/builder.h"
#include "plan/in_place.h"
#include "plan/relay.h"
#include "plan/store.h"
#include "reshard/tensors.h"

/* The equal moves of one wave. They share their parts, and their buffers lie together in the
 * schedule's table: all the sources, then all the targets, then each scratch store. */
typedef struct tsri_move_set {
    const tsri_route *route;
    size_t route_index;
    size_t first_move;
    size_t count;
    size_t buffers[TSRI_STORE_COUNT]; /* Of the first move, counted from the wave's first. */
    size_t byte_buffers;              /* In place: the targets again, as views of bytes. */
    bool mixed_strides;
} tsri_move_set;

/* Consecutive moves whose scratch stores exist together. */
typedef struct tsri_wave {
    tsri_move_set *sets; /* In the order of their first moves. */
    size_t set_count;
    size_t first_buffer;
    size_t buffer_count;
    size_t window_buffer_count; /* In place: those in scratch, which follow the others. */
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
    const tsri_in_place_plan *in_place; /* NULL unless the moves are. */
    uint64_t staging_budget;
    int rank;
    tsri_arena scratch; /* For regions. Each function rewinds what it takes. */
    uint32_t phase_count;
    tsri_pace pace;  /* Of the open phase. */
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

static inline bool tsri_lowering_failed(const tsri_lowering *lowering)
{
    return lowering->scratch.failed || tsri_builder_failed(&lowering->builder);
}

/* Builds the schedule, which borrows from the plan. The caller has set the plan, the rank and what
 * else it has. Takes time in proportion to the tensors, plus the transfers of the distinct moves.
 * Finish the schedule even after a failure. */
tsr_status tsri_lower_plan(tsri_lowering *lowering, tsri_schedule *schedule);

/* Fills in the caller's struct, whatever its version. */
tsr_status tsri_write_traffic(const tsri_traffic *moved, tsr_traffic *out);

/* Sorts the moves from `first` to `end` into sets, which are allocated in `arena`, and adds their
 * buffers. */
void tsri_wave_gather(tsri_lowering *lowering, size_t first, size_t end, tsri_arena *arena,
                      tsri_wave *wave);

/* Sets the strides of a row-major tensor that holds a cell, and returns its bytes. */
uint64_t tsri_view_of_cell(const tsri_region *cell, int ndim, tsr_dtype dtype, tsri_view *view);

static inline tsri_view tsri_byte_view(void)
{
    return (tsri_view){.stride = {1}};
}

/* Whether one wave's stages can serve the other. */
bool tsri_waves_equal(const tsri_schedule *schedule, const tsri_wave *a, const tsri_wave *b);

/* The rounds of a hop. Each adds to the open phase what this rank receives and sends in it. */
typedef enum tsri_round {
    TSRI_FROM_SOURCE,
    TSRI_PIPELINED, /* All that is passed on while it arrives, in the same phase. */
    TSRI_FAN_OUT    /* What is left to forward within nodes afterwards. */
} tsri_round;

void tsri_lower_hop(tsri_lowering *lowering, const tsri_move_set *set, int hop, int window,
                    tsri_round round);

/* Adds to the open phase the identities of a Partial target. */
void tsri_lower_fills(tsri_lowering *lowering, const tsri_move_set *set, int window);

/* Add to the open stage the phases of one hop of all the wave's sets, or of their fills. */
void tsri_lower_wave_hop(tsri_lowering *lowering, const tsri_wave *wave, int hop, int window);
void tsri_lower_wave_fills(tsri_lowering *lowering, const tsri_wave *wave, int window);

/* Gives the open stage all that a wave in place does. */
void tsri_lower_in_place(tsri_lowering *lowering, const tsri_wave *wave);

/* In place: what a rank holds in a store during a window, which for the source is all of its cell.
 * False if it has no such store. */
bool tsri_in_place_cell(tsri_lowering *lowering, const tsri_move_set *set, tsri_store store,
                        int rank, int window, tsri_region *cell);

/* In place: the part of a transfer that is in a window. */
const tsri_regions *tsri_in_place_regions(tsri_lowering *lowering, const tsri_move_set *set,
                                          int window, const tsri_regions *regions);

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
