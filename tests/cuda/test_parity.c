/* Never behind plain NCCL: what eight ranks enqueue, as one node and as two. */
#include <nccl.h>

#include "base/integer.h"
#include "base/status.h"
#include "cuda/counted_run.h"
#include "reshard/random_move.h"
#include "support/effort.h"
#include "support/layouts.h"
#include "support/table.h"

#define ON_8(placement) "'mesh': [8], 'placements': ['" placement "']"
#define ON_2X4(placements) "'mesh': [2, 4], 'placements': [" placements "]"

static tsr_move move_of(const char *shape, const char *from, const char *to, tsr_dtype dtype)
{
    return (tsr_move){layout_of(shape, from), layout_of(shape, to), dtype, dtype, NULL};
}

static const struct one_call {
    const char *name;
    const char *from;
    const char *to;
    tsr_dtype dtype;
    bool native_reductions;
    uint64_t kernels; /* To pack blocks that are not contiguous. */
} one_calls[] = {
    {"all-gather", ON_8("S0"), ON_8("R"), TSR_BF16, false, 0},
    {"f32 all-reduce", ON_8("P"), ON_8("R"), TSR_F32, false, 0},
    {"f32 reduce-scatter", ON_8("P"), ON_8("S0"), TSR_F32, false, 0},
    {"bf16 all-reduce", ON_8("P"), ON_8("R"), TSR_BF16, true, 0},
    {"bf16 reduce-scatter", ON_8("P"), ON_8("S0"), TSR_BF16, true, 0},
    {"f16 all-reduce", ON_8("P"), ON_8("R"), TSR_F16, true, 0},
    {"f16 reduce-scatter", ON_8("P"), ON_8("S0"), TSR_F16, true, 0},
    {"avg all-reduce", ON_8("P(avg)"), ON_8("R"), TSR_F32, true, 0},
    {"avg reduce-scatter", ON_8("P(avg)"), ON_8("S0"), TSR_BF16, true, 0},
    {"max all-reduce", ON_8("P(max)"), ON_8("R"), TSR_BF16, true, 0},
    {"max reduce-scatter", ON_8("P(max)"), ON_8("S0"), TSR_F32, true, 0},
    {"min all-reduce", ON_8("P(min)"), ON_8("R"), TSR_F16, true, 0},
    {"all-reduce over two axes", ON_2X4("'P', 'P'"), ON_2X4("'R', 'R'"), TSR_F32, false, 0},
    {"all-reduce along one axis", ON_2X4("'P', 'S1'"), ON_2X4("'R', 'S1'"), TSR_F32, false, 0},
    {"all-reduce of replicas", ON_2X4("'R', 'P'"), ON_2X4("'R', 'R'"), TSR_F32, true, 0},
    {"i32 all-reduce of replicas", ON_2X4("'R', 'P'"), ON_2X4("'R', 'R'"), TSR_I32, false, 0},
    {"all-reduce of replicated pairs", ON_2X4("'P', 'R'"), ON_2X4("'R', 'R'"), TSR_F32, false, 0},
    {"all-to-all", ON_8("S0"), ON_8("S1"), TSR_BF16, false, 1},
    {"broadcast", "'mesh': [1], 'ranks': [5]", ON_8("R"), TSR_BF16, false, 0},
    {"broadcast from outside", "'mesh': [1], 'ranks': [7]", "'mesh': [7]", TSR_BF16, false, 0},
};

static void check_one_call(void **state)
{
    const struct one_call *c = *state;
    static const char *const shapes[] = {"[8, 8]", "[256, 264]"};
    for (int large = 0; large < 2; large++) {
        tsr_move move = move_of(shapes[large], c->from, c->to, c->dtype);
        for (int per_node = 0; per_node <= 4; per_node += 4) {
            counted_run run = {1, &move, per_node, c->native_reductions,
                               .eager = large == !per_node};
            count_run(&run);
            for (const emu_counters *got = run.counters; got < run.counters + COUNTED_RANKS;
                 got++) {
                assert_int_equal(got->nccl_collectives, 1);
                assert_int_equal(got->nccl_groups, 1);
                assert_int_equal(got->nccl_sends + got->nccl_receives, 0);
                assert_int_equal(got->launches, large ? c->kernels : 0);
            }
        }
        destroy_move(&move);
    }
}

/* The shorter buffer must lie at the rank's own block of the longer, which may take a copy. */
static void check_one_call_in_place(void **state)
{
    const struct one_call *c = *state;
    tsr_move move = move_of("[256, 264]", c->from, c->to, c->dtype);
    bool resizes = tsr_layout_local_count(move.from, 0) != tsr_layout_local_count(move.to, 0) &&
                   tsr_mesh_size(tsr_layout_mesh(move.from)) > 1;
    counted_run run = {1, &move, 4, c->native_reductions, .in_place = true};
    count_run(&run);
    for (int rank = 0; rank < COUNTED_RANKS; rank++) {
        const emu_counters *got = &run.counters[rank];
        assert_int_equal(got->nccl_collectives, 1);
        assert_int_equal(got->nccl_sends + got->nccl_receives, 0);
        assert_int_equal(got->launches, c->kernels + (resizes && rank > 0));
    }
    destroy_move(&move);
}

/* NCCL's own count of the bytes is the plan's. */
static void assert_sends_as_planned(const counted_run *run)
{
    for (int rank = 0; rank < COUNTED_RANKS; rank++) {
        assert_int_equal(run->counters[rank].nccl_collectives, 0);
        assert_int_equal(run->counters[rank].nccl_sent_bytes, run->planned[rank].send_bytes);
        assert_int_equal(run->counters[rank].nccl_received_bytes, run->planned[rank].recv_bytes);
    }
}

static void narrow_sums_keep_their_arithmetic_and_their_own_communicator(void **state)
{
    (void)state;
    tsr_move move = move_of("[256, 256]", ON_2X4("'S0', 'P'"), ON_2X4("'S0', 'R'"), TSR_BF16);
    for (int per_node = 0; per_node <= 4; per_node += 4) {
        counted_run run = {1, &move, .ranks_per_node = per_node};
        count_run(&run);
        assert_sends_as_planned(&run);
        for (int rank = 0; rank < COUNTED_RANKS; rank++)
            assert_int_equal(run.counters[rank].nccl_largest_send_comm, 4);
    }
    destroy_move(&move);
}

/* Two communicators need not add in the same order. */
static void a_float_sum_that_two_groups_share_is_not_left_to_nccl(void **state)
{
    (void)state;
    tsr_move move = move_of("[64, 64]", ON_2X4("'R', 'P'"), ON_2X4("'R', 'S0'"), TSR_F32);
    counted_run run = {1, .moves = &move};
    count_run(&run);
    assert_sends_as_planned(&run);
    destroy_move(&move);
}

static void an_exchange_uses_the_communicator_of_its_ranks(void **state)
{
    (void)state;
    tsr_move move = move_of("[60, 64]", "'mesh': [2], 'ranks': [6, 1], 'placements': ['S0']",
                            "'mesh': [3], 'ranks': [2, 7, 4], 'placements': ['S1']", TSR_I32);
    counted_run run = {1, .moves = &move};
    count_run(&run);
    assert_int_equal(run.counters[6].nccl_largest_send_comm, 5);
    destroy_move(&move);
}

static void nccl_before_2_28_gets_sends_for_an_all_to_all(void **state)
{
    (void)state;
    tsr_move move = move_of("[64, 64]", ON_8("S0"), ON_8("S1"), TSR_F32);
    counted_run run = {1, &move, .is_older_nccl = true};
    emu_set_nccl_version(NCCL_VERSION(2, 27, 3));
    count_run(&run);
    emu_set_nccl_version(0);
    assert_sends_as_planned(&run);
    destroy_move(&move);
}

static void an_average_of_six_is_within_the_verifiers_allowance(void **state)
{
    (void)state;
    tsr_move move =
        move_of("[60, 64]", "'mesh': [6], 'placements': ['P(avg)']", "'mesh': [6]", TSR_BF16);
    counted_run run = {1, &move, .native_reductions = true};
    count_run(&run);
    assert_int_equal(run.counters[0].nccl_all_reduces, 1);
    destroy_move(&move);
}

static void local_moves_leave_a_batchs_collectives_native(void **state)
{
    (void)state;
    tsr_move moves[] = {move_of("[64, 64]", ON_8("S0"), ON_8("R"), TSR_BF16),
                        move_of("[64]", ON_8("R"), ON_8("R"), TSR_F32),
                        move_of("[128, 64]", ON_8("S0"), ON_8("R"), TSR_BF16)};
    counted_run run = {TSRI_COUNT(moves), .moves = moves};
    count_run(&run);
    assert_int_equal(run.counters[3].nccl_all_gathers, 2);
    assert_int_equal(run.counters[3].nccl_groups, 1);
    assert_int_equal(run.counters[3].launches, 1);
    for (size_t i = 0; i < TSRI_COUNT(moves); i++)
        destroy_move(&moves[i]);
}

/* Each pair of ranks exchanges 16 MiB, which goes in four chunks with a kernel behind each. */
static void an_exact_reduction_overlaps_transfers_and_kernels(void **state)
{
    (void)state;
    skip_under_thread_sanitizer();
    tsr_move move = move_of("[4096, 4096]", "'mesh': [2], 'placements': ['P']",
                            "'mesh': [2], 'placements': ['S0']", TSR_BF16);
    counted_run run = {1, .moves = &move};
    count_run(&run);
    assert_sends_as_planned(&run);
    assert_int_equal(run.counters[0].nccl_groups, 4);
    assert_int_equal(run.counters[0].launches, 4);
    destroy_move(&move);
}

/* Llama-3-8B, from FSDP 4 x TP 2 to two replicas of TP 4. */
#define TRAINER(tp) "'mesh': [4, 2], 'order': [1, 0], 'placements': ['S0', '" tp "']"
static const struct {
    int64_t rows;
    int64_t columns; /* 0 for a vector. */
    const char *from;
    const char *to;
} llama[] = {
    {128256, 4096, TRAINER("S0"), ON_2X4("'R', 'S0'")},
    {4096, 4096, TRAINER("S0"), ON_2X4("'R', 'S0'")},
    {1024, 4096, TRAINER("S0"), ON_2X4("'R', 'S0'")},
    {1024, 4096, TRAINER("S0"), ON_2X4("'R', 'S0'")},
    {4096, 4096, TRAINER("S1"), ON_2X4("'R', 'S1'")},
    {14336, 4096, TRAINER("S0"), ON_2X4("'R', 'S0'")},
    {14336, 4096, TRAINER("S0"), ON_2X4("'R', 'S0'")},
    {4096, 14336, TRAINER("S1"), ON_2X4("'R', 'S1'")},
    {4096, 0, TRAINER("R"), ON_2X4("'R', 'R'")},
    {4096, 0, TRAINER("R"), ON_2X4("'R', 'R'")},
    {4096, 0, TRAINER("R"), ON_2X4("'R', 'R'")},
};

static void run_llama(int layers, int divisor, bool unlaunched, uint64_t most_groups)
{
    tsr_move moves[32 * TSRI_COUNT(llama)];
    size_t count = (size_t)layers * TSRI_COUNT(llama);
    for (size_t i = 0; i < count; i++) {
        char shape[48];
        size_t k = i % TSRI_COUNT(llama);
        (void)snprintf(shape, sizeof shape, llama[k].columns ? "[%d, %d]" : "[%d]",
                       (int)llama[k].rows / (llama[k].rows > 100000 && !unlaunched ? 167 : 1) /
                           divisor,
                       (int)llama[k].columns / divisor);
        moves[i] = k < i ? moves[k] : move_of(shape, llama[k].from, llama[k].to, TSR_BF16);
    }
    for (int per_node = 0; per_node <= 4; per_node += 4) {
        counted_run run = {count, moves, per_node, .unlaunched = unlaunched};
        count_run(&run);
        assert_sends_as_planned(&run);
        for (int rank = 0; rank < COUNTED_RANKS; rank++)
            assert_in_range(run.counters[rank].nccl_groups, 1, most_groups);
    }
    for (size_t i = 0; i < TSRI_COUNT(llama); i++)
        destroy_move(&moves[i]);
}

static void thirty_two_llama_layers_take_at_most_eight_groups(void **state)
{
    (void)state;
    run_llama(32, 1, true, 8);
}

/* Small enough to verify, yet with parts that travel in place among staged ones. */
static void a_small_llama_arrives_whole(void **state)
{
    (void)state;
    skip_under_thread_sanitizer();
    run_llama(2, 4, false, 2);
}

static tsr_status call_public_collectives(tsr_context *context, void *unused)
{
    (void)unused;
    tsr_group *group;
    trial_rank rank = {.context = context};
    TSRI_TRY(gpu_open(&rank, (tsr_cuda_opts){.transport = TSR_CUDA_NCCL, .choose_device = true}));
    TSRI_TRY(tsr_context_group(context, NULL, TSR_ALL_AXES, &group));
    char *in = gpu_memory.allocate(8192);
    char *out = in + 4096;
    tsr_collective_opts opts = {sizeof opts, .stream = rank.stream, .memory = TSR_MEMORY_CUDA,
                                .native_reductions = true};
    emu_reset_thread_counters();
    TSRI_TRY(tsr_all_reduce(group, in, out, 64, TSR_BF16, TSR_SUM, &opts));
    TSRI_TRY(tsr_reduce_scatter(group, in, out, 64, TSR_F32, TSR_AVG, &opts));
    TSRI_TRY(tsr_all_to_all(group, in, out, 64, TSR_F16, &opts));
    TSRI_TRY(tsr_broadcast(group, in, out, 64, TSR_F16, 3, &opts));
    emu_counters got = emu_thread_counters();
    opts.reproducible = true;
    tsr_status both = tsr_all_reduce(group, in, out, 64, TSR_BF16, TSR_SUM, &opts);
    gpu_close(&rank);
    gpu_memory.release(in);
    if (both != TSR_ERR_INVALID || got.nccl_collectives != 4 || got.nccl_sends || got.launches)
        return tsr_fail(TSR_ERR_MISMATCH, "status %d, %d collectives, %d sends, %d launches", both,
                        (int)got.nccl_collectives, (int)got.nccl_sends, (int)got.launches);
    return TSR_OK;
}

static void a_public_collective_is_one_call(void **state)
{
    (void)state;
    for (int per_node = 0; per_node <= 4; per_node += 4) {
        tsr_context_opts opts = {sizeof opts, .ranks_per_node = per_node};
        assert_ok(tsr_launch_threads(COUNTED_RANKS, &opts, call_public_collectives, NULL));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(narrow_sums_keep_their_arithmetic_and_their_own_communicator),
        cmocka_unit_test(a_float_sum_that_two_groups_share_is_not_left_to_nccl),
        cmocka_unit_test(an_exchange_uses_the_communicator_of_its_ranks),
        cmocka_unit_test(nccl_before_2_28_gets_sends_for_an_all_to_all),
        cmocka_unit_test(an_average_of_six_is_within_the_verifiers_allowance),
        cmocka_unit_test(local_moves_leave_a_batchs_collectives_native),
        cmocka_unit_test(an_exact_reduction_overlaps_transfers_and_kernels),
        cmocka_unit_test(thirty_two_llama_layers_take_at_most_eight_groups),
        cmocka_unit_test(a_small_llama_arrives_whole),
        cmocka_unit_test(a_public_collective_is_one_call),
    };
    return RUN_TABLE(one_calls, check_one_call) + RUN_TABLE(one_calls, check_one_call_in_place) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
