/* Making, watching and ending NCCL communicators. Tessera's own are non-blocking, so that a rank
 * that never arrives costs a deadline and not a hang. */
#include "comm/cuda/communicators.h"

#include <sched.h>
#include <stdio.h>
#include <time.h>

#include "base/clock.h"
#include "base/integer.h"
#include "base/memory.h"

enum {
    MOST_COMMUNICATORS = 16, /* Each holds device memory. Later groups use send and receive. */
    YIELD_NS = 2000000,
    ABORT_PATIENCE_NS = 2000000000
};

const bool tsri_nccl_is_built = true;

tsr_status tsri_nccl_status(ncclResult_t result, const char *action)
{
    if (result == ncclSuccess || result == ncclInProgress)
        return TSR_OK;
    const char *detail = ncclGetLastError(NULL);
    return tsr_fail(result == ncclRemoteError ? TSR_ERR_PEER : TSR_ERR_SYSTEM,
                    "NCCL cannot %s: %s%s%s", action, ncclGetErrorString(result),
                    *detail ? "; " : "", detail);
}

static ncclResult_t state_of(ncclComm_t comm)
{
    ncclResult_t state = ncclSuccess;
    ncclResult_t asked = ncclCommGetAsyncError(comm, &state);
    return asked != ncclSuccess ? asked : state;
}

tsr_status tsri_nccl_settle(ncclResult_t result, ncclComm_t comm, const char *action,
                            int64_t timeout_ns, const tsr_context *context)
{
    for (int64_t start = tsri_now_ns(); result == ncclInProgress; result = state_of(comm)) {
        int64_t waited = tsri_now_ns() - start;
        if (waited > timeout_ns)
            return tsri_fail(TSR_ERR_TIMEOUT, "timed out after %g s waiting for NCCL to %s",
                             (double)timeout_ns / 1e9, action);
        if (waited < YIELD_NS) {
            sched_yield();
            continue;
        }
        if (context)
            TSRI_TRY(tsri_gpu_check_peers(context));
        (void)nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
    return tsri_nccl_status(result, action);
}

/* An older one aborts in line, even in a group, or can hang in its non-blocking mode. */
static tsr_status find_version(int *version)
{
    TSRI_TRY(tsri_nccl_status(ncclGetVersion(version), "give its version"));
    if (*version >= NCCL_VERSION(2, 27, 0))
        return TSR_OK;
    int major = *version < 10000 ? 1000 : 10000; /* The code grew by a digit in 2.9. */
    return tsri_fail(TSR_ERR_UNSUPPORTED,
                     "NCCL %d.%d.%d is loaded, and Tessera needs 2.27 or later", *version / major,
                     *version % major / 100, *version % 100);
}

tsr_status tsri_nccl_inspect(ncclComm_t comm, int *rank, int *size)
{
    int device;
    int current;
    int version;
    TSRI_TRY(find_version(&version));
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

static tsr_status prepare_id(tsri_nccl *nccl, bool is_root, ncclUniqueId *id)
{
    ncclComm_t *owned =
        tsri_grow(nccl->owned, &nccl->owned_capacity, nccl->owned_count + 1, sizeof(ncclComm_t));
    if (!owned)
        return TSR_ERR_NOMEM;
    nccl->owned = owned;
    return is_root ? tsri_nccl_status(ncclGetUniqueId(id), "make a unique id") : TSR_OK;
}

/* From a new id: splitting would need the ranks outside the group too. */
static tsr_status create(tsri_nccl *nccl, const tsri_group *group, ncclComm_t *out)
{
    static const char action[] = "make a communicator";
    tsr_context *context = nccl->gpu->context;
    int index = 0;
    while (group->members[index] != context->rank)
        index++;
    ncclUniqueId id = {0};
    tsri_control voters = tsri_control_over(context, group, "making a communicator");
    TSRI_TRY(context->services->vote(&voters, prepare_id(nccl, index == 0, &id), NULL));
    TSRI_TRY(context->services->broadcast(&voters, group->members[0], &id, sizeof id));

    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t comm = NULL;
    ncclResult_t result = ncclCommInitRankConfig(&comm, group->size, id, index, &config);
    tsr_status status = context->services->vote(&voters, tsri_nccl_status(result, action), NULL);
    if (status == TSR_OK)
        status = tsri_nccl_settle(ncclInProgress, comm, action, context->timeout_ns, context);
    /* With a world there may be stuck runs, which an abort of this one alone would wait for. The
     * context is about to fail, and aborts them all. */
    if (status == TSR_OK || nccl->world)
        nccl->owned[nccl->owned_count++] = comm;
    else
        (void)ncclCommAbort(comm);
    if (status == TSR_OK)
        *out = comm;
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
    TSRI_TRY(find_version(&version));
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
    return tsri_nccl_net_init(gpu->nccl);
}

tsr_status tsri_nccl_open(tsri_gpu *gpu, ncclComm_t *borrowed)
{
    TSRI_TRY(tsri_gpu_agree(gpu->context, prepare(gpu, borrowed)));
    return borrowed ? TSR_OK : create(gpu->nccl, gpu->context->world, &gpu->nccl->world);
}

tsr_status tsri_nccl_check(const tsri_nccl *nccl)
{
    if (nccl && nccl->borrowed)
        TSRI_TRY(tsri_nccl_status(state_of(nccl->world), "finish a transfer"));
    for (size_t i = 0; nccl && i < nccl->owned_count; i++)
        TSRI_TRY(tsri_nccl_status(state_of(nccl->owned[i]), "finish a transfer"));
    return TSR_OK;
}

/* As one group: an abort waits for its kernels, which may be queued behind another's. */
static void abort_together(const ncclComm_t *comms, size_t count, ncclComm_t another)
{
    (void)ncclGroupStart();
    (void)ncclCommAbort(another);
    for (size_t i = 0; i < count; i++)
        (void)ncclCommAbort(comms[i]);
    (void)ncclGroupEnd();
}

typedef struct abort_job {
    int device;
    ncclComm_t another;
    size_t count;
    ncclComm_t comms[];
} abort_job;

static void *run_abort_job(void *user)
{
    abort_job *job = user;
    (void)cudaSetDevice(job->device);
    abort_together(job->comms, job->count, job->another);
    free(job);
    return NULL;
}

static void join_aborter(tsri_nccl *nccl, int64_t patience_ns)
{
    struct timespec now;
    (void)clock_gettime(CLOCK_REALTIME, &now);
    int64_t ns = now.tv_nsec + patience_ns;
    struct timespec deadline = {now.tv_sec + ns / 1000000000, ns % 1000000000};
    if (nccl->aborting)
        nccl->aborting = pthread_timedjoin_np(nccl->aborter, NULL, &deadline) != 0;
}

/* ncclCommAbort() stops the kernels at once, but returns only when the device is idle and every
 * graph that captured the communicator is destroyed. Both are up to Tessera's caller, so it runs
 * on a thread of its own. */
static void abort_owned(tsri_nccl *nccl, size_t first, ncclComm_t another)
{
    size_t count = nccl->owned_count - first;
    const ncclComm_t *comms = count ? nccl->owned + first : NULL;
    nccl->owned_count = 0;
    abort_job *job = malloc(sizeof *job + count * sizeof(ncclComm_t));
    if (job) {
        *job = (abort_job){nccl->gpu->ordinal, another, count};
        for (size_t i = 0; i < count; i++)
            job->comms[i] = comms[i];
        nccl->aborting = pthread_create(&nccl->aborter, NULL, run_abort_job, job) == 0;
    }
    if (!nccl->aborting) {
        free(job);
        abort_together(comms, count, another);
    }
    join_aborter(nccl, TSRI_MIN(nccl->gpu->context->timeout_ns, ABORT_PATIENCE_NS));
}

void tsri_nccl_abort(tsri_nccl *nccl)
{
    if (!nccl || !nccl->world)
        return;
    abort_owned(nccl, 0, nccl->borrowed ? *nccl->borrowed : NULL);
    if (nccl->borrowed)
        *nccl->borrowed = NULL;
    nccl->world = NULL;
    (void)cudaStreamSynchronize(nccl->side); /* No event covers it, and it uses the scratch. */
}

/* Finalising first lets the last sends leave, which an abort would not. */
void tsri_nccl_close(tsri_nccl *nccl)
{
    if (!nccl)
        return;
    const tsr_context *context = nccl->gpu->context;
    char message[TSRI_MESSAGE_BYTES];
    (void)snprintf(message, sizeof message, "%s", tsr_last_error());
    for (size_t i = 0; i < nccl->owned_count; i++) {
        ncclComm_t comm = nccl->owned[i];
        if (tsri_nccl_settle(ncclCommFinalize(comm), comm, "finalise", context->timeout_ns,
                             context) == TSR_OK)
            (void)ncclCommDestroy(comm);
        else
            abort_owned(nccl, i, NULL);
    }
    join_aborter(nccl, context->timeout_ns);
    if (nccl->aborting)
        (void)pthread_detach(nccl->aborter);
    (void)tsr_fail(TSR_OK, "%s", message);
    tsri_nccl_net_finish(nccl);
    free(nccl->owned);
    free(nccl);
}
