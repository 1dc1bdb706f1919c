/* A sync's program: the moves and kernel tasks of one rank, and the arrays that they use. Making it
 * needs no context.
 *
 * Work is done in *waves*, each of which goes through the same steps and reuses one staging area.
 * A *unit* is work that must be in one wave, because its steps pass data through that area. Work
 * outside any unit is in wave 0. */
#ifndef TSRI_SYNC_PROGRAM_H
#define TSRI_SYNC_PROGRAM_H

#include "kernels/block_task.h"
#include "mapping/lowering.h"
#include "sync/coarsen.h"
#include "sync/survey.h"

/* Moves and tasks take turns. */
typedef enum tsri_sync_step {
    TSRI_CLEAR_STEP,    /* Tasks: zeroes the maxima and the source of padding. */
    TSRI_GATHER_STEP,   /* Moves: brings what cannot be quantised where it is. */
    TSRI_WIDEN_STEP,    /* Tasks: dequantises what will be quantised anew. */
    TSRI_MAXIMA_STEP,   /* Tasks: finds this rank's maxima of blocks that span shards. */
    TSRI_SHARE_STEP,    /* Moves: reduces those maxima. */
    TSRI_QUANTIZE_STEP, /* Tasks. */
    TSRI_SEND_STEP,     /* Moves: to the targets. */
    TSRI_FINISH_STEP,   /* Tasks: dequantises or rescales what has arrived. */
    TSRI_SYNC_STEPS
} tsri_sync_step;

/* The arrays that every program has. The caller's follow. */
enum {
    TSRI_NO_ARRAY,
    TSRI_CLEARED_AREA, /* Zeroed when a run begins. Its first bytes stay so, for padding. */
    TSRI_RESULT_AREA,  /* For reduced maxima. It is as long as the cleared area. */
    TSRI_STAGING_AREA,
    TSRI_FIRST_CALLER_ARRAY
};

/* A place in an array. */
typedef struct tsri_address {
    size_t array;
    int64_t offset; /* In bytes. */
} tsri_address;

typedef enum tsri_task_operand {
    TSRI_WIDE,
    TSRI_VALUES,
    TSRI_SCALES,
    TSRI_ZERO_POINTS,
    TSRI_MAXIMA,
    TSRI_GLOBAL_IN, /* The global maximum, or the global scale. */
    TSRI_GLOBAL_OUT,
    TSRI_FACTORS,
    TSRI_TASK_OPERANDS
} tsri_task_operand;

typedef struct tsri_sync_task {
    tsri_block_task task; /* Its pointers are set before each run. */
    tsri_address operands[TSRI_TASK_OPERANDS];
    size_t step; /* Counted through all the waves. */
} tsri_sync_task;

/* What a rank is charged. Every rank computes the same for it. */
typedef struct tsri_rank_use {
    size_t wave;      /* Its latest. */
    uint64_t bytes;   /* Staged in that wave. */
    uint64_t pending; /* Of the open unit. */
    uint64_t fullest; /* The most that any wave stages. */
    uint64_t maxima;  /* Their bytes in the cleared area. */
} tsri_rank_use;

typedef struct tsri_program {
    int rank;
    int rank_count;
    int highest_rank; /* Of any array. With no context, `rank_count` is far higher. */
    size_t scratch_limit;
    uint64_t wave_bytes; /* The staging that a wave should stay within. */
    bool *takes_part;    /* By rank: it holds some of a target, or of a source that one needs. */
    tsri_survey *survey; /* If set, it is told what is carried, and nothing is added. */

    /* An array is the caller's, or lies at an address in an earlier one. */
    tsr_named_tensor *arrays;
    tsri_address *homes;
    size_t array_count;
    size_t array_capacity[2];

    tsri_move_list list; /* Its moves join arrays. Each one's `number` is its step. */
    tsri_sync_task *tasks;
    size_t task_count;
    size_t task_capacity;
    uint8_t *task_steps; /* By wave: bit i is set if some rank has tasks in step i. */
    size_t wave_count;
    size_t wave_capacity;
    uint64_t cleared_bytes;
    uint64_t staging_bytes;
    size_t window_count;
    bool is_cramped; /* The limit made too many windows or waves, so lowering gave up. */
    uint64_t hash;   /* Of the tasks of all ranks. */

    /* The open unit. */
    int depth;
    size_t first_array, first_move, first_task;
    uint8_t unit_steps;
    int *unit_ranks;
    int unit_rank_count;
    tsri_rank_use *uses; /* By rank. */
    uint64_t *staged;    /* By wave: this rank's bytes. */
    size_t staged_capacity;

    tsri_table coarsened;
    tsri_arena arena;
} tsri_program;

/* A `rank` of -1 holds nothing. Finish the program even after a failure. */
tsr_status tsri_program_init(tsri_program *program, int rank, int rank_count, size_t scratch_limit);
void tsri_program_finish(tsri_program *program);

/* The scratch that the areas take on this rank. */
uint64_t tsri_program_area_bytes(const tsri_program *program);

/* The part of the scratch limit that is left for the moves, on every rank. */
size_t tsri_program_limit_of_moves(const tsri_program *program);

/* 0 if every rank keeps within the scratch limit. Otherwise a higher one, which is worth trying. */
size_t tsri_program_better_limit(const tsri_program *program);

/* Counts a cut of a box that needs about `expected` windows. It fails if they are too many. */
tsr_status tsri_program_add_window(tsri_program *program, uint64_t expected);

/* Keeps the tensor's layout, name and strides. `home` is all zeros for the caller's. */
tsr_status tsri_program_add_array(tsri_program *program, const tsr_named_tensor *tensor,
                                  tsri_address home, size_t *out);

/* NULL if the array has no address. */
static inline char *tsri_program_address(const tsri_program *program, tsri_address address)
{
    uintptr_t base = (uintptr_t)program->arrays[address.array].data;
    return base ? (char *)(base + (uintptr_t)address.offset) : NULL;
}

/* The room that so many elements take in scratch. */
uint64_t tsri_staged_bytes(uint64_t count, tsr_dtype dtype);

/* The room that this rank's part of a row-major array takes in scratch. */
uint64_t tsri_program_local_bytes(const tsri_program *program, size_t array);

/* No rank has more elements than this. */
uint64_t tsri_longest_shard(const tsr_layout *layout);

/* Adds a row-major array in the staging area, to the open unit. */
tsr_status tsri_program_stage(tsri_program *program, const char *name, const tsr_layout *layout,
                              tsr_dtype dtype, size_t *out);

/* Adds the moves of a piece whose source is an array, or TSR_PADDING. With no piece, it moves all
 * of `source`. */
tsr_status tsri_program_move(tsri_program *program, tsri_sync_step step, const tsri_piece *piece,
                             size_t source, size_t target);

/* Every rank calls this where any may add tasks. `what` tells such places apart. */
void tsri_program_expect_tasks(tsri_program *program, tsri_sync_step step, uint64_t what);
tsr_status tsri_program_add_task(tsri_program *program, const tsri_sync_task *task);

/* Units may nest, and the outermost counts. Ending it gives it the first wave in which all its
 * ranks have room. */
void tsri_program_begin_unit(tsri_program *program);
tsr_status tsri_program_end_unit(tsri_program *program);

/* tsri_coarsen(), once for each layout and way. The result is the program's. */
tsr_status tsri_program_coarsen(tsri_program *program, const tsr_layout *layout,
                                const tsri_coarsening *how, const tsr_layout **out);

/* Takes over a new layout, which may be NULL after the failure `status`. */
tsr_status tsri_program_adopt(tsri_program *program, tsr_status status, tsr_layout *layout,
                              const tsr_layout **out);

#endif
