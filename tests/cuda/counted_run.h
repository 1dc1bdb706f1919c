/* Runs a batch on eight threads over the stand-in NCCL, and counts what each rank enqueues. */
#ifndef TESTS_CUDA_COUNTED_RUN_H
#define TESTS_CUDA_COUNTED_RUN_H

#include "cuda/gpu.h"
#include "emulation/emulation.h"

enum {
    COUNTED_RANKS = 8
};

typedef struct counted_run {
    size_t count;
    const tsr_move *moves;
    int ranks_per_node; /* 0 for one node. */
    bool native_reductions;
    bool in_place;      /* Excludes `eager`. */
    bool eager;         /* Counts a tsr_reshard() that finds its plan in the cache. */
    bool unlaunched;    /* The run is captured and dropped, so its buffers are never touched. */
    bool is_older_nccl; /* Than the one for which tsr_plan_gpu_work() counts. */

    /* Results, by rank. */
    emu_counters counters[COUNTED_RANKS];
    tsr_traffic planned[COUNTED_RANKS];
} counted_run;

/* Asserts that every element is right, unless the run is not launched. Also asserts that the run
 * allocated nothing and started no thread, and that tsr_plan_gpu_work() foretold its calls. */
void count_run(counted_run *run);

#endif
