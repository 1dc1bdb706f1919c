/* Building a schedule, stage by stage and phase by phase. It needs no context.
 *
 * The first failure is kept and later calls do nothing, so a front end need check only where it
 * would waste time, and at the end. */
#ifndef TSRI_EXEC_BUILDER_H
#define TSRI_EXEC_BUILDER_H

#include "exec/schedule.h"

typedef struct tsri_builder {
    tsri_schedule *schedule;
    tsr_status status;
    int rank;
    size_t buffer_capacity;
    tsri_stage *stage;
    tsri_phase **phase_tail;

    /* The open phase. It joins the stage if it gets a part. Arrays are inbound, then outbound. */
    tsri_phase phase;
    tsri_channel **tails[2];
    tsri_channel **by_peer[2];
} tsri_builder;

/* Peers are below `rank_limit`. Finish the builder even after a failure, and then the schedule. */
void tsri_builder_init(tsri_builder *builder, tsri_schedule *schedule, int rank, int rank_limit);
tsr_status tsri_builder_finish(tsri_builder *builder);

static inline bool tsri_builder_failed(const tsri_builder *builder)
{
    return builder->status != TSR_OK;
}

/* Keeps the status if it is the first failure. */
void tsri_builder_note(tsri_builder *builder, tsr_status status);

/* Uninitialised memory that lives as long as the schedule; NULL after a failure. */
void *tsri_builder_alloc(tsri_builder *builder, size_t bytes);

/* Appends to the table of buffers, and returns the index. */
size_t tsri_builder_add_buffer(tsri_builder *builder, const tsri_buffer *buffer);

/* Ends the open stage and appends a copy of `model`. Returns it, or NULL after a failure. A model
 * that is a finished stage gives a stage that repeats it, to which nothing may be added. */
tsri_stage *tsri_builder_begin_stage(tsri_builder *builder, const tsri_stage *model);

/* Ends the open phase, if there is one, and opens another. */
void tsri_builder_begin_phase(tsri_builder *builder, uint32_t serial, bool reduces);
void tsri_builder_end_phase(tsri_builder *builder);

/* Makes the open phase a pipelined one. Its parts need a timing, with at most that delay. */
void tsri_builder_pipeline(tsri_builder *builder, int spread, int longest_delay);

/* A copy of `model` with room for its boxes and any maps, which the caller writes from `*boxes` on.
 * It sets `wire_size`. NULL after a failure. */
tsri_part *tsri_builder_new_part(tsri_builder *builder, const tsri_part *model, int64_t **boxes);

/* The same for a model with one box of one dimension, which starts both its buffers. */
tsri_part *tsri_builder_new_row(tsri_builder *builder, const tsri_part *model);

/* Append a part, which may be NULL, to the open phase's channel with those peers. */
void tsri_builder_send(tsri_builder *builder, tsri_part *part, int peer);
void tsri_builder_receive(tsri_builder *builder, tsri_part *part, int peer_count, const int *peers);

/* Adds `repeat` native calls to the stage, on consecutive buffers. All ranks meet their groups in
 * an order that they share, since each launches them in the order of their first calls or items. */
void tsri_builder_add_calls(tsri_builder *builder, const tsri_native_call *model, size_t repeat);

/* Has the stage record `repeat` equal collectives. */
void tsri_builder_trace_collectives(tsri_builder *builder, tsri_group *group,
                                    tsri_trace_collective what, size_t repeat);

/* Ends the open phase, and has the stage record each channel of its phases as one transfer. */
void tsri_builder_trace_transfers(tsri_builder *builder, tsri_group *group);

#endif
