/* What the CUDA tests share. Each is built twice: for a real device and for the stand-ins. */
#ifndef TESTS_CUDA_GPU_H
#define TESTS_CUDA_GPU_H

#include <cuda_runtime_api.h>

#include <tessera/cuda.h>

#include "reshard/team.h"

enum {
    GPU_SKIPPED = 77 /* The exit status that ctest reports as a skip. */
};

/* Says so if there is none. */
int gpu_count(void);

/* NCCL refuses two ranks on one device, unless it takes them for different hosts. So with fewer
 * devices than processes, each process of mpirun gets a host name of its own, on loopback. */
void gpu_share_among_processes(void);

/* Copies go through the stream of the thread's open rank. */
extern const trial_memory gpu_memory;

/* Enables CUDA and makes the rank's stream. */
tsr_status gpu_open(trial_rank *rank, tsr_cuda_opts opts);
void gpu_close(trial_rank *rank);

#endif
