/* MPI as a transport. It only moves bytes: its reductions differ from Tessera's, and between
 * message lengths. */
#include <tessera/mpi.h>

#include <assert.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/status.h"
#include "comm/mpi/endpoint.h"
#include "comm/timeout.h"

static_assert(sizeof(MPI_Request) <= sizeof(void *), "requests are kept in pointers");

typedef union handle {
    void *pointer;
    MPI_Request request;
} handle;

static tsr_status check(int code, const char *call)
{
    if (code == MPI_SUCCESS)
        return TSR_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    return tsri_fail(TSR_ERR_SYSTEM, "%s: %s", call, text);
}

static MPI_Comm comm_of(void *user)
{
    return ((const tsri_mpi_endpoint *)user)->comm;
}

/* A context never sends more than 1 GiB at once, so lengths fit an int. */
static tsr_status send(void *user, int peer, int tag, const void *data, size_t bytes,
                       void **request)
{
    handle h = {0};
    int code = MPI_Isend(data, (int)bytes, MPI_BYTE, peer, tag, comm_of(user), &h.request);
    *request = h.pointer;
    return check(code, "MPI_Isend");
}

static tsr_status receive(void *user, int peer, int tag, void *data, size_t bytes, void **request)
{
    handle h = {0};
    int code = MPI_Irecv(data, (int)bytes, MPI_BYTE, peer, tag, comm_of(user), &h.request);
    *request = h.pointer;
    return check(code, "MPI_Irecv");
}

static tsr_status test(void *user, void *request, bool *done)
{
    handle h = {.pointer = request};
    int flag = 0;
    (void)user;
    int code = MPI_Test(&h.request, &flag, MPI_STATUS_IGNORE);
    *done = flag != 0;
    return check(code, "MPI_Test");
}

/* Only a receive that has not been matched can be relied on to cancel. */
static bool cancel(void *user, void *request)
{
    handle h = {.pointer = request};
    int flag = 0;
    (void)user;
    MPI_Cancel(&h.request);
    if (MPI_Test(&h.request, &flag, MPI_STATUS_IGNORE) == MPI_SUCCESS && !flag)
        MPI_Request_free(&h.request);
    return flag != 0;
}

static void close_comm(void *user)
{
    MPI_Comm comm = comm_of(user);
    int finalised = 0;
    MPI_Finalized(&finalised);
    if (!finalised && tsri_mpi_finish_notices(user))
        MPI_Comm_free(&comm);
    free(user);
}

static tsr_status duplicate(MPI_Comm comm, double timeout, MPI_Comm *out)
{
    /* A duplication cannot be cancelled, so after a timeout its result must stay allocated. */
    MPI_Comm *copy = malloc(sizeof(MPI_Comm));
    if (!copy)
        return tsri_fail(TSR_ERR_NOMEM, "cannot allocate a communicator handle");
    MPI_Request request;
    tsr_status status = check(MPI_Comm_idup(comm, copy, &request), "MPI_Comm_idup");
    int64_t start = tsri_now_ns();
    for (int done = 0; status == TSR_OK && !done; sched_yield()) {
        status = check(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Comm_idup");
        /* NOLINTBEGIN(clang-analyzer-unix.Malloc) */
        if (!done && (double)(tsri_now_ns() - start) > timeout * 1e9)
            return tsri_fail(TSR_ERR_TIMEOUT,
                             "timed out after %g s waiting for every rank to create its context",
                             timeout);
        /* NOLINTEND(clang-analyzer-unix.Malloc) */
    }
    if (status == TSR_OK)
        *out = *copy;
    free(copy);
    return status;
}

tsr_status tsr_context_create_mpi(MPI_Comm comm, const tsr_context_opts *opts, tsr_context **out)
{
    if (out) /* tsr_context_create() refuses NULL, and tells the other ranks. */
        *out = NULL;
    int initialised = 0;
    int finalised = 0;
    int inter = 0;
    MPI_Initialized(&initialised);
    MPI_Finalized(&finalised);
    if (!initialised || finalised)
        return tsri_fail(TSR_ERR_INVALID, "MPI is not initialised");
    if (comm == MPI_COMM_NULL || MPI_Comm_test_inter(comm, &inter) != MPI_SUCCESS || inter)
        return tsri_fail(TSR_ERR_INVALID, "the communicator is null or an intercommunicator");

    MPI_Comm copy;
    TSRI_TRY(duplicate(comm, tsri_timeout_seconds(opts), &copy));
    tsri_mpi_endpoint *own = malloc(sizeof *own);
    if (!own) {
        MPI_Comm_free(&copy);
        return tsri_fail(TSR_ERR_NOMEM, "cannot allocate a communicator handle");
    }
    *own = (tsri_mpi_endpoint){.comm = copy};
    MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
    tsr_transport transport = {.struct_size = sizeof transport,
                               .user = own,
                               .send = send,
                               .receive = receive,
                               .test = test,
                               .cancel = cancel,
                               .close = close_comm};
    tsri_mpi_offer_notices(&transport);
    MPI_Comm_rank(copy, &transport.rank);
    MPI_Comm_size(copy, &transport.size);
    return tsr_context_create(&transport, opts, out);
}
