/* The block tasks of one launch, each with the way that threads share it. To avoid confusion with
 * the blocks of a weight, a block of threads is called a CTA here. */
#ifndef TSRI_KERNELS_CUDA_BLOCK_TABLE_H
#define TSRI_KERNELS_CUDA_BLOCK_TABLE_H

#include <driver_types.h>

#include "kernels/block_task.h"

TSR_BEGIN_DECLS

enum {
    TSRI_CUDA_BLOCK_TASKS = 32,
    TSRI_CUDA_CTA_THREADS = 256,
    TSRI_CUDA_WARP = 32,
    /* A unit is so many adjacent columns. A warp's threads take adjacent units. */
    TSRI_CUDA_UNIT = 8,
    TSRI_CUDA_PAIR = 2 * TSRI_CUDA_UNIT,
    TSRI_CUDA_STRIP_ROWS = 4,
    TSRI_CUDA_HELD_BYTES = 128 /* Of wide elements, in the registers of one thread. */
};

/* A tile is a block, or a piece of one if its maximum is in memory. A team of threads takes it. */
typedef struct tsri_cuda_tiling {
    int64_t size[2];       /* Of a piece. */
    int64_t pieces[2];     /* In a block. */
    int64_t count[2];      /* Of tiles in the box. */
    int64_t rounds[2];     /* How often a team must fill its registers to see a tile. */
    int32_t round_step[2]; /* The rows and the columns that one round covers. */
    int32_t step[2];       /* Between a thread's units. One is zero. */
    uint8_t step_shift;    /* The other is 2 to this power. */
    uint8_t team_shift;    /* Likewise, the threads of a team. */
    uint8_t row_shift;     /* Likewise, those of them that share a row. */
} tsri_cuda_tiling;

/* A task that is not tiled is cut into strips, in which each row may have its own scales. A warp
 * takes a strip, which has TSRI_CUDA_STRIP_ROWS rows of 32 units, or to quantise, of 32 pairs. */
typedef struct tsri_cuda_block_record {
    tsri_block_task task;
    int64_t lead[2]; /* How far into its block the box begins. */
    int64_t strips_across;
    tsri_cuda_tiling tiling;
    bool tiled;
    /* A whole unit lies in one block, and is contiguous and aligned in every matrix. */
    bool vectors;
} tsri_cuda_block_record;

typedef struct tsri_cuda_block_table {
    uint32_t count;
    uint32_t end_cta[TSRI_CUDA_BLOCK_TASKS]; /* One past each record's last. */
    tsri_cuda_block_record records[TSRI_CUDA_BLOCK_TASKS];
} tsri_cuda_block_table;

tsr_status tsri_cuda_launch_blocks(const tsri_cuda_block_table *table, cudaStream_t stream);
tsr_status tsri_cuda_preload_block_kernel(void);

TSR_END_DECLS

#endif
