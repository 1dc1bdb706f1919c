/* A run: a schedule, with all that executing it again and again needs.
 *
 * A front end builds a schedule and creates a run. The ranks settle on one configuration, and each
 * gets its scratch. From then on binding, starting and waiting allocate nothing. */
#ifndef TSRI_EXEC_RUN_H
#define TSRI_EXEC_RUN_H

#include "comm/context.h"
#include "exec/schedule.h"

enum {
    TSRI_RUN_NAME_BYTES = 128
};

typedef struct tsri_run tsri_run;

typedef struct tsri_run_spec {
    const tsri_device *device;
    tsri_group *group;       /* The ranks that take part. */
    const char *name;        /* For messages. It is copied. */
    uint64_t staging_budget; /* The most scratch that messages may take. */
    void *workspace;         /* The caller's scratch; NULL to use the context's. */
    size_t workspace_bytes;
    /* Even a little scratch is the context's shared block, so that a new run seldom allocates. */
    bool always_shares;
    /* No rank stages a long part, so longer chunks take little more scratch. All ranks set it
     * alike. */
    bool long_chunks;
    /* These are for the host. With none set, the run is an ordered job. */
    tsri_group_lane *lane; /* The run is a job of this lane, and has its mailboxes and scratch. */
    bool is_transfer;      /* It has the mailboxes and tags of transfers, whose lanes are open. */
    bool never_shares;     /* Its scratch is its own, since any other run may overlap it. */
    /* Optional, for a run with an empty schedule: gives the device some of the run's tasks. It is
     * called until it sets `done`, and counts from 0 again after that. */
    tsr_status (*compute)(void *user, void *stream, bool *done);
    void *compute_user;
} tsri_run_spec;

/* Local. Takes over the schedule, even after a failure. */
tsr_status tsri_run_create(tsr_context *context, const tsri_run_spec *spec, tsri_schedule *schedule,
                           tsri_run **out);

/* Aborts the context if the host is still in the run, and waits for it if a device is. */
void tsri_run_destroy(tsri_run *run);

/* What the two ends of every channel must have in common. */
typedef struct tsri_run_config {
    uint32_t chunk_bytes; /* The most that a connection stages at once. */
    uint8_t native_steps; /* Bit i: step i runs natively. */
    uint8_t group_steps;  /* Bit i: the stages of step i send on their groups' communicators. */
    bool as_expected;     /* Parts that are expected to travel in place take no room in a chunk. */
} tsri_run_config;

static inline uint32_t tsri_run_config_flags(tsri_run_config config)
{
    return (uint32_t)config.as_expected << 16 | (uint32_t)config.group_steps << 8 |
           config.native_steps;
}

static inline tsri_run_config tsri_run_config_from(uint32_t chunk_bytes, uint32_t flags)
{
    return (tsri_run_config){chunk_bytes, (uint8_t)flags, (uint8_t)(flags >> 8), flags >> 16 & 1};
}

/* The best that this rank can do. The ranks take the shortest chunk and the common flags. */
tsri_run_config tsri_run_propose(const tsri_run *run);

/* Makes the run propose sends on the communicator of all ranks, so that it needs no other. */
void tsri_run_forgo_groups(tsri_run *run);

/* Collective over the groups that the configuration uses: gets their communicators. A failure
 * fails the context. */
tsr_status tsri_run_connect(const tsri_run *run, tsri_run_config config);

/* Local. Waits for the run, drops its scratch and works out how much it now needs. */
tsr_status tsri_run_configure(tsri_run *run, tsri_run_config config);

/* Local. Gets the scratch of a configured run, which makes it ready. */
tsr_status tsri_run_get_scratch(tsri_run *run);

bool tsri_run_is_ready(const tsri_run *run);

/* Whether the run is ready with this configuration. */
bool tsri_run_has_config(const tsri_run *run, tsri_run_config config);
tsri_run_config tsri_run_get_config(const tsri_run *run);

/* A configured run's scratch, in bytes. */
typedef struct tsri_scratch_usage {
    size_t needed;
    size_t shared;        /* Of `needed`, what lies in the context's shared blocks. */
    size_t shared_blocks; /* The length of those blocks. */
    size_t shortfall;     /* What tsri_run_get_scratch() would allocate. */
} tsri_scratch_usage;

tsri_scratch_usage tsri_run_scratch_usage(const tsri_run *run);

/* Its `needed` alone, which does not change while the run is in flight. */
size_t tsri_run_scratch_bytes(const tsri_run *run);

/* The run's present scratch lives as long as the context, for a graph that outlives the run. */
void tsri_run_keep_scratch(const tsri_run *run);

/* Gives the buffers their addresses. `arguments` has every pointer that the schedule names. */
void tsri_run_bind(tsri_run *run, char *const *arguments);

/* Refuses bound buffers that a native reduction can use neither in place nor through staging, and
 * gives the index of the argument at fault. */
tsr_status tsri_run_check_alignment(const tsri_run *run, size_t *argument);

/* What keeps a run from meeting any other. */
typedef struct tsri_run_id {
    uint64_t hash; /* The flight recorder shows it. */
    int tag;       /* See comm/tags.h. */
} tsri_run_id;

/* Queues a ready run that is not in flight.
 *
 * On the host it offers the first data and returns. On a device it enqueues the whole run on
 * `stream`, which has passed the device's `check_stream`; that also gave `captured`. A failure
 * fails the context. */
tsr_status tsri_run_start(tsri_run *run, tsri_run_id id, void *stream, bool captured);

/* Starts a ready run on the host and waits for it. `at_once` says whether it was short and found
 * all that it needed, so that it took next to no time. */
tsr_status tsri_run_complete(tsri_run *run, tsri_run_id id, bool *at_once);

/* Begins a ready run on the host as a job that is in no queue. Another job advances it. */
tsri_job *tsri_run_begin(tsri_run *run, tsri_run_id id);

/* Whether the host has yet to finish the last run. */
bool tsri_run_in_flight(const tsri_run *run);

/* Both cover the device's work too. */
tsr_status tsri_run_test(tsri_run *run, bool *done);
tsr_status tsri_run_wait(tsri_run *run);

/* What the last run has moved so far. A native stage counts as what its phases would move. */
const tsri_traffic *tsri_run_traffic(const tsri_run *run);

/* For a prepared run that is one of many: it writes as if its targets were `bytes` long. */
void tsri_run_expect_written(tsri_run *run, uint64_t bytes);

#endif
