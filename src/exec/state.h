/* The inside of a run. Only this folder includes it. */
#ifndef TSRI_EXEC_STATE_H
#define TSRI_EXEC_STATE_H

#include "exec/attach_tuner.h"
#include "exec/connection.h"
#include "exec/short.h"

enum {
    TSRI_STREAMING_BYTES = 8 << 20 /* A run that writes this much bypasses the cache. */
};

/* The pipelined phase that a run is in, and room for any beat of any such phase. */
typedef struct tsri_beats {
    const tsri_phase *whole; /* NULL in any other phase. */
    uint32_t next;
    tsri_phase phase; /* The current beat. */
    tsri_part *parts;
    tsri_part *free_part;
    char *channels;
    char *free_channel;
} tsri_beats;

enum {
    TSRI_BEAT_CHANNEL_BYTES = sizeof(tsri_channel) + sizeof(uint64_t) /* With one peer, aligned. */
};

struct tsri_run {
    tsri_job job;
    tsr_context *context;
    const tsri_device *device;
    uint64_t lane;  /* The id of the lane whose mailboxes it uses. */
    tsri_turn turn; /* In the lane of its spec. */

    /* Where the run has got to. */
    bool started;
    tsri_run_id id;
    void *stream;
    const tsri_stage *stage;
    const tsri_phase *phase;    /* NULL between phases. */
    const tsri_short_phase *short_phase; /* NULL unless the phase is running as one. */
    const tsri_buffer *buffers; /* From the stage's first. */
    tsri_traffic traffic;
    tsri_ticket ticket; /* Of a run that is queued in a lane. */
    tsri_attach_tuner tuner;
    bool progressed; /* In this pass. */
    bool unflushed;  /* Tasks or signals have been added since the last flush. */
    bool reading;    /* This rank has announced that it is reading its peers' buffers. */
    bool overlaps;   /* Some channel stages several chunks, so kernels and transfers overlap. */
    bool unsettled;  /* The device may still be using pinned staging. */

    /* The connections of the phase. The arrays have room for any phase. */
    int send_count;
    int recv_count;
    int recv_channel_count;
    tsri_send_conn *sends;
    tsri_recv_conn *recvs;
    tsri_recv_channel *recv_channels;
    tsri_view *inputs; /* For the terms of one task. */

    tsri_beats beats;

    /* Fixed by creating it. */
    tsri_schedule schedule;
    tsri_run_spec spec;
    void *event;           /* The end of the last run on a device; NULL on the host. */
    tsri_run_config offer; /* If there is room for its communicators. */
    size_t message_bytes;  /* The longest. */
    bool is_short;         /* Every phase is. */
    /* Its only work is one short phase that needs no net, scratch, lane or record. */
    bool has_lone_phase;
    bool uses_net;
    bool spans_nodes;
    bool streaming; /* Targets are written past the cache. */

    /* Fixed by configuring it. */
    tsri_run_config config;
    size_t buffer_bytes; /* Of the buffers that lie in scratch. */
    size_t staging_bytes;

    /* Scratch holds those buffers and then the staging, unless the net needs that in other memory.
     */
    bool ready;
    tsri_claim claim;
    tsri_claim staging_claim;
    char *scratch; /* Where the buffers were last placed. */
    char *staging;

    char name[TSRI_RUN_NAME_BYTES];
};

static inline bool tsri_stage_is_native(const tsri_run *run, const tsri_stage *stage)
{
    return (run->config.native_steps >> stage->step & 1) != 0;
}

/* The group on whose communicator the current stage sends; NULL for that of all ranks. */
static inline const tsri_group *tsri_run_send_group(const tsri_run *run)
{
    return run->config.group_steps >> run->stage->step & 1 ? run->stage->send_group : NULL;
}

/* How a phase reaches another rank: NULL for the net. */
static inline tsri_peer *tsri_run_peer(const tsri_run *run, const tsri_phase *phase, int rank)
{
    /* The terms of a reduction advance together, and a net in stream order cannot wait for those
     * that come another way. */
    bool net_only =
        phase->reduces && run->spans_nodes && tsri_net_is_stream_ordered(run->device->net);
    return run->device->uses_peers && !net_only ? tsri_context_peer(run->context, rank) : NULL;
}

/* Tells a channel's chunks from those of any other phase; never 0. */
static inline uint32_t tsri_run_channel_tag(const tsri_run *run, uint32_t signature)
{
    uint32_t own = (uint32_t)run->id.hash + (uint32_t)run->id.tag;
    return (own + run->stage->serial + run->phase->serial + signature) | 1U << 31;
}

/* The tag of a channel's messages over the net. */
static inline int tsri_run_net_tag(const tsri_run *run, uint32_t channel_tag)
{
    return run->id.tag != TSRI_NO_TAG ? run->id.tag
                                      : tsri_hashed_tag(channel_tag, run->spec.is_transfer);
}

/* The buffers of the repetition at a cursor. */
static inline const tsri_buffer *tsri_run_source(const tsri_run *run, const tsri_cursor *cursor)
{
    return &run->buffers[cursor->part->from_buffer + cursor->repetition];
}

static inline const tsri_buffer *tsri_run_target(const tsri_run *run, const tsri_cursor *cursor)
{
    return &run->buffers[cursor->part->to_buffer + cursor->repetition];
}

/* Sets all but a task's extent and output. Zeroing the whole would cost as much as a small copy. */
static inline void tsri_task_begin(tsri_task *task, const tsri_part *part, int input_count,
                                   const tsri_view *inputs, tsr_dtype out_dtype)
{
    task->ndim = part->ndim;
    task->input_count = input_count;
    task->inputs = inputs;
    task->reduction = NULL;
    task->fill = part->fill;
    task->in_dtype = task->result_dtype = part->from_dtype;
    task->out_dtype = out_dtype;
    task->streaming = false;
}

static inline tsr_status tsri_run_add_task(tsri_run *run, const tsri_task *task)
{
    run->unflushed = true;
    return run->device->add(run->device->self, task, run->stream);
}

/* Launches the tasks that a device with streams has been given. */
static inline tsr_status tsri_run_flush(tsri_run *run)
{
    const tsri_device *device = run->device;
    if (!device->streams || !run->unflushed)
        return TSR_OK;
    run->unflushed = false;
    run->unsettled = true;
    return device->streams->flush(device->self, run->stream);
}

/* Measures the schedule: sets the run's offer, and allocates its connections. */
tsr_status tsri_run_survey(tsri_run *run);

/* The staging that a phase takes in the run's configuration. */
size_t tsri_phase_staging(const tsri_run *run, const tsri_phase *phase);

/* The most that a variable stage can take, however it is filled. */
size_t tsri_variable_staging(const tsri_run *run, const struct tsri_variable_phase *phase);

/* Has the current stage, a variable one, filled. Sets the run's phase, to NULL at its end. If that
 * ends the run, the current stage becomes the last. */
tsr_status tsri_variable_next(tsri_run *run);

/* Allocates the room for beats, if the schedule has any. */
tsr_status tsri_beats_make_room(tsri_run *run);

/* The most that a channel of a pipelined phase stages in one beat. */
uint64_t tsri_beats_most_staged(tsri_run *run, const tsri_stage *stage, const tsri_phase *phase,
                                const tsri_channel *channel, bool outbound);

/* Makes the next beat in which this rank has work the run's phase. False after the last. */
bool tsri_beats_next(tsri_run *run);

/* Points the buffers and the staging at the scratch, which another run may have moved. */
void tsri_run_place_scratch(tsri_run *run);

/* Running the current phase. A pass does a bounded amount of work and never waits. */
void tsri_phase_begin(tsri_run *run);
tsr_status tsri_phase_pass(tsri_run *run, bool *finished);
void tsri_phase_list_awaited(const tsri_run *run, tsri_awaited *awaited);

/* Cancels the phase's transfers. Returns false if the transport may still touch their memory. */
bool tsri_phase_cancel(tsri_run *run);

/* Tell the flight recorder about the current stage. Ranks may differ in how the stages of a lane's
 * run fall among those of others, so such a run is one entry. */
void tsri_run_record_whole(tsri_run *run);
void tsri_stage_record_begin(tsri_run *run);
void tsri_stage_record_end(tsri_run *run);

#endif
