/* Prints what one rank would enqueue on a GPU. */
#ifndef CLI_GPU_WORK_H
#define CLI_GPU_WORK_H

#include <tessera/reshard.h>

typedef struct gpu_work {
    int rank;
    tsr_gpu_work counts;
} gpu_work;

/* With a `rank` of -1, takes the first of the first move's target mesh. */
tsr_status gpu_work_of(const tsr_plan *plan, int rank, gpu_work *out);

/* One line of text. */
void gpu_work_print(const gpu_work *work);

/* The member "cuda" of the open JSON object. */
void gpu_work_print_json(const gpu_work *work);

#endif
