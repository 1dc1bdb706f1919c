/* Ranks as the processes of MPI_COMM_WORLD. */
#include <sched.h>
#include <stdio.h>
#include <time.h>

#include <tessera/mpi.h>

#include "common/print.h"
#include "ranks/team.h"

enum {
    PIECE_BYTES = 1 << 30
};

static tsr_status open_world(team *world)
{
    if (MPI_Init(NULL, NULL) != MPI_SUCCESS)
        return tsr_fail(TSR_ERR_SYSTEM, "cannot initialise MPI");
    MPI_Comm_rank(MPI_COMM_WORLD, &world->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world->size);
    return TSR_OK;
}

static void close_world(team *world)
{
    fflush(stdout);
    if (world->failure == TSR_OK) {
        MPI_Finalize();
        return;
    }
    /* Finalising would wait for the rank that is gone. The others are about to meet the same
     * failure, and get a moment to report it and write their traces. */
    nanosleep(&(struct timespec){.tv_sec = 2}, NULL);
    MPI_Abort(MPI_COMM_WORLD, exit_status_of(world->failure));
}

static tsr_status launch(team *world, int threads, const tsr_context_opts *opts,
                         team_main rank_main, void *user)
{
    (void)threads;
    tsr_status status = tsr_context_create_mpi(MPI_COMM_WORLD, opts, &world->context);
    if (status == TSR_OK)
        status = rank_main(world, user);
    team_fail(world, status);
    if (status != TSR_OK && !world->is_bystander)
        tsr_context_abort(world->context, world->message);
    tsr_context_destroy(world->context);
    world->context = NULL;
    return team_status(world);
}

/* MPI_Wait() has no deadline, and its spinning would slow the ranks that are still working. */
static tsr_status await(const team *ranks, int rank, MPI_Request *request)
{
    const double start = MPI_Wtime();
    for (;;) {
        int done;
        MPI_Test(request, &done, MPI_STATUS_IGNORE);
        if (done)
            return TSR_OK;
        const double waited = MPI_Wtime() - start;
        if (waited > ranks->timeout_seconds) {
            MPI_Cancel(request);
            return tsr_fail(TSR_ERR_TIMEOUT, "rank %d waited %g s for rank %d between moves",
                            ranks->rank, ranks->timeout_seconds, rank);
        }
        if (waited < 0.002)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
}

static tsr_status transfer(team *ranks, int rank, char *data, size_t bytes, bool is_send)
{
    tsr_status status = TSR_OK;
    for (size_t done = 0; status == TSR_OK && done < bytes; done += PIECE_BYTES) {
        const int length = bytes - done < PIECE_BYTES ? (int)(bytes - done) : PIECE_BYTES;
        MPI_Request request;
        if (is_send)
            MPI_Isend(data + done, length, MPI_BYTE, rank, 0, MPI_COMM_WORLD, &request);
        else
            MPI_Irecv(data + done, length, MPI_BYTE, rank, 0, MPI_COMM_WORLD, &request);
        status = await(ranks, rank, &request);
    }
    return status;
}

static tsr_status send_message(team *ranks, int rank, const void *data, size_t bytes)
{
    return transfer(ranks, rank, (char *)data, bytes, true);
}

static tsr_status receive_message(team *ranks, int rank, void *data, size_t bytes)
{
    return transfer(ranks, rank, data, bytes, false);
}

const launcher mpi_launcher = {
    .open = open_world,
    .close = close_world,
    .launch = launch,
    .send = send_message,
    .receive = receive_message,
};
