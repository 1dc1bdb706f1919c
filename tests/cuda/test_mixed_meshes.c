/* Batches whose moves are on different meshes, over NCCL, under mpirun. A rank skips the moves that
 * it has no part in, yet must group each communicator's collectives as the others do.
 * TESSERA_TEST_SEED picks other random batches. */
#include <stdio.h>
#include <stdlib.h>

#include <tessera/mpi.h>

#include "base/integer.h"
#include "cuda/gpu.h"
#include "reshard/random_move.h"
#include "support/test.h"

#ifdef TESSERA_EMULATED
#include "emulation/emulation.h"
#endif

enum {
    RANKS = 6,
    COLUMNS = 512,
    PIECE_ROWS = 128, /* 256 KiB of four-byte elements, so that NCCL's own collectives are used. */
    BATCHES = 12,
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

static trial_rank open_rank(void)
{
    static const oracle_link link = {NULL, send_piece, receive_piece};
    tsr_context_opts opts = {.struct_size = sizeof opts, .timeout_seconds = 60};
    trial_rank rank = {.memory = &gpu_memory, .link = &link};
    assert_ok(tsr_context_create_mpi(MPI_COMM_WORLD, &opts, &rank.context));
    assert_int_equal(tsr_context_size(rank.context), RANKS);
    assert_ok(gpu_open(&rank, (tsr_cuda_opts){.transport = TSR_CUDA_NCCL, .choose_device = true}));
#ifdef TESSERA_EMULATED
    emu_reset_thread_counters();
#endif
    return rank;
}

static void close_rank(trial_rank *rank)
{
    gpu_close(rank);
    tsr_context_destroy(rank->context);
}

static tsr_layout *on_mesh(const mesh_spec *spec, int64_t rows, tsr_placement placement)
{
    tsr_mesh *mesh;
    tsr_layout *layout;
    assert_ok(tsr_mesh_create(2, spec->shape, spec->ranks, NULL, &mesh));
    assert_ok(tsr_layout_create(mesh, 2, (int64_t[]){rows, COLUMNS}, 2,
                                (tsr_placement[]){tsr_replicate(), placement}, NULL, &layout));
    tsr_mesh_destroy(mesh);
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

/* Half of the moves are on one mesh, so that moves on others come between them. */
static tsr_move random_collective(uint64_t *random, const mesh_spec *usual, collective kind)
{
    const mesh_spec *spec =
        random_below(random, 2) ? usual : &meshes[random_below(random, TSRI_COUNT(meshes))];
    int64_t rows = (int64_t)spec->shape[1] * (PIECE_ROWS + 8 * random_below(random, 3));
    return make_move(spec, rows, kind, random_below(random, 2) ? TSR_F32 : TSR_I32);
}

/* Each kind of collective has batches to itself. In the others, kinds and random moves mix. */
static void random_batches(void **state)
{
    (void)state;
    const char *seed = getenv("TESSERA_TEST_SEED");
    random_moves source = {
        .state = tsri_hash(seed ? strtoull(seed, NULL, 10) : 0, 1), .ranks = RANKS, .scale = 4};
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

/* An argument is a pattern for the names of the tests to run. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gathers_on_four_two_and_four_ranks),
        cmocka_unit_test(random_batches),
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
