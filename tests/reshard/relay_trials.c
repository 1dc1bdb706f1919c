#include "reshard/relay_trials.h"

#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/status.h"
#include "reshard/random_move.h"
#include "support/effort.h"

enum {
    LARGEST_BATCH = 9,
    MOST_RANKS = 8
};

static bool has_tree(size_t count, const tsr_move *moves, const trial_opts *trial)
{
    tsr_plan_opts opts = {.struct_size = sizeof opts,
                          .scratch_limit = trial->scratch_limit,
                          .ranks_per_node = trial->ranks_per_node,
                          .round_cost = trial->round_cost};
    tsr_plan *plan;
    char *text = NULL;
    if (tsr_plan_create(count, moves, &opts, &plan) != TSR_OK ||
        tsr_plan_to_text(plan, &text) != TSR_OK)
        abort();
    bool found = strstr(text, "relayed") != NULL;
    tsr_text_free(text);
    tsr_plan_destroy(plan);
    return found;
}

static trial_opts random_opts(random_moves *source)
{
    static const size_t limits[] = {0, 0, 4096, 1 << 14};
    static const double round_costs[] = {8, 64, 512, 4096};
    int dice = random_below(&source->state, 1 << 10);
    bool in_place = (dice >> 8) == 0;
    return (trial_opts){.seed = source->state % 1000000,
                        .scratch_limit = limits[dice & 3],
                        .ranks_per_node = 1 + (dice >> 2 & 1),
                        .round_cost = round_costs[dice >> 3 & 3] * source->scale,
                        .shared = dice >> 5 & 1,
                        .strided = dice >> 6 & 1 && !in_place,
                        .workspace = dice >> 7 & 1,
                        .in_place = in_place,
                        .may_lack_scratch = true};
}

/* Batches repeat some of their moves, and some have a move of any kind among those to replicas. */
tsr_status try_random_relays(const trial_rank *rank)
{
    const char *seed = getenv("TESSERA_TEST_SEED");
    random_moves source = {.state = tsri_hash(seed ? strtoull(seed, NULL, 10) : 0, 30),
                           .ranks = tsr_context_size(rank->context)};
    tsr_status status = TSR_OK;
    int trials = rank->memory->kind == TSR_MEMORY_HOST ? 32 : 12; /* The stand-ins are slow. */
    for (int tried = 0; tried < test_draws(trials) && status == TSR_OK;) {
        tsr_move moves[LARGEST_BATCH];
        size_t distinct = 1 + (size_t)tried % 3;
        size_t count = distinct * (tried % 2 ? 3 : 1);
        source.scale = 1 + tried % 5;
        source.often_dealt = tried % 4 == 0;
        source.often_fused = tried % 4 == 1;
        for (size_t m = 0; m < count; m++) {
            source.to_replicas = m != 1;
            moves[m] = m < distinct ? random_move(&source) : moves[m - distinct];
        }
        trial_opts opts = random_opts(&source);
        if (has_tree(count, moves, &opts)) {
            status = trial_run(rank, count, moves, &opts);
            tried++;
        }
        for (size_t m = 0; m < distinct; m++)
            destroy_move(&moves[m]);
    }
    return status;
}

static tsr_layout *on_grid(int first_rank, int rows, int columns, const tsr_placement *placements)
{
    int ranks[MOST_RANKS];
    for (int i = 0; i < rows * columns; i++)
        ranks[i] = first_rank + i;
    tsr_mesh *mesh;
    tsr_layout *layout;
    if (tsr_mesh_create(2, (int[]){rows, columns}, ranks, NULL, &mesh) != TSR_OK ||
        tsr_layout_create(mesh, 2, (int64_t[]){1001, 640}, 2, placements, NULL, &layout) != TSR_OK)
        abort();
    tsr_mesh_destroy(mesh);
    return layout;
}

/* With pieces that are long enough to travel in place or be exposed. */
tsr_status try_long_relays(const trial_rank *rank)
{
    const tsr_placement all = tsr_replicate();
    const tsr_placement rows[] = {all, tsr_shard(0)};
    const tsr_placement columns[] = {all, tsr_shard(1)};
    const tsr_placement terms[] = {all, tsr_partial(TSR_SUM)};
    const tsr_placement copies[] = {all, all};
    const struct {
        tsr_move move;
        trial_opts opts;
    } trials[] = {
        {{on_grid(0, 1, 2, rows), on_grid(2, 4, 1, rows), TSR_F32, TSR_F32, "a chain"},
         {.ranks_per_node = 1, .least_rounds = 4}},
        {{on_grid(0, 1, 1, rows), on_grid(1, 7, 1, rows), TSR_F32, TSR_F32, "two trees"},
         {.ranks_per_node = 1, .least_rounds = 4, .round_cost = 4 << 20}},
        {{on_grid(0, 1, 1, rows), on_grid(2, 2, 2, columns), TSR_BF16, TSR_F32, "widened"},
         {.ranks_per_node = 2, .least_rounds = 2, .shared = true}},
        {{on_grid(0, 1, 1, rows), on_grid(2, 2, 2, copies), TSR_F32, TSR_F32, "fanned out"},
         {.ranks_per_node = 2, .least_rounds = 3, .scratch_limit = 1 << 18}},
        {{on_grid(0, 1, 6, rows), on_grid(0, 1, 6, copies), TSR_F32, TSR_F32, "gathered"},
         {.ranks_per_node = 3, .least_rounds = 2, .round_cost = 512}},
        {{on_grid(0, 1, 2, terms), on_grid(2, 4, 1, rows), TSR_F32, TSR_BF16, "from windows"},
         {.ranks_per_node = 1, .least_rounds = 2, .scratch_limit = 1 << 20}},
    };
    tsr_status status = TSR_OK;
    for (size_t i = 0; i < TSRI_COUNT(trials); i++) {
        const tsr_mesh *servers = tsr_layout_mesh(trials[i].move.to);
        int last = tsr_mesh_rank(servers, tsr_mesh_size(servers) - 1);
        if (status == TSR_OK && last < tsr_context_size(rank->context))
            status = trial_run(rank, 1, &trials[i].move, &trials[i].opts);
        destroy_move(&trials[i].move);
    }
    return status;
}
