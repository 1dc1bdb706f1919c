/* The executor: one rank's schedule, with all that running it needs. */
#ifndef TSRI_RESHARD_RUN_EXECUTOR_H
#define TSRI_RESHARD_RUN_EXECUTOR_H

#include "reshard/run/link.h"
#include "reshard/run/native.h"
#include "reshard/run/tensors.h"

enum {
    TSRI_STREAMING_BYTES = 8 << 20 /* A run that writes this much bypasses the cache. */
};

/* One move's part in a stage that is a named collective. */
typedef struct tsri_collective {
    const tsri_stage *stage;
    size_t move;
    tsri_group *group;
    tsri_trace_collective trace;
    tsri_ticket ticket;
    tsri_native_move *native; /* NULL unless the wire could run it. */
} tsri_collective;

/* The links of the phase that is running. The arrays have room for any phase. */
typedef struct tsri_links {
    tsri_outlet *outlets;
    tsri_inlet *inlets;
    tsri_sink *sinks;
    int outlet_count;
    int inlet_count;
    int sink_count;
    bool overlaps;  /* Some lane stages several chunks, so packing and sending should overlap. */
    bool unsettled; /* The device may still be using pinned staging. */
} tsri_links;

struct tsr_executor {
    tsri_job job;
    tsr_context *context;
    tsr_plan *plan;    /* NULL for a schedule that is not a plan's, */
    const char *name;  /* which has this for messages. */
    uint64_t hash;     /* Ranks in a run with different ones do not meet. */
    tsri_group *group; /* NULL on a rank that the plan does not name. */
    tsri_schedule schedule;
    tsri_tensors tensors;
    bool spans_nodes;
    int wire_links; /* The most that a phase has. */

    char *workspace; /* The stores, then the staging if it is in the same memory. */
    char *staging;
    size_t workspace_bytes;
    size_t staging_bytes;
    void (*make_room)(const tsr_executor *executor); /* Optional: called before it gets scratch. */
    bool owns_workspace;
    bool staging_lost; /* A transfer could not be cancelled, so the staging is never freed. */

    size_t collective_count;
    tsri_collective *collectives; /* In the order of their stages. */

    unsigned native_candidates; /* By step, as bits: this rank could use the wire's collectives, */
    unsigned native_steps;      /* and all ranks do. */

    /* The run. */
    void *mark; /* The device's; NULL on the host. */
    bool started;
    const tsri_stage *stage;
    const tsri_phase *phase; /* NULL between phases. */
    size_t next_collective;
    tsri_ticket ticket;
    tsri_flow flow;
    tsri_links links;
};

/* The local half of preparing. Gives a half-built executor to destroy even after a failure. */
tsr_status tsri_executor_new(tsr_context *context, const tsr_plan *plan,
                             const tsr_executor_opts *opts, tsr_executor **out);

/* The collective half; `status` says how this rank has fared so far. An executor that is already
 * prepared is only checked against the others. `moves` tell which ranks take part if there is no
 * executor; if they do not either, all do. */
tsr_status tsri_executor_agree(tsr_context *context, tsr_executor *executor, tsr_status status,
                               size_t count, const tsr_move *moves);

/* Chooses the chunk length, from the most wire links that any rank has, and gets the scratch. An
 * executor that allocates its own may be equipped again, for other native steps. */
tsr_status tsri_executor_equip(tsr_executor *executor, int wire_links, unsigned native_steps);

static inline bool tsri_stage_is_native(const tsr_executor *executor, const tsri_stage *stage)
{
    return (executor->native_steps >> stage->step & 1) != 0;
}

/* Local. Prepares an executor that has no plan: its context, name, group, schedule, `spans_nodes`
 * and its flow's device and views are set. Before each run its owner sets the views, the hash and
 * `staging`, to `staging_bytes` in the wire's memory. */
tsr_status tsri_executor_adopt(tsr_executor *executor);

/* Local, and changes nothing: whether the device would take a run of the bound buffers. */
tsr_status tsri_executor_admit(const tsr_executor *executor, void *stream, bool *captured);

/* tsr_executor_start() once the views are set. */
tsr_status tsri_executor_launch(tsr_executor *executor, void *stream);

static inline bool tsri_executor_is_equipped(const tsr_executor *executor)
{
    return executor->flow.chunk_bytes > 0;
}

/* How a phase reaches a rank: NULL for the wire. */
tsri_peer *tsri_executor_peer(const tsr_executor *executor, const tsri_phase *phase, int rank);

/* The staging that one wire link of a lane takes. */
static inline size_t tsri_lane_staging(const tsri_lane *lane, size_t chunk_bytes)
{
    return TSRI_MIN(lane->staged_bytes, TSRI_CHUNKS_IN_FLIGHT * chunk_bytes);
}

/* Running the current phase. A pass does a bounded amount of work and never waits. */
void tsri_phase_begin(tsr_executor *executor);
tsr_status tsri_phase_pass(tsr_executor *executor, bool *finished);
void tsri_phase_list_awaited(const tsr_executor *executor, tsri_awaited *awaited);
void tsri_phase_abandon(tsr_executor *executor);

/* The flight recorder's view of the stages. */
tsr_status tsri_stages_list_collectives(tsr_executor *executor);
size_t tsri_stage_collectives_end(const tsr_executor *executor); /* Of the current stage's. */
void tsri_stage_record_begin(tsr_executor *executor);
void tsri_stage_record_end(tsr_executor *executor);

#endif
