#include <stdio.h>

#include <tessera/mpi.h>

#include "reshard/team.h"
#include "support/test.h"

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

static tsr_status all_gather(void *user, const void *mine, size_t bytes, void *all)
{
    (void)user;
    MPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
    return TSR_OK;
}

static bool is_one_host(int size)
{
    MPI_Comm host;
    int ranks_here;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &ranks_here);
    MPI_Comm_free(&host);
    return ranks_here == size;
}

static void run_scenario(void **state)
{
    const team_test *test = *state;
    tsr_context_opts opts = team_opts(test);
    tsr_transport transport = {.struct_size = sizeof transport, .all_gather = all_gather};
    MPI_Comm_rank(MPI_COMM_WORLD, &transport.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &transport.size);
    assert_true(transport.size >= TRIAL_RANKS);
    tsr_context *context;
    /* An all-gather alone cannot reach another host. */
    bool gather_only = test->setup->gather_only && is_one_host(transport.size);
    assert_ok(gather_only ? tsr_context_create(&transport, &opts, &context)
                          : tsr_context_create_mpi(MPI_COMM_WORLD, &opts, &context));
    oracle_link link = {NULL, send_piece, receive_piece};
    if (team_run_rank(test, context, &link) != TSR_OK) {
        print_error("%s\n", tsr_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1); /* The others may be waiting for this rank's pieces. */
    }
    tsr_context_destroy(context);
}

int team_run_suite(size_t count, const team_setup *setups)
{
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank > 0 && !freopen("/dev/null", "w", stdout))
        return 1;
    int failures = team_run_tests(count, setups, run_scenario);
    MPI_Finalize();
    return failures;
}
