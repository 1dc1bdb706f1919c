/* The conformance suite. TESSERA_TEST_SEED picks other random moves. */
#include <stdio.h>
#include <stdlib.h>

#include "base/integer.h"
#include "base/status.h"
#include "collective/dynamic_trials.h"
#include "collective/scenarios.h"
#include "reshard/random_move.h"
#include "reshard/relay_trials.h"
#include "reshard/trial.h"
#include "support/effort.h"
#include "sync/trials.h"

enum {
    LARGEST_BATCH = 24
};

static random_moves source_for(const trial_rank *rank, uint64_t stream, int scale)
{
    const char *seed = getenv("TESSERA_TEST_SEED");
    return (random_moves){.state = tsri_hash(seed ? strtoull(seed, NULL, 10) : 0, stream),
                          .ranks = tsr_context_size(rank->context),
                          .scale = scale};
}

/* A batch repeats its first `distinct` moves, as a model repeats its layers. */
static tsr_status run_repeating(const trial_rank *rank, random_moves source, int trials,
                                size_t batch, size_t distinct)
{
    static const size_t limits[] = {0, 0, 4096, 1 << 16};
    for (int i = 0; i < test_draws(trials); i++) {
        tsr_move moves[LARGEST_BATCH];
        for (size_t m = 0; m < batch; m++)
            moves[m] = m < distinct ? random_move(&source) : moves[m - distinct];
        int dice = random_below(&source.state, 1 << 12);
        trial_opts opts = {.seed = source.state % 1000000,
                           .scratch_limit = limits[dice & 3] * (size_t)source.scale,
                           .ranks_per_node = dice >> 2 & 3,
                           .reproducible = (dice >> 4 & 3) == 0,
                           .shared = dice >> 6 & 1,
                           .strided = dice >> 7 & 1,
                           .workspace = dice >> 8 & 1,
                           .eager = (dice >> 9 & 3) == 0,
                           .native_reductions = (dice >> 4 & 3) == 1,
                           .check_once = dice >> 11 & 1};
        tsr_status status = trial_run(rank, batch, moves, &opts);
        for (size_t m = 0; m < distinct; m++)
            destroy_move(&moves[m]);
        TSRI_TRY(status);
    }
    return TSR_OK;
}

static tsr_status run_random(const trial_rank *rank, random_moves source, int trials, size_t batch)
{
    return run_repeating(rank, source, trials, batch, batch);
}

static tsr_status random_layers(const trial_rank *rank)
{
    TSRI_TRY(run_repeating(rank, source_for(rank, 5, 1), 12, LARGEST_BATCH, 3));
    return run_repeating(rank, source_for(rank, 6, 8), 4, 8, 2);
}

static tsr_status random_pairs(const trial_rank *rank)
{
    return run_random(rank, source_for(rank, 1, 1), 200, 1);
}

static tsr_status random_batches(const trial_rank *rank)
{
    return run_random(rank, source_for(rank, 2, 1), 8, LARGEST_BATCH);
}

static tsr_status random_large_pairs(const trial_rank *rank)
{
    return run_random(rank, source_for(rank, 3, 24), 16, 1);
}

static tsr_status random_large_batches(const trial_rank *rank)
{
    return run_random(rank, source_for(rank, 4, 16), 3, 8);
}

static tsr_status random_dealt_pairs(const trial_rank *rank)
{
    for (int scale = 1; scale <= 16; scale *= 4) {
        random_moves source = source_for(rank, 6 + (uint64_t)scale, scale);
        source.often_dealt = true;
        TSRI_TRY(run_random(rank, source, 48 / scale + 8, 1));
    }
    return TSR_OK;
}

static tsr_layout *on_line(int ranks, int64_t rows, int64_t columns, tsr_placement placement)
{
    tsr_mesh *mesh;
    tsr_layout *layout;
    if (tsr_mesh_create(1, &ranks, NULL, NULL, &mesh) != TSR_OK ||
        tsr_layout_create(mesh, 2, (int64_t[]){rows, columns}, 1, &placement, NULL, &layout) !=
            TSR_OK)
        abort();
    tsr_mesh_destroy(mesh);
    return layout;
}

static tsr_status run_on_line(const trial_rank *rank, int ranks, int64_t rows, int64_t columns,
                              tsr_dtype dtype, tsr_placement from, tsr_placement to,
                              trial_opts opts)
{
    tsr_move move = {on_line(ranks, rows, columns, from), on_line(ranks, rows, columns, to), dtype,
                     dtype, NULL};
    tsr_status status = trial_run(rank, 1, &move, &opts);
    destroy_move(&move);
    return status;
}

static tsr_status every_dtype_and_reduction(const trial_rank *rank)
{
    for (tsr_dtype dtype = TSR_BOOL; dtype <= TSR_C128; dtype++) {
        for (tsr_op op = TSR_SUM; op <= TSR_ALL; op++) {
            if ((op == TSR_AVG && dtype < TSR_F8E4M3) ||
                ((op == TSR_MAX || op == TSR_MIN) && dtype >= TSR_C64))
                continue;
            tsr_placement to = (dtype + op) % 2 ? tsr_replicate() : tsr_shard(0);
            TSRI_TRY(
                run_on_line(rank, 3, 6, 11, dtype, tsr_partial(op), to, (trial_opts){.seed = op}));
        }
    }
    return TSR_OK;
}

/* Long enough to be lent, attached and split, with rows both long and short. */
static tsr_status long_collectives(const trial_rank *rank)
{
    const tsr_placement ends[][2] = {
        {tsr_shard(0), tsr_replicate()},      {tsr_shard(1), tsr_replicate()},
        {tsr_shard(0), tsr_shard(1)},         {tsr_partial(TSR_SUM), tsr_replicate()},
        {tsr_partial(TSR_SUM), tsr_shard(0)}, {tsr_partial(TSR_MAX), tsr_shard(1)}};
    for (size_t i = 0; i < TSRI_COUNT(ends); i++) {
        TSRI_TRY(run_on_line(rank, 2, 600, 514, TSR_F32, ends[i][0], ends[i][1],
                             (trial_opts){.shared = i % 2}));
        TSRI_TRY(run_on_line(rank, 4, 4096, 36, TSR_I32, ends[i][0], ends[i][1],
                             (trial_opts){.shared = i % 2 == 0}));
    }
    return TSR_OK;
}

/* A rank has more cycles in these than a task has dimensions. */
static tsr_status deal_eight_dimensions(const trial_rank *rank)
{
    static const int64_t shape[TSR_MAX_DIMS] = {3, 2, 2, 3, 2, 13, 17, 19};
    const tsr_placement placements[2][2] = {{tsr_shard_cyclic(7, 2), tsr_shard_cyclic(5, 2)},
                                            {tsr_shard_cyclic(6, 2), tsr_shard_cyclic(7, 1)}};
    tsr_mesh *mesh;
    tsr_layout *layouts[2] = {0};
    TSRI_TRY(tsr_mesh_create(2, (int[]){2, 2}, NULL, NULL, &mesh));
    for (int i = 0; i < 2; i++)
        (void)tsr_layout_create(mesh, TSR_MAX_DIMS, shape, 2, placements[i], NULL, &layouts[i]);
    tsr_mesh_destroy(mesh);
    const tsr_move move = {layouts[0], layouts[1], TSR_I16, TSR_I16, NULL};
    const tsr_status status = trial_run(rank, 1, &move, &(trial_opts){.strided = true});
    destroy_move(&move);
    return status;
}

/* With blocks long enough to be attached, and with single elements. */
static tsr_status long_dealt_moves(const trial_rank *rank)
{
    const tsr_placement ends[][2] = {{tsr_shard_cyclic(0, 7), tsr_shard_cyclic(0, 5)},
                                     {tsr_shard_cyclic(1, 256), tsr_shard_cyclic(1, 384)},
                                     {tsr_shard_cyclic(1, 1), tsr_shard_zigzag(0)},
                                     {tsr_shard_zigzag(1), tsr_replicate()},
                                     {tsr_shard(0), tsr_shard_cyclic(0, 2)},
                                     {tsr_partial(TSR_SUM), tsr_shard_cyclic(1, 200)}};
    for (size_t i = 0; i < TSRI_COUNT(ends); i++)
        TSRI_TRY(run_on_line(rank, 2, 151, 3333, TSR_F32, ends[i][0], ends[i][1],
                             (trial_opts){.shared = i == 2}));
    return deal_eight_dimensions(rank);
}

static tsr_status many_small_tensors(const trial_rank *rank)
{
    enum {
        COUNT = 150
    };
    tsr_move moves[COUNT];
    for (int i = 0; i < COUNT; i++)
        moves[i] =
            (tsr_move){on_line(4, 8 + i % 3, 130, i % 5 ? tsr_shard(0) : tsr_partial(TSR_SUM)),
                       on_line(4, 8 + i % 3, 130, tsr_replicate()), i % 2 ? TSR_F64 : TSR_BF16,
                       TSR_DTYPE_NONE, NULL};
    tsr_status status = trial_run(rank, COUNT, moves, &(trial_opts){.shared = true});
    for (int i = 0; i < COUNT; i++)
        destroy_move(&moves[i]);
    return status;
}

/* Stores that need windows, in waves with moves that need none. Nodes add windows of their sums. */
static tsr_status windows_in_a_batch(const trial_rank *rank)
{
    tsr_placement sum = tsr_partial(TSR_SUM);
    tsr_move moves[] = {
        {on_line(4, 8, 30, tsr_shard(0)), on_line(4, 8, 30, tsr_replicate()), TSR_I32, 0, NULL},
        {on_line(6, 67, 130, sum), on_line(2, 67, 130, tsr_shard(1)), TSR_F32, 0, NULL},
        {on_line(6, 5, 3001, sum), on_line(6, 5, 3001, tsr_replicate()), TSR_BF16, TSR_F32, NULL},
        {on_line(6, 66, 130, sum), on_line(6, 66, 130, tsr_shard(0)), TSR_F32, 0, NULL}};
    tsr_status status = TSR_OK;
    for (int per_node = 3; per_node <= 6 && status == TSR_OK; per_node += 3)
        status = trial_run(rank, TSRI_COUNT(moves), moves,
                           &(trial_opts){.scratch_limit = 8192,
                                         .ranks_per_node = per_node,
                                         .shared = per_node == 6,
                                         .strided = true,
                                         .workspace = true,
                                         .least_rounds = 7});
    for (size_t i = 0; i < TSRI_COUNT(moves); i++)
        destroy_move(&moves[i]);
    return status;
}

static tsr_status random_in_place(const trial_rank *rank)
{
    static const size_t limits[] = {0, 2048, 4096, 1 << 14};
    random_moves source = source_for(rank, 7, 1);
    for (int i = 0; i < test_draws(100); i++) {
        tsr_move moves[6];
        size_t distinct = i % 8 ? 1 : 3;
        size_t count = i % 4 ? 1 : 2 * distinct;
        source.scale = 1 + i % 5;
        for (size_t m = 0; m < count; m++)
            moves[m] = m < distinct ? random_move(&source) : moves[m - distinct];
        int dice = random_below(&source.state, 1 << 10);
        trial_opts opts = {.seed = source.state % 1000000,
                           .scratch_limit = limits[dice & 3],
                           .ranks_per_node = dice >> 2 & 3,
                           .shared = dice >> 4 & 1,
                           .workspace = dice >> 5 & 1,
                           .eager = (dice >> 6 & 3) == 0,
                           .native_reductions = dice >> 8 & 1,
                           .in_place = true,
                           .may_lack_scratch = true};
        tsr_status status = trial_run(rank, count, moves, &opts);
        for (size_t m = 0; m < distinct; m++)
            destroy_move(&moves[m]);
        TSRI_TRY(status);
    }
    return TSR_OK;
}

/* These fit a limit that is a small share of the tensor, whatever its shape. */
static tsr_status collectives_in_place(const trial_rank *rank)
{
    const tsr_placement sum = tsr_partial(TSR_SUM);
    const tsr_placement all = tsr_replicate();
    const tsr_placement ends[][2] = {
        {sum, all},          {sum, tsr_shard(0)},          {sum, tsr_shard(1)},
        {tsr_shard(0), all}, {tsr_shard(1), all},          {all, tsr_shard(0)},
        {all, tsr_shard(1)}, {tsr_shard(0), tsr_shard(1)}, {tsr_shard(1), tsr_shard(0)}};
    static const int64_t shapes[][2] = {{240, 240}, {4, 12000}, {12000, 4}, {251, 227}};
    for (size_t i = 0; i < TSRI_COUNT(ends) * TSRI_COUNT(shapes); i++) {
        const tsr_placement *end = ends[i / TSRI_COUNT(shapes)];
        const int64_t *shape = shapes[i % TSRI_COUNT(shapes)];
        TSRI_TRY(run_on_line(
            rank, i % 3 ? 4 : 2, shape[0], shape[1], TSR_F32, end[0], end[1],
            (trial_opts){.scratch_limit = i % 5 ? 16384 : 0, .shared = i % 2, .in_place = true}));
    }
    return TSR_OK;
}

enum {
    IN_FLIGHT = 3,
    COLUMNS = 3000
};

/* Plan i gathers a row from each of the first 2 + i ranks. */
static tsr_status prepare_gather(const trial_rank *rank, int i, tsr_executor **executor,
                                 tsr_buffers *buffers)
{
    tsr_move move = {on_line(2 + i, 2 + i, COLUMNS, tsr_shard(0)),
                     on_line(2 + i, 2 + i, COLUMNS, tsr_replicate()), TSR_I32, TSR_I32, NULL};
    tsr_executor_opts opts = {.struct_size = sizeof opts, .memory = rank->memory->kind};
    int32_t row[COLUMNS];
    for (int c = 0; c < COLUMNS; c++)
        row[c] = (tsr_context_rank(rank->context) * COLUMNS + c) * (i + 1);
    void *source = rank->memory->allocate(sizeof row);
    rank->memory->copy(source, row, sizeof row);
    *buffers = (tsr_buffers){source, rank->memory->allocate((size_t)(2 + i) * sizeof row)};
    tsr_plan *plan;
    tsr_status status = tsr_plan_create(1, &move, NULL, &plan);
    destroy_move(&move);
    if (status == TSR_OK)
        status = tsr_executor_create(rank->context, plan, &opts, executor);
    tsr_plan_destroy(plan);
    return status;
}

static tsr_status check_gather(const trial_rank *rank, int i, const tsr_buffers *buffers)
{
    int32_t all[(IN_FLIGHT + 1) * COLUMNS];
    if (tsr_context_rank(rank->context) >= 2 + i)
        return TSR_OK;
    rank->memory->copy(all, buffers->target, (size_t)(2 + i) * COLUMNS * sizeof *all);
    for (int k = 0; k < (2 + i) * COLUMNS; k++)
        if (all[k] != k * (i + 1))
            return tsri_fail(TSR_ERR_MISMATCH, "element %d of plan %d is %d", k, i, all[k]);
    return TSR_OK;
}

/* Odd ranks poll and even ranks wait, each from the last plan to the first. */
static tsr_status plans_in_flight(const trial_rank *rank)
{
    tsr_executor *executors[IN_FLIGHT] = {0};
    tsr_buffers buffers[IN_FLIGHT] = {0};
    tsr_status status = TSR_OK;
    for (int i = 0; i < IN_FLIGHT && status == TSR_OK; i++)
        status = prepare_gather(rank, i, &executors[i], &buffers[i]);
    for (int i = 0; i < IN_FLIGHT && status == TSR_OK; i++)
        status = tsr_executor_start(executors[i], &buffers[i], rank->stream);
    for (int i = IN_FLIGHT - 1; i >= 0 && status == TSR_OK; i--) {
        for (bool done = tsr_context_rank(rank->context) % 2 == 0; !done && status == TSR_OK;)
            status = tsr_executor_test(executors[i], &done);
        if (status == TSR_OK && tsr_context_rank(rank->context) % 2 == 0)
            status = tsr_executor_wait(executors[i]);
        if (status == TSR_OK)
            status = check_gather(rank, i, &buffers[i]);
    }
    for (int i = 0; i < IN_FLIGHT; i++) {
        tsr_executor_destroy(executors[i]);
        rank->memory->release((void *)buffers[i].source);
        rank->memory->release(buffers[i].target);
    }
    return status;
}

/* Terms whose sum depends on the order: only ((a + b) + c) + ... gives the expected bits. */
static tsr_status reproducible_sums(const trial_rank *rank)
{
    enum {
        COUNT = 6000
    };
    float values[COUNT];
    int own = tsr_context_rank(rank->context);
    if (own >= TRIAL_RANKS)
        return TSR_OK;
    float want[COUNT] = {0};
    for (int r = 0; r < TRIAL_RANKS; r++) {
        for (int i = 0; i < COUNT; i++) {
            float term = 1.0F / (float)(1 + tsri_hash((uint64_t)r, (uint64_t)i) % 1000);
            want[i] += term;
            if (r == own)
                values[i] = term;
        }
    }
    tsr_move move = {on_line(TRIAL_RANKS, 60, 100, tsr_partial(TSR_SUM)),
                     on_line(TRIAL_RANKS, 60, 100, tsr_replicate()), TSR_F32, TSR_F32, NULL};
    tsr_buffers buffers = {rank->memory->allocate(sizeof want),
                           rank->memory->allocate(sizeof want)};
    rank->memory->copy((void *)buffers.source, values, sizeof want);
    tsr_status status = TSR_OK;
    for (size_t limit = 0; limit <= 4096 && status == TSR_OK; limit += 4096) {
        tsr_reshard_opts opts = {sizeof opts,         NULL, rank->stream, limit, rank->memory->kind,
                                 .reproducible = true};
        status = tsr_reshard(rank->context, 1, &move, &buffers, &opts);
        rank->memory->copy(values, buffers.target, sizeof want);
        for (int i = 0; i < COUNT && status == TSR_OK; i++)
            if (values[i] != want[i])
                status =
                    tsri_fail(TSR_ERR_MISMATCH, "element %d is %a, not %a", i, values[i], want[i]);
    }
    rank->memory->release((void *)buffers.source);
    rank->memory->release(buffers.target);
    destroy_move(&move);
    return status;
}

const trial_scenario trial_scenarios[TRIAL_SCENARIOS] = {
    {"random pairs", random_pairs},
    {"random batches", random_batches},
    {"random large pairs", random_large_pairs},
    {"random large batches", random_large_batches},
    {"random layers", random_layers},
    {"every dtype and reduction", every_dtype_and_reduction},
    {"long collectives", long_collectives},
    {"random dealt pairs", random_dealt_pairs},
    {"long dealt moves", long_dealt_moves},
    {"many small tensors", many_small_tensors},
    {"windows in a batch", windows_in_a_batch},
    {"random moves in place", random_in_place},
    {"collectives in place", collectives_in_place},
    {"random relays", try_random_relays},
    {"long relays", try_long_relays},
    {"plans in flight", plans_in_flight},
    {"reproducible sums", reproducible_sums},
    {"every collective algorithm", try_every_algorithm},
    {"collectives of every type and reduction", try_every_type},
    {"coalesced collectives and transfers", try_coalescing_and_transfers},
    {"all-to-alls with changing counts, and in place", try_dynamic_all_to_alls},
    {"quantised syncs", try_quantized_syncs},
    {"quantised checkpoints", try_quantized_checkpoints},
};
