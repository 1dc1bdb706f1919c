/* One rank's buffers for a collective, and running it on them: what `bench` and `tune` share. */
#ifndef CLI_BENCH_RIG_H
#define CLI_BENCH_RIG_H

#include <tessera/algorithm.h>

#include "ranks/setup.h"

typedef struct rig_flags {
    setup setup;
    const char *dtype;
    const char *op;
    const char *schedule;
    size_t min_bytes; /* Set by the verb's own flags. */
    size_t max_bytes; /* Set by the verb's own flags. */
    int32_t threads;
} rig_flags;

extern const flag rig_flag_table[];

typedef struct rig {
    team *ranks;
    tsr_group *group;
    const storage *storage;
    tsr_collective collective;
    tsr_dtype dtype;
    tsr_op op;
    bool in_place;
    int partner; /* Of rank 0, while a link is timed. */
    tsr_collective_opts opts;
    const struct rig_baseline *baseline; /* Optional. */
    void *baseline_state;
    buffer buffers[2]; /* Input and output; in place, the second is both. */
    /* The current size. */
    int64_t count; /* As the call takes it. */
    size_t bytes;  /* Of the longer buffer. */
    void *input;
    void *output;
} rig;

/* Runs the collective once. The root is rank 0. */
typedef tsr_status (*rig_call)(const rig *r);
tsr_status rig_call_tessera(const rig *r);

static inline bool rig_reduces(const rig *r)
{
    return r->collective == TSR_REDUCE_SCATTER || r->collective == TSR_ALL_REDUCE ||
           r->collective == TSR_REDUCE;
}

/* A back end's own call, for comparison. */
typedef struct rig_baseline {
    tsr_status (*accept)(const rig *r);
    rig_call call;
    tsr_status (*open)(rig *r); /* Optional. */
    void (*close)(rig *r);      /* Optional. */
} rig_baseline;

extern const rig_baseline nccl_baseline;

/* Sets the rig's baseline, or fails with the reason why there is none. */
tsr_status rig_find_baseline(rig *r, const char *backend);

/* Fills in `model` from `flags`, with defaults. A missing size gets its usual value, moved if need
 * be so that the minimum does not pass the maximum. */
tsr_status rig_read_flags(rig_flags *flags, size_t usual_min, size_t usual_max, rig *model);

/* Opens the world, runs `rank_main` on every rank, and returns the exit status. */
int rig_launch(const char *verb, rig_flags *flags, team_main rank_main, void *user);

/* The rest are collective over the team. */

/* Gives a copy of the model the group of all ranks, and buffers. Close it even after a failure. */
tsr_status rig_open(rig *r, const rig_flags *flags, team *ranks);
void rig_close(rig *r);

/* Takes the largest whole number of elements for each rank that fits in `bytes`. Local. */
void rig_resize(rig *r, size_t bytes);

/* Runs Tessera's call once on fresh data, and counts the wrong elements of all the ranks. */
tsr_status rig_verify(const rig *r, double *wrong);

/* This rank's mean seconds for a call, over `count` calls after a barrier. */
tsr_status rig_time(const rig *r, rig_call call, int count, double *seconds);

#endif
