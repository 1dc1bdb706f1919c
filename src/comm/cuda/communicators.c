/* Making, watching and ending NCCL communicators. Tessera's own are blocking, since a non-blocking
 * one starts a thread for every launch. Other threads keep their deadlines. */
#include "comm/cuda/communicators.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <time.h>

#include "base/clock.h"
#include "base/integer.h"
#include "base/memory.h"

enum {
    MOST_COMMUNICATORS = 16, /* Each holds device memory. Later groups use send and receive. */
    YIELD_NS = 2000000,
    INIT_VOTE_NS = 100000000,
    LAUNCH_GRACE_NS = 100000000,
    ABORT_TIMEOUT_NS = 2000000000
};

#define DESTROY_TIMEOUT_NS INT64_C(10000000000)

tsr_status tsri_nccl_status(ncclResult_t result, const char *action)
{
    if (result == ncclSuccess || result == ncclInProgress)
        return TSR_OK;
    const char *detail = ncclGetLastError(NULL);
    return tsr_fail(result == ncclRemoteError ? TSR_ERR_PEER : TSR_ERR_SYSTEM,
                    "NCCL cannot %s: %s%s%s", action, ncclGetErrorString(result),
                    *detail ? "; " : "", detail);
}

ncclResult_t tsri_nccl_state(ncclComm_t comm)
{
    ncclResult_t state = ncclSuccess;
    ncclResult_t asked = ncclCommGetAsyncError(comm, &state);
    return asked != ncclSuccess ? asked : state;
}

static tsr_status check_not_stopped(const tsri_nccl *nccl)
{
    return atomic_load(&nccl->stopped) ? tsri_fail(TSR_ERR_SYSTEM, "NCCL has been aborted")
                                       : TSR_OK;
}

static tsr_status time_out(int64_t timeout_ns, const char *action)
{
    return tsri_fail(TSR_ERR_TIMEOUT, "timed out after %g s waiting for NCCL to %s",
                     (double)timeout_ns / 1e9, action);
}

tsr_status tsri_nccl_wait(ncclResult_t result, ncclComm_t comm, const char *action,
                          int64_t timeout_ns, const tsri_nccl *nccl)
{
    for (int64_t start = tsri_now_ns(); result == ncclInProgress; result = tsri_nccl_state(comm)) {
        int64_t waited = tsri_now_ns() - start;
        if (waited > timeout_ns)
            return time_out(timeout_ns, action);
        if (waited < YIELD_NS) {
            sched_yield();
            continue;
        }
        if (nccl)
            TSRI_TRY(tsri_gpu_check_peers(nccl->gpu->context));
        (void)nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
        if (nccl)
            TSRI_TRY(check_not_stopped(nccl));
    }
    return tsri_nccl_status(result, action);
}

/* An older one aborts in line, even in a group, or can hang in its non-blocking mode. */
tsr_status tsri_nccl_find(int *version)
{
    TSRI_TRY(tsri_nccl_load());
    TSRI_TRY(tsri_nccl_status(ncclGetVersion(version), "give its version"));
    if (*version >= NCCL_VERSION(2, 27, 0))
        return TSR_OK;
    int major = *version < 10000 ? 1000 : 10000; /* The code grew by a digit in 2.9. */
    Dl_info file;
    bool named = dladdr(tsri_nccl_symbol("ncclGetVersion"), &file);
    return tsri_fail(TSR_ERR_UNSUPPORTED,
                     "NCCL %d.%d.%d is loaded, and Tessera needs 2.27 or later%s%s",
                     *version / major, *version % major / 100, *version % 100,
                     named ? "; it is " : "", named ? file.dli_fname : "");
}

tsr_status tsri_nccl_inspect(ncclComm_t comm, int *rank, int *size)
{
    int device;
    int current;
    int version;
    TSRI_TRY(tsri_nccl_find(&version));
    if (!comm)
        return tsri_fail(TSR_ERR_INVALID, "the NCCL communicator is NULL");
    TSRI_TRY(tsri_nccl_status(ncclCommUserRank(comm, rank), "use the communicator"));
    TSRI_TRY(tsri_nccl_status(ncclCommCount(comm, size), "use the communicator"));
    TSRI_TRY(tsri_nccl_status(ncclCommCuDevice(comm, &device), "use the communicator"));
    TSRI_TRY(tsri_cuda_status(cudaGetDevice(&current), "find the current device"));
    if (device != current)
        return tsri_fail(TSR_ERR_INVALID,
                         "device %d is current, but the NCCL communicator is on device %d", current,
                         device);
    return TSR_OK;
}

tsr_status tsri_nccl_check_borrowed(ncclComm_t *variable, ncclComm_t comm)
{
    if (__atomic_load_n(variable, __ATOMIC_ACQUIRE) == comm)
        return TSR_OK;
    return tsri_fail(
        TSR_ERR_SYSTEM,
        "the borrowed NCCL communicator has been aborted, by its owner or by a context");
}

bool tsri_nccl_take_borrowed(ncclComm_t *variable, ncclComm_t comm)
{
    return __atomic_compare_exchange_n(variable, &comm, NULL, false, __ATOMIC_ACQ_REL,
                                       __ATOMIC_ACQUIRE);
}

static tsr_status prepare_id(tsri_nccl *nccl, bool is_root, ncclUniqueId *id)
{
    pthread_mutex_lock(&nccl->lock);
    ncclComm_t *owned =
        tsri_grow(nccl->owned, &nccl->owned_capacity, nccl->owned_count + 1, sizeof(ncclComm_t));
    if (owned)
        nccl->owned = owned;
    pthread_mutex_unlock(&nccl->lock);
    if (!owned)
        return TSR_ERR_NOMEM;
    return is_root ? tsri_nccl_status(ncclGetUniqueId(id), "make a unique id") : TSR_OK;
}

static tsr_status poll_init(const tsri_nccl *nccl, const tsri_async_call *init, ncclComm_t comm,
                            int64_t ns, bool *ready)
{
    TSRI_TRY(check_not_stopped(nccl));
    if (!tsri_async_wait(init, ns))
        return TSR_OK;
    TSRI_TRY(tsri_async_status(init));
    ncclResult_t state = tsri_nccl_state(comm); /* NCCL_COMM_BLOCKING=0 overrides the mode. */
    *ready = state == ncclSuccess;
    if (state == ncclInProgress)
        (void)nanosleep(&(struct timespec){.tv_nsec = YIELD_NS}, NULL);
    return tsri_nccl_status(state, "make a communicator");
}

/* Collective. A rank on which NCCL fails leaves the others blocked in NCCL, so the ranks vote again
 * and again until all are ready. `status` is how the call began. */
static tsr_status await_init(const tsri_nccl *nccl, const tsri_control *voters, tsr_status status,
                             const tsri_async_call *init, ncclComm_t comm)
{
    const tsr_context *context = nccl->gpu->context;
    int64_t interval_ns = TSRI_MIN(context->timeout_ns / 4, INIT_VOTE_NS);
    bool ready = false;
    for (int64_t start = tsri_now_ns();;) {
        if (status == TSR_OK && !ready)
            status = poll_init(nccl, init, comm, interval_ns, &ready);
        if (status == TSR_OK && !ready && tsri_now_ns() - start > context->timeout_ns)
            status = time_out(context->timeout_ns, "make a communicator");
        tsri_ballot ballot = {.topic = TSRI_TOPIC_SETUP, .all_bits = ready};
        TSRI_TRY(context->services->vote(voters, status, &ballot));
        if (ballot.all_bits)
            return TSR_OK;
    }
}

static tsr_status add_owned(tsri_nccl *nccl, ncclComm_t comm)
{
    pthread_mutex_lock(&nccl->lock);
    tsr_status status = check_not_stopped(nccl);
    if (status == TSR_OK)
        nccl->owned[nccl->owned_count++] = comm;
    pthread_mutex_unlock(&nccl->lock);
    return status;
}

/* From a new id: splitting would need the ranks outside the group too. */
static tsr_status create(tsri_nccl *nccl, const tsri_group *group, ncclComm_t *out)
{
    tsr_context *context = nccl->gpu->context;
    int index = 0;
    while (group->members[index] != context->rank)
        index++;
    ncclUniqueId id = {0};
    tsri_control voters = tsri_control_over(context, group, "making a communicator");
    TSRI_TRY(context->services->vote(&voters, prepare_id(nccl, index == 0, &id), NULL));
    TSRI_TRY(context->services->broadcast(&voters, group->members[0], &id, sizeof id));

    ncclComm_t comm = NULL;
    tsr_status status;
    tsri_async_call *init =
        tsri_async_init(nccl->gpu->ordinal, group->size, &id, index, &status, &comm);
    if (!init)
        status = tsri_fail(TSR_ERR_SYSTEM, "cannot start a thread to make a communicator");
    status = await_init(nccl, &voters, status, init, comm);
    if (status == TSR_OK)
        status = add_owned(nccl, comm);
    if (status == TSR_OK) {
        *out = comm;
    } else if (comm) { /* At most once: either the context fails, or this is its first. */
        nccl->init_abort = tsri_async_abort(nccl->gpu->ordinal, 1, &comm, NULL, init);
        if (nccl->init_abort)
            tsri_async_allow_free(nccl->init_abort);
    }
    tsri_async_release(init);
    return status;
}

bool tsri_nccl_has_room(void *user, const tsri_group *group)
{
    const tsri_nccl *nccl = user;
    return group->communicator || group == nccl->gpu->context->world ||
           nccl->owned_count < MOST_COMMUNICATORS;
}

tsr_status tsri_nccl_connect(void *user, tsri_group *group)
{
    tsri_nccl *nccl = user;
    ncclComm_t comm = nccl->world;
    if (group != nccl->gpu->context->world)
        TSRI_TRY(create(nccl, group, &comm));
    group->communicator = comm;
    return TSR_OK;
}

static tsr_status prepare(tsri_gpu *gpu, ncclComm_t *borrowed)
{
    const tsr_context *context = gpu->context;
    int rank = context->rank;
    int size = context->size;
    int version;
    TSRI_TRY(tsri_nccl_find(&version));
    if (borrowed)
        TSRI_TRY(tsri_nccl_inspect(*borrowed, &rank, &size));
    if (rank != context->rank || size != context->size)
        return tsri_fail(
            TSR_ERR_INVALID,
            "this is rank %d of %d in the context, but %d of %d in the NCCL communicator",
            context->rank, context->size, rank, size);
    gpu->nccl = tsri_calloc(1, sizeof *gpu->nccl);
    if (!gpu->nccl)
        return TSR_ERR_NOMEM;
    *gpu->nccl = (tsri_nccl){
        .gpu = gpu, .version = version, .world = borrowed ? *borrowed : NULL, .borrowed = borrowed};
    pthread_mutex_init(&gpu->nccl->lock, NULL);
    return tsri_nccl_net_init(gpu->nccl);
}

tsr_status tsri_nccl_open(tsri_gpu *gpu, ncclComm_t *borrowed)
{
    TSRI_TRY(tsri_gpu_agree(gpu->context, prepare(gpu, borrowed)));
    return borrowed ? TSR_OK : create(gpu->nccl, gpu->context->world, &gpu->nccl->world);
}

/* With the lock held. */
static tsr_status check_handles(const tsri_nccl *nccl)
{
    TSRI_TRY(check_not_stopped(nccl));
    return nccl->borrowed ? tsri_nccl_check_borrowed(nccl->borrowed, nccl->world) : TSR_OK;
}

/* With the lock held. Asking ends a non-blocking launch, so it is left to the thread inside. */
static tsr_status check_states(const tsri_nccl *nccl, bool borrowed_too)
{
    TSRI_TRY(check_handles(nccl));
    if (tsri_nccl_current_launch(nccl))
        return TSR_OK;
    if (nccl->borrowed && borrowed_too)
        TSRI_TRY(tsri_nccl_status(tsri_nccl_state(nccl->world), "finish a transfer"));
    for (size_t i = 0; i < nccl->owned_count; i++)
        TSRI_TRY(tsri_nccl_status(tsri_nccl_state(nccl->owned[i]), "finish a transfer"));
    return TSR_OK;
}

tsr_status tsri_nccl_check(tsri_nccl *nccl, bool borrowed_too)
{
    if (!nccl)
        return TSR_OK;
    pthread_mutex_lock(&nccl->lock);
    tsr_status status = check_states(nccl, borrowed_too);
    pthread_mutex_unlock(&nccl->lock);
    return status;
}

uint64_t tsri_nccl_current_launch(const tsri_nccl *nccl)
{
    uint64_t launches = nccl ? atomic_load(&nccl->launches) : 0;
    return launches % 2 ? launches : 0;
}

tsr_status tsri_nccl_begin_launch(tsri_nccl *nccl)
{
    pthread_mutex_lock(&nccl->lock);
    tsr_status status = check_handles(nccl);
    if (status == TSR_OK)
        status = tsri_nccl_status(ncclGroupStart(), "open a group");
    if (status == TSR_OK)
        atomic_fetch_add(&nccl->launches, 1);
    pthread_mutex_unlock(&nccl->lock);
    return status;
}

tsr_status tsri_nccl_end_launch(tsri_nccl *nccl)
{
    tsr_status status = tsri_nccl_wait(ncclGroupEnd(), nccl->comm, "enqueue a transfer",
                                       nccl->gpu->context->timeout_ns, nccl);
    atomic_fetch_add(&nccl->launches, 1);
    return status != TSR_OK ? status : check_not_stopped(nccl);
}

/* A launch that is not blocked is given time to end first. */
void tsri_nccl_stop(tsri_nccl *nccl)
{
    if (!nccl)
        return;
    pthread_mutex_lock(&nccl->lock);
    if (!atomic_exchange(&nccl->stopped, true) && nccl->borrowed &&
        tsri_nccl_take_borrowed(nccl->borrowed, nccl->world))
        nccl->taken = nccl->world;
    for (int64_t start = tsri_now_ns();
         tsri_nccl_current_launch(nccl) && tsri_now_ns() - start < LAUNCH_GRACE_NS;)
        (void)nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    if (!nccl->abort && (nccl->owned_count || nccl->taken))
        nccl->abort =
            tsri_async_abort(nccl->gpu->ordinal, nccl->owned_count, nccl->owned, nccl->taken, NULL);
    pthread_mutex_unlock(&nccl->lock);
}

/* Without a thread, and so without a deadline. */
static void abort_here(tsri_nccl *nccl)
{
    (void)ncclGroupStart();
    (void)ncclCommAbort(nccl->taken);
    for (size_t i = 0; i < nccl->owned_count; i++)
        (void)ncclCommAbort(nccl->owned[i]);
    (void)ncclGroupEnd();
}

void tsri_nccl_abort(tsri_nccl *nccl)
{
    if (!nccl || !nccl->world)
        return;
    tsri_nccl_stop(nccl);
    pthread_mutex_lock(&nccl->lock);
    if (nccl->abort)
        tsri_async_allow_free(nccl->abort);
    else
        abort_here(nccl);
    nccl->owned_count = 0;
    nccl->world = nccl->taken = NULL;
    pthread_mutex_unlock(&nccl->lock);
    if (nccl->abort)
        (void)tsri_async_wait(nccl->abort,
                              TSRI_MIN(nccl->gpu->context->timeout_ns, ABORT_TIMEOUT_NS));
}

void tsri_nccl_join_side_stream(tsri_nccl *nccl, void *stream)
{
    if (nccl && (cudaEventRecord(nccl->ready, nccl->side) != cudaSuccess ||
                 cudaStreamWaitEvent(stream, nccl->ready, 0) != cudaSuccess))
        (void)cudaStreamSynchronize(nccl->side);
}

/* Finalising waits for this rank's own work, and is worth the deadline unless a peer has failed.
 * Destroying can wait for other ranks for ever, and loses nothing if it is left to end alone. */
static void destroy_owned(tsri_nccl *nccl)
{
    const tsr_context *context = nccl->gpu->context;
    tsri_async_call *destroy =
        tsri_async_destroy(nccl->gpu->ordinal, nccl->owned_count, nccl->owned);
    if (!destroy) {
        abort_here(nccl);
        return;
    }
    for (int64_t start = tsri_now_ns();
         tsri_async_is_finalising(destroy) && !tsri_async_wait(destroy, YIELD_NS);) {
        int64_t waited = tsri_now_ns() - start;
        if (waited > context->timeout_ns ||
            (waited > ABORT_TIMEOUT_NS && tsri_gpu_check_peers(context) != TSR_OK))
            break;
    }
    if (!tsri_async_cancel(destroy)) {
        (void)tsri_async_wait(destroy, TSRI_MIN(context->timeout_ns, DESTROY_TIMEOUT_NS));
    } else {
        nccl->abort =
            tsri_async_abort(nccl->gpu->ordinal, nccl->owned_count, nccl->owned, NULL, destroy);
        if (nccl->abort)
            tsri_async_allow_free(nccl->abort);
    }
    tsri_async_release(destroy);
}

void tsri_nccl_close(tsri_nccl *nccl)
{
    if (!nccl)
        return;
    char message[TSRI_MESSAGE_BYTES];
    (void)snprintf(message, sizeof message, "%s", tsr_last_error());
    if (atomic_load(&nccl->stopped))
        tsri_nccl_abort(nccl);
    if (nccl->owned_count)
        destroy_owned(nccl);
    tsri_async_call *aborts[] = {nccl->abort, nccl->init_abort};
    for (size_t i = 0; i < TSRI_COUNT(aborts); i++) {
        if (aborts[i])
            (void)tsri_async_wait(aborts[i], nccl->gpu->context->timeout_ns);
        tsri_async_release(aborts[i]);
    }
    (void)tsr_fail(TSR_OK, "%s", message);
    tsri_nccl_net_finish(nccl);
    pthread_mutex_destroy(&nccl->lock);
    free(nccl->owned);
    free(nccl);
}
