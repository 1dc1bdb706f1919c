/* The conformance suite on CUDA buffers, under mpirun. */
#include <stdio.h>
#include <string.h>

#include "base/integer.h"
#include "cuda/gpu.h"

static tsr_status open_with(trial_rank *rank, tsr_cuda_transport transport, bool ipc)
{
    /* A heap so small that some buffers do not fit in it. */
    return gpu_open(rank, (tsr_cuda_opts){.transport = transport,
                                          .ipc = ipc,
                                          .ipc_heap_bytes = 2 << 20,
                                          .choose_device = true});
}

static tsr_status open_staged(trial_rank *rank)
{
    return open_with(rank, TSR_CUDA_STAGED, false);
}

static tsr_status open_automatic(trial_rank *rank)
{
    return open_with(rank, TSR_CUDA_AUTO, false);
}

static tsr_status open_ipc(trial_rank *rank)
{
    return open_with(rank, TSR_CUDA_AUTO, true);
}

static tsr_status open_ipc_and_staged(trial_rank *rank)
{
    return open_with(rank, TSR_CUDA_STAGED, true);
}

int main(int argc, char **argv)
{
    static const team_setup setups[] = {
        {"staged", {.max_message_bytes = 1 << 16}, false, &gpu_memory, open_staged, gpu_close},
        {"nccl", {0}, true, &gpu_memory, open_automatic, gpu_close},
        {"ipc", {0}, true, &gpu_memory, open_ipc, gpu_close},
        {"ipc_and_nccl",
         {.ranks_per_node = 3, .max_message_bytes = 1 << 16},
         false,
         &gpu_memory,
         open_ipc,
         gpu_close},
        {"ipc_and_staged",
         {.ranks_per_node = 5},
         false,
         &gpu_memory,
         open_ipc_and_staged,
         gpu_close},
    };
    if (!gpu_count())
        return GPU_SKIPPED;
    gpu_share_among_processes();
    for (size_t i = 0; argc == 2 && i < TSRI_COUNT(setups); i++)
        if (strcmp(setups[i].name, argv[1]) == 0)
            return team_run_suite(1, &setups[i]);
    fputs("Name one of the set-ups in " __FILE__ "\n", stderr);
    return 1;
}
