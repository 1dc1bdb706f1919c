/* The conformance suite on CUDA buffers, with ranks as threads. */
#include "cuda/gpu.h"

static tsr_status open_events(trial_rank *rank)
{
    return gpu_open(rank, (tsr_cuda_opts){.choose_device = true});
}

int main(void)
{
    static const team_setup setup = {"events",    {.ranks_per_node = 4}, false,
                                     &gpu_memory, open_events,           gpu_close};
    return gpu_count() ? team_run_suite(1, &setup) : GPU_SKIPPED;
}
