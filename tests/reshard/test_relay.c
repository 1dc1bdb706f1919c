/* Relays between nodes: what is planned, what is counted, and whom a stalled one blames. Their
 * values are checked by the conformance suite. */
#include <stdatomic.h>
#include <unistd.h>

#include <tessera/tessera.h>

#include "base/status.h"
#include "reshard/lowering.h"
#include "reshard/random_move.h"
#include "support/allocations.h"
#include "support/layouts.h"
#include "support/table.h"
#include "support/thread_transport.h"

enum {
    MOST_RANKS = 512,
    MOST_LAYERS = 64
};

/* Trainers on the first ranks, and replicas of `tp` ranks on the next. */
typedef struct weight_sync {
    const char *name;
    int64_t rows, columns;
    const char *from; /* On a mesh of 1 x trainers. */
    const char *to;   /* On replicas x tp. */
    int trainers, replicas, tp, ranks_per_node, layers;
    tsr_dtype to_dtype;
    const char *relay; /* What the text says, or NULL for a direct exchange. */
    int most_sent;     /* In floors. */
    int copies_sent;   /* By all the trainers together. */
} weight_sync;

#define CHAIN_OF(n) "relayed along a chain of " #n " nodes"
#define TREES_OF(n) "relayed down two trees of " #n " nodes"

static const weight_sync syncs[] = {
    {"column-parallel", 14336, 4096, "R,S0", "R,S0", 16, 32, 8, 8, 1, 0, CHAIN_OF(32), 1, 1},
    {"row-parallel", 4096, 14336, "R,S0", "R,S1", 16, 32, 8, 8, 1, 0, CHAIN_OF(32), 1, 1},
    {"replicated", 4096, 4096, "R,S0", "R,R", 16, 32, 8, 8, 1, 0, TREES_OF(32), 1, 1},
    {"widened", 4096, 14336, "R,S0", "R,S1", 16, 32, 8, 8, 1, TSR_F32, CHAIN_OF(32), 1, 1},
    {"narrowed", 4096, 14336, "R,S0", "R,S1", 16, 32, 8, 8, 1, TSR_F8E4M3, TREES_OF(32), 1, 1},
    {"four replicas a node", 4096, 14336, "R,S0", "R,S1", 16, 32, 2, 8, 1, 0, CHAIN_OF(8), 1, 1},
    {"two nodes a replica", 4096, 14336, "R,S0", "R,S1", 16, 16, 16, 8, 1, 0, CHAIN_OF(16), 1, 1},
    {"repeated heads", 512, 65536, "R,S0", "R,S0(block=128,repeat)", 16, 32, 8, 8, 1, 0,
     TREES_OF(32), 1, 1},
    {"fused with repeated heads", 4608, 4096, "R,S0",
     "R,S0(sections=[4096,256,256],block=128,repeat)", 16, 32, 8, 8, 1, 0, TREES_OF(32), 1, 1},
    {"from replicas", 4096, 14336, "R,R", "R,S1", 16, 32, 8, 8, 1, 0, CHAIN_OF(32), 1, 1},
    {"a small tensor", 1024, 1024, "R,S0", "R,S1", 16, 32, 8, 8, 1, 0, TREES_OF(32), 1, 1},
    {"many small tensors", 1024, 1024, "R,S0", "R,S1", 16, 32, 8, 8, 64, 0, CHAIN_OF(32), 1, 1},
    {"a tiny tensor", 64, 64, "R,S0", "R,S1", 16, 32, 8, 8, 1, 0, NULL, 16, 32},
    {"trainers to spare", 4096, 14336, "R,S0", "R,S1", 64, 4, 8, 8, 1, 0, NULL, 1, 4},
    {"no topology", 4096, 14336, "R,S0", "R,S1", 16, 32, 8, 0, 1, 0, NULL, 16, 32},
};

static tsr_layout *on_grid(const weight_sync *s, int first_rank, int rows, int columns,
                           const char *text)
{
    int ranks[MOST_RANKS];
    for (int i = 0; i < rows * columns; i++)
        ranks[i] = first_rank + i;
    int count;
    tsr_placement *placements;
    tsr_mesh *mesh;
    tsr_layout *layout;
    assert_ok(tsr_placements_from_text(text, &count, &placements));
    assert_ok(tsr_mesh_create(2, (int[]){rows, columns}, ranks, NULL, &mesh));
    assert_ok(tsr_layout_create(mesh, 2, (int64_t[]){s->rows, s->columns}, count, placements, NULL,
                                &layout));
    tsr_mesh_destroy(mesh);
    tsr_placements_free(placements);
    return layout;
}

static tsr_move move_of(const weight_sync *s, int first_server)
{
    return (tsr_move){on_grid(s, 0, 1, s->trainers, s->from),
                      on_grid(s, first_server, s->replicas, s->tp, s->to), TSR_BF16, s->to_dtype,
                      NULL};
}

static tsr_plan *plan_moves(size_t count, const tsr_move *moves, int ranks_per_node)
{
    tsr_plan_opts opts = {.struct_size = sizeof opts, .ranks_per_node = ranks_per_node};
    tsr_plan *plan;
    assert_ok(tsr_plan_create(count, moves, &opts, &plan));
    return plan;
}

static tsr_plan *plan_of(const weight_sync *s)
{
    tsr_move moves[MOST_LAYERS] = {move_of(s, s->trainers)};
    for (int i = 1; i < s->layers; i++)
        moves[i] = moves[0];
    tsr_plan *plan = plan_moves((size_t)s->layers, moves, s->ranks_per_node);
    destroy_move(moves);
    return plan;
}

static tsr_traffic traffic_of(const tsr_plan *plan, int rank)
{
    tsr_traffic traffic = TSR_TRAFFIC_INIT;
    assert_ok(tsr_plan_rank_traffic(plan, rank, &traffic));
    return traffic;
}

static uint64_t wire_bytes(const weight_sync *s)
{
    return (uint64_t)(s->rows * s->columns * s->layers) * (s->to_dtype == TSR_F8E4M3 ? 1 : 2);
}

static void assert_relay(const tsr_plan *plan, const char *relay)
{
    char *text;
    assert_ok(tsr_plan_to_text(plan, &text));
    if (relay ? !strstr(text, relay) : strstr(text, "relayed") != NULL)
        fail_msg("%s", text);
    tsr_text_free(text);
}

static void the_size_picks_the_relay_and_bounds_the_sending(void **state)
{
    const weight_sync *s = *state;
    tsr_plan *plan = plan_of(s);
    tsr_cost cost = TSR_COST_INIT;
    assert_ok(tsr_plan_cost(plan, &cost));
    assert_relay(plan, s->relay);
    uint64_t most_sent = 0;
    for (int rank = 0; rank < s->trainers + s->replicas * s->tp; rank++) {
        tsr_traffic traffic = traffic_of(plan, rank);
        most_sent = TSRI_MAX(most_sent, traffic.send_bytes);
        assert_int_equal(traffic.recv_bytes, rank < s->trainers ? 0 : cost.floor_bytes);
        if (rank < s->trainers)
            assert_int_equal(traffic.send_bytes * (uint64_t)s->trainers,
                             wire_bytes(s) * (uint64_t)s->copies_sent);
    }
    assert_int_equal(cost.max_send_bytes, most_sent);
    assert_true(most_sent <= (uint64_t)s->most_sent * cost.floor_bytes);
    tsr_plan_destroy(plan);
}

/* Alone, neither would load the trainers more than the servers. */
static void moves_from_one_source_are_judged_together(void **state)
{
    (void)state;
    weight_sync s = {NULL, 4096, 14336, "R,S0", "R,S1", 16, 2, 8, 8, .layers = 1};
    tsr_move moves[2] = {move_of(&s, 16)};
    s.to = "R,S0";
    moves[1] = move_of(&s, 32);
    for (size_t count = 1; count <= 2; count++) {
        tsr_plan *plan = plan_moves(count, moves, 8);
        assert_int_equal(traffic_of(plan, 5).send_bytes, wire_bytes(&s) / 16 * 2);
        tsr_plan_destroy(plan);
    }
    destroy_move(&moves[0]);
    destroy_move(&moves[1]);
}

static void a_thin_halo_is_not_worth_sharing(void **state)
{
    (void)state;
    weight_sync s = {NULL, 256, 64, "R,S0", "R,Ranges([0:130], [126:256])",
                     1,    1,   2,  2,      .layers = 1};
    tsr_move move = move_of(&s, 2);
    tsr_plan *plan = plan_moves(1, &move, 2);
    assert_int_equal(traffic_of(plan, 0).send_pieces, 2);
    assert_int_equal(traffic_of(plan, 2).send_bytes, 4 * 64 * 2);
    assert_int_equal(traffic_of(plan, 3).send_bytes, 0);
    tsr_plan_destroy(plan);
    destroy_move(&move);
}

typedef struct schedule_size {
    int phases, parts, beats;
} schedule_size;

static schedule_size size_of(const weight_sync *s, int rank)
{
    tsr_plan *plan = plan_of(s);
    tsri_schedule schedule;
    schedule_size size = {0};
    assert_ok(tsri_lower_plan(&(tsri_lowering){.plan = plan, .rank = rank}, &schedule));
    for (const tsri_stage *stage = schedule.stages; stage; stage = stage->next) {
        for (const tsri_phase *p = stage->phases; p; p = p->next, size.phases++) {
            size.beats += p->spread;
            for (int outbound = 0; outbound < 2; outbound++)
                for (const tsri_channel *c = outbound ? p->outbound : p->inbound; c; c = c->next)
                    for (const tsri_part *part = c->first; part; part = part->next)
                        size.parts++;
        }
    }
    tsri_schedule_finish(&schedule);
    tsr_plan_destroy(plan);
    return size;
}

static void a_schedule_grows_with_neither_layers_nor_beats(void **state)
{
    (void)state;
    weight_sync s = syncs[1];
    schedule_size one = size_of(&s, 100);
    s.layers = MOST_LAYERS;
    schedule_size many = size_of(&s, 100);
    assert_int_equal(one.parts, 2 * s.trainers);
    assert_int_equal(many.parts, one.parts);
    assert_int_equal(many.phases, 1);
    assert_true(one.beats > s.replicas && many.beats > 4 * one.beats);
}

static void a_node_fans_out_while_it_imports(void **state)
{
    (void)state;
    weight_sync s = {NULL, 4096, 14336, "R,S0", "R,R", 8, 1, 8, 8, .layers = 1};
    schedule_size large = size_of(&s, 9);
    assert_int_equal(large.phases, 1);
    assert_true(large.beats >= 3);
    s.rows = s.columns = 256;
    assert_int_equal(size_of(&s, 9).phases, 2);
    assert_int_equal(size_of(&s, 9).beats, 0);
}

typedef struct run {
    const weight_sync *job;
    const tsr_plan *plan;
    int stalled; /* The rank that never starts, or -1. */
    atomic_int failed;
    tsr_traffic counted[MOST_RANKS];
    char errors[MOST_RANKS][256];
} run;

static uint16_t value_at(int64_t row, int64_t column)
{
    return (uint16_t)tsri_hash((uint64_t)row, (uint64_t)column);
}

/* Writes a shard's values or, if `checks`, says whether it has them. */
static bool visit_shard(const tsr_layout *layout, int rank, uint16_t *data, bool checks)
{
    tsr_box box = {0};
    size_t count;
    bool right = tsr_layout_boxes(layout, rank, 1, &box, &count) == TSR_OK;
    for (int64_t row = 0; row < box.shape[0]; row++) {
        for (int64_t column = 0; column < box.shape[1]; column++, data++) {
            uint16_t value = value_at(box.offset[0] + row, box.offset[1] + column);
            *data = checks ? *data : value;
            right &= *data == value;
        }
    }
    return right;
}

static tsr_status run_and_check(run *r, tsr_context *context, tsr_executor *executor,
                                uint16_t *data)
{
    int rank = tsr_context_rank(context);
    const tsr_move *move = tsr_plan_move(r->plan, 0);
    bool trains = rank < r->job->trainers;
    if (trains)
        (void)visit_shard(move->from, rank, data, false);
    long allocations = allocations_by_this_thread();
    TSRI_TRY(tsr_executor_run(executor, &(tsr_buffers){trains ? data : NULL, trains ? NULL : data},
                              NULL));
    bool buffers_sends = tsr_context_size(context) <= THREAD_TRANSPORT_MAX_RANKS;
    if (allocations_by_this_thread() != allocations && !buffers_sends)
        return tsr_fail(TSR_ERR_MISMATCH, "the run allocated");
    if (!trains && !visit_shard(move->to, rank, data, true))
        return tsr_fail(TSR_ERR_MISMATCH, "rank %d has wrong values", rank);
    r->counted[rank] = (tsr_traffic)TSR_TRAFFIC_INIT;
    return tsr_executor_traffic(executor, &r->counted[rank]);
}

static tsr_status run_rank(tsr_context *context, void *user)
{
    run *r = user;
    int rank = tsr_context_rank(context);
    const tsr_move *move = tsr_plan_move(r->plan, 0);
    tsr_executor *executor;
    TSRI_TRY(tsr_executor_create(context, r->plan, NULL, &executor));
    int64_t count =
        tsr_layout_local_count(move->from, rank) + tsr_layout_local_count(move->to, rank);
    uint16_t *data = calloc((size_t)count, sizeof *data);
    tsr_status status = rank == r->stalled ? TSR_OK : run_and_check(r, context, executor, data);
    if (r->stalled >= 0) {
        (void)snprintf(r->errors[rank], sizeof *r->errors, "%s",
                       status == TSR_OK ? "" : tsr_last_error());
        atomic_fetch_add(&r->failed, 1);
        while (atomic_load(&r->failed) < tsr_context_size(context))
            usleep(1000);
        status = TSR_OK;
    }
    tsr_executor_destroy(executor);
    free(data);
    return status;
}

static const weight_sync runs[] = {
    {"columns, on threads", 2048, 1024, "R,S0", "R,S0", 4, 6, 2, 2, .layers = 1,
     .relay = CHAIN_OF(6)},
    {"rows, on threads", 1024, 2048, "R,S0", "R,S1", 4, 6, 2, 2, .layers = 1, .relay = CHAIN_OF(6)},
    {"down trees of an even size", 512, 256, "R,S0", "R,S1", 2, 12, 2, 2, .layers = 1,
     .relay = TREES_OF(12)},
    {"down trees of an odd size", 512, 256, "R,S0", "R,S0", 2, 13, 2, 2, .layers = 1,
     .relay = TREES_OF(13)},
    {"on a transport", 1024, 1024, "R,S0", "R,S1", 1, 3, 1, 1, .layers = 1, .relay = CHAIN_OF(3)},
};

static void counted_traffic_is_at_the_floor(void **state)
{
    const weight_sync *s = *state;
    tsr_plan *plan = plan_of(s);
    assert_relay(plan, s->relay);
    static run r;
    r = (run){s, plan, .stalled = -1};
    int size = s->trainers + s->replicas * s->tp;
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60};
    assert_ok((size > THREAD_TRANSPORT_MAX_RANKS ? tsr_launch_threads
                                                 : launch_on_transport)(size, &opts, run_rank, &r));
    uint64_t floor = wire_bytes(s) / (uint64_t)s->tp;
    for (int rank = 0; rank < size; rank++) {
        tsr_traffic planned = traffic_of(plan, rank);
        assert_memory_equal(&r.counted[rank], &planned, sizeof planned);
        assert_int_equal(planned.recv_bytes, rank < s->trainers ? 0 : floor);
        assert_true(planned.send_bytes <= floor);
    }
    tsr_plan_destroy(plan);
}

/* The last rank waits only for the one before it, which waits for the one that has stalled. */
static void a_stalled_relay_is_named_all_along_the_chain(void **state)
{
    (void)state;
    const weight_sync s = {NULL, 1024, 2048, "R,S0", "R,S1", 1, 5, 1, 1, .layers = 1};
    tsr_plan *plan = plan_of(&s);
    static run r;
    r = (run){&s, plan, .stalled = 3};
    assert_ok(tsr_launch_threads(
        6, &(tsr_context_opts){sizeof(tsr_context_opts), .timeout_seconds = 1}, run_rank, &r));
    for (int rank = 0; rank < 6; rank++)
        if (rank != r.stalled && !strstr(r.errors[rank], "waiting for rank 3"))
            fail_msg("rank %d: %s", rank, r.errors[rank]);
    tsr_plan_destroy(plan);
}

static tsr_status plan_and_preview(void *user)
{
    tsr_plan_opts opts = {.struct_size = sizeof opts, .ranks_per_node = 2};
    tsr_gpu_work work = TSR_GPU_WORK_INIT;
    tsr_plan *plan;
    TSRI_TRY(tsr_plan_create(1, user, &opts, &plan));
    tsr_status status = tsr_plan_gpu_work(plan, 4, &work);
    tsr_plan_destroy(plan);
    return status;
}

static void any_allocation_may_fail(void **state)
{
    (void)state;
    tsr_move move =
        move_of(&(weight_sync){NULL, 4096, 4096, "R,S0", "R,R", 2, 3, 2, .layers = 1}, 2);
    assert_survives_each_failed_allocation(plan_and_preview, &move);
    destroy_move(&move);
}

static void nccl_gets_long_beats_and_keeps_its_broadcast(void **state)
{
    (void)state;
    weight_sync s = syncs[1];
    s.layers = 32;
    tsr_plan *plan = plan_of(&s);
    tsr_gpu_work work = TSR_GPU_WORK_INIT;
    assert_ok(tsr_plan_gpu_work(plan, 100, &work));
    assert_in_range(traffic_of(plan, 100).recv_bytes / work.groups, 2 << 20, 8 << 20);
    tsr_plan_destroy(plan);

    plan = plan_of(&(weight_sync){NULL, 4096, 4096, "R,R", "R,R", 1, 6, 1, 1, .layers = 1});
    assert_ok(tsr_plan_gpu_work(plan, 3, &work));
    assert_int_equal(work.collectives, 1);
    assert_int_equal(work.sends + work.receives, 0);
    tsr_plan_destroy(plan);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(moves_from_one_source_are_judged_together),
        cmocka_unit_test(a_thin_halo_is_not_worth_sharing),
        cmocka_unit_test(a_schedule_grows_with_neither_layers_nor_beats),
        cmocka_unit_test(a_node_fans_out_while_it_imports),
        cmocka_unit_test(a_stalled_relay_is_named_all_along_the_chain),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(nccl_gets_long_beats_and_keeps_its_broadcast),
    };
    return RUN_TABLE(syncs, the_size_picks_the_relay_and_bounds_the_sending) +
           RUN_TABLE(runs, counted_traffic_is_at_the_floor) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
