/* Properties of the traffic of random plans, checked element by element. */
#include "base/integer.h"
#include "check/holding.h"
#include "reshard/lowering.h"
#include "reshard/random_move.h"
#include "support/layouts.h"
#include "support/table.h"

enum {
    MOST_RANKS = 64
};

static const struct cluster {
    const char *name;
    int ranks, ranks_per_node, moves;
    size_t scratch_limit;
} clusters[] = {
    {"8 ranks", 8, 0, 1500, 0},
    {"8 ranks under a cap", 8, 0, 500, 2048},
    {"12 ranks in nodes of 4", 12, 4, 800, 0},
    {"16 ranks in nodes of 3", 16, 3, 500, 0},
    {"64 ranks in nodes of 8", MOST_RANKS, 8, 150, 0},
};

/* Sets bit r of each element's word if rank r holds it. */
static uint64_t *holders_of(const tsr_layout *layout, int64_t elements)
{
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    uint64_t *holders = calloc((size_t)elements + 1, sizeof *holders);
    for (int position = 0; holders && position < tsr_mesh_size(mesh); position++) {
        holding held;
        assert_ok(holding_open(layout, position, &held));
        for (int64_t local = 0, global; local < held.count; local++) {
            holding_run(&held, local, &global);
            holders[global] |= UINT64_C(1) << tsr_mesh_rank(mesh, position);
        }
        holding_close(&held);
    }
    return holders;
}

static tsr_plan *plan_for(const struct cluster *c, const tsr_move *move, tsr_cost *cost)
{
    tsr_plan_opts opts = {.struct_size = sizeof opts,
                          .scratch_limit = c->scratch_limit,
                          .ranks_per_node = c->ranks_per_node};
    tsr_plan *plan;
    assert_ok(tsr_plan_create(1, move, &opts, &plan));
    *cost = (tsr_cost)TSR_COST_INIT;
    assert_ok(tsr_plan_cost(plan, cost));
    return plan;
}

static void check_floor(const struct cluster *c, const tsr_move *move)
{
    int64_t elements = 1;
    for (int d = 0; d < tsr_layout_ndim(move->from); d++)
        elements *= tsr_layout_shape(move->from)[d];
    uint64_t *have = holders_of(move->from, elements);
    uint64_t *want = holders_of(move->to, elements);
    uint64_t size = tsr_dtype_size(move->dtype);
    tsr_cost cost;
    tsr_plan *plan = plan_for(c, move, &cost);
    uint64_t nodes_lack = 0;
    for (int rank = 0; rank < c->ranks && have && want; rank++) {
        bool leads = c->ranks_per_node && rank % c->ranks_per_node == 0;
        uint64_t node = leads ? ((UINT64_C(1) << c->ranks_per_node) - 1) << rank : 0;
        uint64_t lacks = 0;
        for (int64_t e = 0; e < elements; e++) {
            lacks += (want[e] & ~have[e]) >> rank & 1;
            nodes_lack += (want[e] & node) && !(have[e] & node);
        }
        tsr_traffic traffic = TSR_TRAFFIC_INIT;
        assert_ok(tsr_plan_rank_traffic(plan, rank, &traffic));
        assert_int_equal(traffic.recv_bytes, lacks * size);
    }
    assert_int_equal(cost.max_recv_bytes, cost.floor_bytes);
    assert_int_equal(cost.cross_node_bytes, nodes_lack * size);
    tsr_plan_destroy(plan);
    free(have);
    free(want);
}

static void ranks_and_nodes_receive_what_they_lack(void **state)
{
    const struct cluster *c = *state;
    random_moves source = {.state = 1,
                           .ranks = c->ranks,
                           .scale = 1 + c->ranks / 32,
                           .no_partial = true,
                           .no_cast = true};
    for (int i = 0; i < c->moves; i++) {
        source.often_dealt = i % 3 == 0;
        tsr_move move = random_move(&source);
        check_floor(c, &move);
        destroy_move(&move);
    }
}

static void check_totals(const struct cluster *c, const tsr_move *move)
{
    tsr_cost cost;
    tsr_plan *plan = plan_for(c, move, &cost);
    tsr_traffic most = {0};
    tsr_traffic sum = {0};
    for (int rank = 0; rank < c->ranks; rank++) {
        tsr_traffic t = TSR_TRAFFIC_INIT;
        assert_ok(tsr_plan_rank_traffic(plan, rank, &t));
        most.recv_bytes = TSRI_MAX(most.recv_bytes, t.recv_bytes);
        most.send_bytes = TSRI_MAX(most.send_bytes, t.send_bytes);
        sum.recv_bytes += t.recv_bytes;
        sum.send_bytes += t.send_bytes;
        sum.recv_pieces += t.recv_pieces;
        sum.send_pieces += t.send_pieces;
    }
    assert_int_equal(sum.recv_bytes, sum.send_bytes);
    assert_int_equal(sum.recv_pieces, sum.send_pieces);
    assert_int_equal(sum.recv_bytes == 0, tsr_plan_step_count(plan) == 0);
    assert_true(most.recv_bytes >= cost.floor_bytes);
    if (tsr_plan_step_kind(plan, 0) != TSR_STEP_ALL_REDUCE) { /* That is charged by formula. */
        assert_int_equal(cost.max_recv_bytes, most.recv_bytes);
        assert_int_equal(cost.max_send_bytes, most.send_bytes);
        assert_int_equal(cost.total_bytes, sum.recv_bytes);
    }
    tsr_plan_destroy(plan);
}

static void totals_are_those_of_the_schedules(void **state)
{
    const struct cluster *c = *state;
    random_moves source = {.state = 2, .ranks = c->ranks, .scale = 8};
    for (int i = 0; i < c->moves; i++) {
        source.often_dealt = i % 3 == 0;
        tsr_move move = random_move(&source);
        check_totals(c, &move);
        destroy_move(&move);
    }
}

enum {
    NODE_RANKS = 4,
    TENSOR_BYTES = 96 * 96 * 4
};

#define NODE_1 "'ranks': [4, 5, 6, 7], "

/* In each, the ranks of node 1 together import `bytes`. */
static const struct import {
    const char *name;
    const char *from;
    const char *to;
    uint64_t bytes;
} imports[] = {
    {"from one rank", "'mesh': [1]", NODE_1 "'mesh': [4]", TENSOR_BYTES},
    {"from shards", "'mesh': [3], 'placements': ['S1']", NODE_1 "'mesh': [4]", TENSOR_BYTES},
    {"to replicas of shards", "'mesh': [4], 'placements': ['S1']",
     NODE_1 "'mesh': [2, 2], 'placements': ['R', 'S0']", TENSOR_BYTES},
    {"an all-gather", "'mesh': [8], 'placements': ['S0']", "'mesh': [8]", TENSOR_BYTES / 2},
    {"the half that one rank lacks", "'mesh': [2], 'ranks': [0, 4], 'placements': ['S0']",
     NODE_1 "'mesh': [4]", TENSOR_BYTES / 2},
};

static uint64_t bytes_from_other_nodes(const tsr_plan *plan, int rank)
{
    tsri_schedule schedule;
    uint64_t bytes = 0;
    assert_ok(tsri_lower_plan(&(tsri_lowering){.plan = plan, .rank = rank}, &schedule));
    for (const tsri_stage *stage = schedule.stages; stage; stage = stage->next)
        for (const tsri_phase *phase = stage->phases; phase; phase = phase->next)
            for (const tsri_channel *c = phase->inbound; c; c = c->next)
                for (int i = 0; i < c->peer_count; i++)
                    bytes += c->peers[i] / NODE_RANKS != rank / NODE_RANKS ? c->bytes : 0;
    tsri_schedule_finish(&schedule);
    return bytes;
}

static void all_ranks_of_a_node_import_equal_shares(void **state)
{
    const struct import *c = *state;
    tsr_move move = {layout_of("[96, 96]", c->from), layout_of("[96, 96]", c->to),
                     .dtype = TSR_F32};
    tsr_cost cost;
    tsr_plan *plan = plan_for(&(struct cluster){.ranks_per_node = NODE_RANKS}, &move, &cost);
    for (int rank = NODE_RANKS; rank < 2 * NODE_RANKS; rank++)
        assert_int_equal(bytes_from_other_nodes(plan, rank), c->bytes / NODE_RANKS);
    tsr_plan_destroy(plan);
    destroy_move(&move);
}

int main(void)
{
    return RUN_TABLE(clusters, ranks_and_nodes_receive_what_they_lack) +
           RUN_TABLE(clusters, totals_are_those_of_the_schedules) +
           RUN_TABLE(imports, all_ranks_of_a_node_import_equal_shares);
}
