/* The conformance suite on CUDA buffers, with ranks as threads. */
#include "base/integer.h"
#include "cuda/gpu.h"

static tsr_status open_events(trial_rank *rank)
{
    return gpu_open(rank, (tsr_cuda_opts){.choose_device = true});
}

static tsr_status open_nccl(trial_rank *rank)
{
    return gpu_open(rank, (tsr_cuda_opts){.choose_device = true, .transport = TSR_CUDA_NCCL});
}

int main(int argc, char **argv)
{
    static const team_setup setups[] = {
        {"events", {.ranks_per_node = 4}, false, &gpu_memory, open_events, gpu_close},
        {"nccl", {0}, false, &gpu_memory, open_nccl, gpu_close},
    };
    return gpu_count() ? gpu_run_suite(argc, argv, TSRI_COUNT(setups), setups) : GPU_SKIPPED;
}
