/* MPI as a transport. It only moves bytes: its reductions differ from Tessera's, and between
 * message lengths. */
#include <tessera/mpi.h>

#include <assert.h>
#include <pthread.h>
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

typedef tsri_mpi_endpoint endpoint;

/* Under MPI_THREAD_SERIALIZED, the contexts of all threads take turns. No call waits with it. */
static pthread_mutex_t serialized = PTHREAD_MUTEX_INITIALIZER;

static tsr_status check(int code, const char *call)
{
    if (code == MPI_SUCCESS)
        return TSR_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    return tsri_fail(TSR_ERR_SYSTEM, "%s: %s", call, text);
}

static tsr_status refuse_thread(int level)
{
    return tsri_fail(TSR_ERR_INVALID,
                     "this call needs MPI, which at %s only its main thread may call: make it on "
                     "that thread, or ask MPI_Init_thread() for MPI_THREAD_SERIALIZED",
                     level == MPI_THREAD_SINGLE ? "MPI_THREAD_SINGLE" : "MPI_THREAD_FUNNELED");
}

static bool may_call(const endpoint *self)
{
    return self->thread_level >= MPI_THREAD_SERIALIZED ||
           pthread_equal(pthread_self(), self->creator);
}

static tsr_status check_thread(void *user)
{
    const endpoint *self = user;
    return may_call(self) ? TSR_OK : refuse_thread(self->thread_level);
}

/* Any thread may ask. Any other call after MPI_Finalize() ends the process. */
static bool is_finalised(void)
{
    int finalised = 0;
    MPI_Finalized(&finalised);
    return finalised != 0;
}

static tsr_status refuse_call(const endpoint *self)
{
    return is_finalised() ? tsri_fail(TSR_ERR_INVALID, "this call needs MPI, which is finalised")
                          : refuse_thread(self->thread_level);
}

bool tsri_mpi_enter(const endpoint *self)
{
    if (!may_call(self) || is_finalised())
        return false;
    if (self->thread_level == MPI_THREAD_SERIALIZED)
        (void)pthread_mutex_lock(&serialized);
    return true;
}

tsr_status tsri_mpi_leave(const endpoint *self, tsr_status status)
{
    if (self->thread_level == MPI_THREAD_SERIALIZED)
        (void)pthread_mutex_unlock(&serialized);
    return status;
}

/* A context never sends more than 1 GiB at once, so lengths fit an int. */
static tsr_status send(void *user, int peer, int tag, const void *data, size_t bytes,
                       void **request)
{
    const endpoint *self = user;
    if (!tsri_mpi_enter(self))
        return refuse_call(self);
    handle h = {0};
    int code = MPI_Isend(data, (int)bytes, MPI_BYTE, peer, tag, self->comm, &h.request);
    *request = h.pointer;
    return tsri_mpi_leave(self, check(code, "MPI_Isend"));
}

static tsr_status receive(void *user, int peer, int tag, void *data, size_t bytes, void **request)
{
    const endpoint *self = user;
    if (!tsri_mpi_enter(self))
        return refuse_call(self);
    handle h = {0};
    int code = MPI_Irecv(data, (int)bytes, MPI_BYTE, peer, tag, self->comm, &h.request);
    *request = h.pointer;
    return tsri_mpi_leave(self, check(code, "MPI_Irecv"));
}

static tsr_status test(void *user, void *request, bool *done)
{
    const endpoint *self = user;
    if (!tsri_mpi_enter(self))
        return refuse_call(self);
    handle h = {.pointer = request};
    int flag = 0;
    int code = MPI_Test(&h.request, &flag, MPI_STATUS_IGNORE);
    *done = flag != 0;
    return tsri_mpi_leave(self, check(code, "MPI_Test"));
}

/* Only a receive that has not been matched can be relied on to cancel. */
static bool cancel(void *user, void *request)
{
    if (!tsri_mpi_enter(user))
        return false;
    handle h = {.pointer = request};
    int flag = 0;
    MPI_Cancel(&h.request);
    if (MPI_Test(&h.request, &flag, MPI_STATUS_IGNORE) == MPI_SUCCESS && !flag)
        MPI_Request_free(&h.request);
    (void)tsri_mpi_leave(user, TSR_OK);
    return flag != 0;
}

static void close_endpoint(void *user)
{
    tsri_mpi_close_communicator(user);
    free(user);
}

static tsr_status begin_duplicate(endpoint *self, MPI_Comm comm, handle *request)
{
    int inter = 0;
    (void)tsri_mpi_enter(self);
    if (comm == MPI_COMM_NULL || MPI_Comm_test_inter(comm, &inter) != MPI_SUCCESS || inter)
        return tsri_mpi_leave(
            self, tsri_fail(TSR_ERR_INVALID, "the communicator is null or an intercommunicator"));
    return tsri_mpi_leave(
        self, check(MPI_Comm_idup(comm, &self->comm, &request->request), "MPI_Comm_idup"));
}

static tsr_status duplicate(endpoint *self, MPI_Comm comm, double timeout)
{
    handle request = {0};
    TSRI_TRY(begin_duplicate(self, comm, &request));
    int64_t start = tsri_now_ns();
    for (bool done;; sched_yield()) {
        TSRI_TRY(test(self, request.pointer, &done));
        if (done)
            return TSR_OK;
        if ((double)(tsri_now_ns() - start) > timeout * 1e9)
            return tsri_fail(TSR_ERR_TIMEOUT,
                             "timed out after %g s waiting for every rank to create its context",
                             timeout);
    }
}

/* MPI lets any thread ask these questions. */
static tsr_status find_thread_level(int *level)
{
    int initialised = 0;
    int is_main = 0;
    MPI_Initialized(&initialised);
    if (!initialised || is_finalised())
        return tsri_fail(TSR_ERR_INVALID, "MPI is not initialised");
    MPI_Query_thread(level);
    MPI_Is_thread_main(&is_main);
    return is_main || *level >= MPI_THREAD_SERIALIZED ? TSR_OK : refuse_thread(*level);
}

tsr_status tsr_context_create_mpi(MPI_Comm comm, const tsr_context_opts *opts, tsr_context **out)
{
    if (out) /* tsr_context_create() refuses NULL, and tells the other ranks. */
        *out = NULL;
    int level;
    TSRI_TRY(find_thread_level(&level));
    endpoint *self = malloc(sizeof *self);
    if (!self)
        return tsri_fail(TSR_ERR_NOMEM, "cannot allocate a communicator handle");
    *self = (endpoint){MPI_COMM_NULL, level, .creator = pthread_self()};
    tsr_status status = duplicate(self, comm, tsri_timeout_seconds(opts));
    if (status != TSR_OK) {
        /* A duplication cannot be cancelled, so after a timeout its result must stay allocated. */
        if (status != TSR_ERR_TIMEOUT)
            free(self);
        return status; /* NOLINT(clang-analyzer-unix.Malloc) */
    }
    tsr_transport transport = {.struct_size = sizeof transport,
                               .user = self,
                               .send = send,
                               .receive = receive,
                               .test = test,
                               .cancel = cancel,
                               .close = close_endpoint,
                               .check_thread = level < MPI_THREAD_SERIALIZED ? check_thread : NULL};
    (void)tsri_mpi_enter(self);
    MPI_Comm_set_errhandler(self->comm, MPI_ERRORS_RETURN);
    tsri_mpi_offer_notices(&transport);
    MPI_Comm_rank(self->comm, &transport.rank);
    MPI_Comm_size(self->comm, &transport.size);
    (void)tsri_mpi_leave(self, TSR_OK);
    return tsr_context_create(&transport, opts, out);
}
