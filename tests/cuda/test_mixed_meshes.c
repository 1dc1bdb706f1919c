/* Batches whose moves are on different meshes, over NCCL, under mpirun. A rank skips the moves that
 * it has no part in, yet must group each communicator's collectives as the others do.
 * TESSERA_TEST_SEED picks other random batches. */
#include <stdio.h>
#include <stdlib.h>

#include <tessera/mpi.h>

#include "base/integer.h"
#include "cuda/gpu.h"
#include "reshard/random_move.h"
#include "support/effort.h"
#include "support/layouts.h"

#ifdef TESSERA_EMULATED
#include "emulation/emulation.h"
#endif

enum {
    RANKS = 6,
    COLUMNS = 512,
    PIECE_ROWS = 128, /* 256 KiB of four-byte elements, so that NCCL's own collectives are used. */
    BATCHES = 12,
    CONTEXTS = 2,
    LARGEST_BATCH = 6
};

typedef enum collective {
    ALL_GATHER,
    REDUCE_SCATTER,
    ALL_REDUCE,
    COLLECTIVES
} collective;

/* Collectives run along the last axis. */
typedef struct mesh_spec {
    int shape[2];
    int ranks[RANKS];
} mesh_spec;

static const mesh_spec meshes[] = {
    {{1, 4}, {0, 1, 2, 3}}, {{1, 2}, {0, 1}}, {{1, 6}, {0, 1, 2, 3, 4, 5}}, {{1, 3}, {3, 4, 5}},
    {{2, 2}, {2, 3, 4, 5}}, {{1, 2}, {1, 4}}, {{2, 3}, {0, 1, 2, 3, 4, 5}},
};

static void send_piece(void *user, int rank, const void *data, size_t bytes)
{
    (void)user;
    MPI_Send(data, (int)bytes, MPI_BYTE, rank, 0, MPI_COMM_WORLD);
}

static void receive_piece(void *user, int rank, size_t offset, size_t bytes, void *data)
{
    (void)user;
    (void)offset;
    MPI_Recv(data, (int)bytes, MPI_BYTE, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static trial_rank open_rank_with(tsr_context_opts opts, bool ipc)
{
    static const oracle_link link = {NULL, send_piece, receive_piece};
    opts.struct_size = sizeof opts;
    opts.timeout_seconds = 60;
    trial_rank rank = {.memory = &gpu_memory, .link = &link};
    assert_ok(tsr_context_create_mpi(MPI_COMM_WORLD, &opts, &rank.context));
    assert_int_equal(tsr_context_size(rank.context), RANKS);
    assert_ok(gpu_open(&rank, (tsr_cuda_opts){.transport = TSR_CUDA_NCCL,
                                              .ipc = ipc,
                                              .ipc_heap_bytes = 2 << 20,
                                              .choose_device = true}));
#ifdef TESSERA_EMULATED
    emu_reset_thread_counters();
#endif
    return rank;
}

static trial_rank open_rank(void)
{
    return open_rank_with((tsr_context_opts){0}, false);
}

static void close_rank(trial_rank *rank)
{
    gpu_close(rank);
    tsr_context_destroy(rank->context);
}

static tsr_status try_on_mesh(const mesh_spec *spec, const int64_t *shape,
                              const tsr_placement *placements, const tsr_layout **out)
{
    tsr_mesh *mesh;
    assert_ok(tsr_mesh_create(2, spec->shape, spec->ranks, NULL, &mesh));
    tsr_status status = tsr_layout_create(mesh, 2, shape, 2, placements, NULL, (tsr_layout **)out);
    tsr_mesh_destroy(mesh);
    return status;
}

static const tsr_layout *on_mesh(const mesh_spec *spec, int64_t rows, tsr_placement placement)
{
    const tsr_layout *layout;
    assert_ok(try_on_mesh(spec, (int64_t[]){rows, COLUMNS},
                          (tsr_placement[]){tsr_replicate(), placement}, &layout));
    return layout;
}

static tsr_move make_move(const mesh_spec *spec, int64_t rows, collective kind, tsr_dtype dtype)
{
    tsr_placement from = kind == ALL_GATHER ? tsr_shard(0) : tsr_partial(TSR_SUM);
    tsr_placement to = kind == REDUCE_SCATTER ? tsr_shard(0) : tsr_replicate();
    return (tsr_move){on_mesh(spec, rows, from), on_mesh(spec, rows, to), dtype, dtype, NULL};
}

static void run_batch(const trial_rank *rank, size_t count, const tsr_move *moves, trial_opts opts)
{
    assert_ok(trial_run(rank, count, moves, &opts));
    for (size_t i = 0; i < count; i++)
        destroy_move(&moves[i]);
}

/* To ranks 2 and 3 the first and last moves are consecutive, and to ranks 0 and 1 they are not. */
static void gathers_on_four_two_and_four_ranks(void **state)
{
    (void)state;
    trial_rank rank = open_rank();
    tsr_move moves[] = {make_move(&meshes[0], 1024, ALL_GATHER, TSR_F32),
                        make_move(&meshes[1], 512, ALL_GATHER, TSR_F32),
                        make_move(&meshes[0], 512, ALL_GATHER, TSR_F32)};
    run_batch(&rank, TSRI_COUNT(moves), moves, (trial_opts){0});
#ifdef TESSERA_EMULATED
    static const uint64_t gathers[RANKS] = {3, 3, 2, 2, 0, 0};
    assert_int_equal(emu_thread_counters().nccl_all_gathers,
                     2 * gathers[tsr_context_rank(rank.context)]); /* A trial runs twice. */
#endif
    close_rank(&rank);
}

/* Rank 2 is in both groups, and has no element of either tensor. */
static void a_rank_with_two_groups_and_nothing_to_send(void **state)
{
    (void)state;
    static const mesh_spec both[] = {{{1, 3}, {0, 1, 2}}, {{1, 3}, {3, 4, 2}}};
    tsr_move moves[TSRI_COUNT(both)] = {{.dtype = TSR_I32}, {.dtype = TSR_I32}};
    for (size_t i = 0; i < TSRI_COUNT(both); i++)
        for (int dim = 0; dim < 2; dim++)
            assert_ok(try_on_mesh(&both[i], (int64_t[]){2, 2},
                                  (tsr_placement[]){tsr_replicate(), tsr_shard(dim)},
                                  dim ? &moves[i].to : &moves[i].from));
    trial_rank rank = open_rank();
    run_batch(&rank, TSRI_COUNT(moves), moves, (trial_opts){0});
    close_rank(&rank);
}

/* NCCL's all-to-all would stage a rank's own block too, on both sides, which no plan allows for. */
static void the_plans_workspace_is_enough_for_an_all_to_all(void **state)
{
    (void)state;
    tsr_move move = {layout_of("[4, 60, 60]", "'mesh': [6], 'placements': ['S1']"),
                     layout_of("[4, 60, 60]", "'mesh': [6], 'placements': ['S2']"),
                     .dtype = TSR_F32};
    trial_rank rank = open_rank();
    run_batch(&rank, 1, &move, (trial_opts){.workspace = true});
    close_rank(&rank);
}

/* The verifier's terms are exact in any order, so this has its own. */
static void compare_replicas(const trial_rank *rank, collective kind, bool native_reductions)
{
    static const mesh_spec mirrored = {{2, 3}, {0, 1, 2, 5, 4, 3}};
    int own = tsr_context_rank(rank->context);
    int replica = RANKS - 1 - own;
    float values[3 * COLUMNS];
    float theirs[3 * COLUMNS];
    for (int i = 0; i < 3 * COLUMNS; i++)
        values[i] = 1.0F / (float)(3 + i + 1000 * TSRI_MIN(own, replica));
    tsr_move move = make_move(&mirrored, 3, kind, TSR_F32);
    tsr_reshard_opts opts = {sizeof opts, .stream = rank->stream, .memory = TSR_MEMORY_CUDA,
                             .native_reductions = native_reductions};
    int count = (int)tsr_layout_local_count(move.to, own);
    char *block = gpu_memory.allocate(2 * sizeof values);
    gpu_memory.copy(block, values, sizeof values);
    assert_ok(
        tsr_reshard(rank->context, 1, &move, &(tsr_buffers){block, block + sizeof values}, &opts));
    gpu_memory.copy(values, block + sizeof values, (size_t)count * sizeof *values);
    MPI_Sendrecv(values, count, MPI_FLOAT, replica, 0, theirs, count, MPI_FLOAT, replica, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    assert_memory_equal(values, theirs, (size_t)count * sizeof *values);
    gpu_memory.release(block);
    destroy_move(&move);
}

/* Two communicators would add the same terms, one of them in reverse. */
static void replicas_of_a_sum_have_the_same_bits(void **state)
{
    (void)state;
    trial_rank rank = open_rank();
    for (int native = 0; native < 2; native++) {
        compare_replicas(&rank, REDUCE_SCATTER, native);
        compare_replicas(&rank, ALL_REDUCE, native);
    }
    close_rank(&rank);
}

/* Half of the moves are on one mesh, so that moves on others come between them. */
static tsr_move random_collective(uint64_t *random, const mesh_spec *usual, collective kind)
{
    const mesh_spec *spec =
        random_below(random, 2) ? usual : &meshes[random_below(random, TSRI_COUNT(meshes))];
    int64_t rows = (int64_t)spec->shape[1] * (PIECE_ROWS + 8 * random_below(random, 3));
    return make_move(spec, rows, kind, random_below(random, 2) ? TSR_F32 : TSR_I32);
}

static uint64_t seeded_state(uint64_t salt)
{
    const char *seed = getenv("TESSERA_TEST_SEED");
    return tsri_hash(seed ? strtoull(seed, NULL, 10) : 0, salt);
}

/* Each kind of collective has batches to itself. In the others, kinds and random moves mix. */
static void random_batches(void **state)
{
    (void)state;
    random_moves source = {.state = seeded_state(1), .ranks = RANKS, .scale = 4};
    uint64_t *random = &source.state;
    trial_rank rank = open_rank();
    for (int batch = 0; batch < BATCHES; batch++) {
        bool mixed = batch >= BATCHES / 2;
        const mesh_spec *usual = &meshes[random_below(random, TSRI_COUNT(meshes))];
        size_t count = LARGEST_BATCH - (size_t)random_below(random, 3);
        tsr_move moves[LARGEST_BATCH];
        for (size_t i = 0; i < count; i++) {
            int kind = mixed ? random_below(random, COLLECTIVES + 1) : batch % COLLECTIVES;
            moves[i] = kind == COLLECTIVES ? random_move(&source)
                                           : random_collective(random, usual, (collective)kind);
        }
        run_batch(&rank, count, moves, (trial_opts){.seed = (uint64_t)batch, .eager = batch % 2});
    }
#ifdef TESSERA_EMULATED
    emu_counters own = emu_thread_counters();
    uint64_t calls[] = {own.nccl_all_gathers, own.nccl_reduce_scatters, own.nccl_all_reduces,
                        own.nccl_sends};
    MPI_Allreduce(MPI_IN_PLACE, calls, TSRI_COUNT(calls), MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    for (size_t i = 0; i < TSRI_COUNT(calls); i++)
        assert_int_not_equal(calls[i], 0);
#endif
    close_rank(&rank);
}

#define PICK(random, array) (array)[random_below(random, TSRI_COUNT(array))]

/* What most moves of a batch share, so that its steps are often one kind of collective. */
typedef struct theme {
    tsr_placement from[2];
    tsr_placement to[2];
    tsr_dtype dtype;
    bool from_one_rank;
} theme;

static theme random_theme(uint64_t *random)
{
    static const tsr_dtype dtypes[] = {TSR_F32, TSR_F32, TSR_BF16, TSR_I32, TSR_F64, TSR_C64};
    static const tsr_op ops[] = {TSR_SUM, TSR_SUM, TSR_SUM, TSR_AVG, TSR_MAX, TSR_PROD};
    const tsr_placement placements[] = {tsr_replicate(), tsr_shard(0), tsr_shard(1),
                                        tsr_partial(PICK(random, ops))};
    theme t = {.dtype = PICK(random, dtypes)};
    t.from_one_rank = !random_below(random, 8);
    for (int axis = 0; axis < 2; axis++) {
        t.from[axis] = PICK(random, placements);
        t.to[axis] = random_below(random, 2) ? placements[0] : PICK(random, placements);
        if (axis == 0 && random_below(random, 2))
            t.to[axis] = t.from[axis];
    }
    return t;
}

static mesh_spec random_mesh(uint64_t *random)
{
    mesh_spec spec = PICK(random, meshes);
    int size = spec.shape[0] * spec.shape[1];
    if (!random_below(random, 4))
        spec = (mesh_spec){{spec.shape[1], spec.shape[0]}, {5, 3, 1, 0, 2, 4}};
    for (int i = random_below(random, 3) ? size : 1; i < size; i++) {
        int j = random_below(random, i + 1);
        int rank = spec.ranks[i];
        spec.ranks[i] = spec.ranks[j];
        spec.ranks[j] = rank;
    }
    return spec;
}

/* Its parts are tiny, uneven, or about as long as the shortest that NCCL takes in place. */
static bool try_themed_move(uint64_t *random, const theme *t, const mesh_spec *spec, tsr_move *move)
{
    static const int64_t shapes[][2] = {{1, 1},   {2, 7},     {12, 12},   {12, 12},
                                        {37, 60}, {384, 504}, {384, 516}, {768, 516}};
    const int64_t *shape = PICK(random, shapes);
    mesh_spec one = {{1, 1}, {random_below(random, RANKS)}};
    mesh_spec other = random_below(random, 8) ? *spec : random_mesh(random);
    *move = (tsr_move){.dtype = t->dtype, .to_dtype = random_below(random, 8) ? t->dtype : TSR_F16};
    (void)try_on_mesh(t->from_one_rank ? &one : spec, shape, t->from, &move->from);
    (void)try_on_mesh(&other, shape, t->to, &move->to);
    tsr_plan *plan;
    bool accepted = tsr_plan_create(1, move, NULL, &plan) == TSR_OK;
    tsr_plan_destroy(plan);
    if (!accepted)
        destroy_move(move);
    return accepted;
}

static trial_opts random_options(uint64_t *random)
{
    static const size_t limits[] = {0, 0, 0, 64 << 10, 300 << 10, 1 << 20};
    trial_opts opts = {.seed = *random % 1000000};
    int arithmetic = random_below(random, 5);
    opts.reproducible = arithmetic == 0;
    opts.native_reductions = arithmetic > 2;
    opts.scratch_limit = PICK(random, limits);
    opts.strided = !random_below(random, 3);
    opts.shared = random_below(random, 2);
    opts.workspace = !random_below(random, 4);
    opts.eager = !random_below(random, 3);
    opts.check_once = random_below(random, 2);
    return opts;
}

static void run_themed_batch(const trial_rank *rank, random_moves *source)
{
    uint64_t *random = &source->state;
    theme usual = random_theme(random);
    mesh_spec usual_mesh = random_mesh(random);
    size_t count = 1 + (size_t)random_below(random, LARGEST_BATCH - 2);
    tsr_move moves[LARGEST_BATCH];
    for (size_t i = 0; i < count; i++) {
        theme t = random_below(random, 6) ? usual : random_theme(random);
        mesh_spec spec = random_below(random, 2) ? usual_mesh : random_mesh(random);
        if (!random_below(random, 16) || !try_themed_move(random, &t, &spec, &moves[i]))
            moves[i] = random_move(source);
    }
    run_batch(rank, count, moves, random_options(random));
}

/* Each context has other nodes, with or without IPC, and each batch other options. */
static void random_batches_with_random_options(void **state)
{
    (void)state;
    static const size_t longest_messages[] = {0, 0, 100 << 10};
    random_moves source = {.state = seeded_state(2), .ranks = RANKS, .scale = 4};
    for (int context = 0; context < CONTEXTS; context++) {
        tsr_context_opts opts = {.ranks_per_node = random_below(&source.state, 5)};
        opts.max_message_bytes = PICK(&source.state, longest_messages);
        trial_rank rank = open_rank_with(opts, context % 2);
        for (int batch = 0; batch < test_draws(BATCHES); batch++)
            run_themed_batch(&rank, &source);
        close_rank(&rank);
    }
}

/* An argument is a pattern for the names of the tests to run. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gathers_on_four_two_and_four_ranks),
        cmocka_unit_test(a_rank_with_two_groups_and_nothing_to_send),
        cmocka_unit_test(the_plans_workspace_is_enough_for_an_all_to_all),
        cmocka_unit_test(replicas_of_a_sum_have_the_same_bits),
        cmocka_unit_test(random_batches),
        cmocka_unit_test(random_batches_with_random_options),
    };
    if (!gpu_count())
        return GPU_SKIPPED;
    gpu_share_among_processes();
    setenv("CMOCKA_TEST_ABORT", "1", true); /* The other ranks would wait for this one. */
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank > 0 && !freopen("/dev/null", "w", stdout))
        return EXIT_FAILURE;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failures;
}
