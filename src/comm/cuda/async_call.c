#include "comm/cuda/async_call.h"

#include <semaphore.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "comm/cuda/communicators.h"

typedef enum stage {
    BEGUN,
    CHECKED,   /* Initialising: the handle is known. */
    FINALISED, /* Destroying. */
    CANCELLED
} stage;

struct tsri_async_call {
    tsri_refcount references;
    pthread_t thread;
    tsr_status (*body)(tsri_async_call *call);
    int device;
    atomic_int stage;
    atomic_size_t destroyed;
    atomic_bool ended;
    tsr_status status;
    char message[TSRI_MESSAGE_BYTES];

    ncclUniqueId id; /* For initialising. */
    int rank;
    int size;
    sem_t may_free; /* For aborting. */
    tsri_async_call *after;

    size_t count;
    ncclComm_t comms[];
};

static void pause_briefly(void)
{
    (void)nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

static void unreference(tsri_async_call *call)
{
    while (call && tsri_release(&call->references)) {
        tsri_async_call *after = call->after;
        (void)sem_destroy(&call->may_free);
        free(call);
        call = after;
    }
}

static void *run(void *argument)
{
    tsri_async_call *call = argument;
    tsri_gpu_init_thread(call->device);
    call->status = call->body(call);
    (void)snprintf(call->message, sizeof call->message, "%s", tsr_last_error());
    atomic_store(&call->ended, true);
    unreference(call);
    return NULL;
}

static tsri_async_call *new_call(int device, size_t count, const ncclComm_t *comms)
{
    tsri_async_call *call = calloc(1, sizeof *call + (count + 1) * sizeof(ncclComm_t));
    if (!call)
        return NULL;
    call->device = device;
    call->count = count;
    for (size_t i = 0; i < count; i++)
        call->comms[i] = comms[i];
    (void)sem_init(&call->may_free, 0, 0);
    return call;
}

static tsri_async_call *start(tsri_async_call *call, tsr_status (*body)(tsri_async_call *call))
{
    if (!call)
        return NULL;
    call->body = body;
    tsri_retain(&call->references);
    if (tsri_gpu_start_thread(&call->thread, run, call))
        return call;
    (void)tsri_release(&call->references);
    unreference(call);
    return NULL;
}

/* In a group, the call gives the handle and leaves the waiting to the group's end. */
static tsr_status init(tsri_async_call *call)
{
    static const char action[] = "init a communicator";
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 1;
    (void)ncclGroupStart();
    tsr_status status = tsri_nccl_status(
        ncclCommInitRankConfig(call->comms, call->size, call->id, call->rank, &config), action);
    if (status == TSR_OK)
        atomic_store(&call->stage, CHECKED);
    ncclResult_t ended = ncclGroupEnd();
    return status != TSR_OK ? status : tsri_nccl_status(ended, action);
}

tsri_async_call *tsri_async_init(int device, int size, const ncclUniqueId *id, int rank,
                                 tsr_status *status, ncclComm_t *comm)
{
    tsri_async_call *call = new_call(device, 0, NULL);
    if (call) {
        call->id = *id;
        call->size = size;
        call->rank = rank;
    }
    if (!(call = start(call, init)))
        return NULL;
    while (atomic_load(&call->stage) != CHECKED && !atomic_load(&call->ended))
        pause_briefly();
    *status = atomic_load(&call->stage) == CHECKED ? TSR_OK : tsri_async_status(call);
    *comm = call->comms[0];
    return call;
}

static tsr_status abort_all(tsri_async_call *call)
{
    (void)ncclGroupStart();
    for (size_t i = 0; i < call->count; i++)
        (void)ncclCommAbort(call->comms[i]);
    while (sem_wait(&call->may_free) != 0)
        continue;
    while (call->after && !atomic_load(&call->after->ended))
        pause_briefly();
    (void)ncclGroupEnd();
    return TSR_OK;
}

tsri_async_call *tsri_async_abort(int device, size_t count, const ncclComm_t *comms,
                                  ncclComm_t another, tsri_async_call *after)
{
    tsri_async_call *call = new_call(device, count, comms);
    if (call && another)
        call->comms[call->count++] = another;
    if (call && after) {
        tsri_retain(&after->references);
        call->after = after;
    }
    return start(call, abort_all);
}

void tsri_async_allow_free(tsri_async_call *abort)
{
    (void)sem_post(&abort->may_free);
}

/* ncclCommDestroy() can wait for the node's other ranks to finalise, so all finalise first. */
static tsr_status destroy_all(tsri_async_call *call)
{
    for (size_t i = 0; i < call->count && atomic_load(&call->stage) == BEGUN; i++) {
        ncclResult_t result = ncclCommFinalize(call->comms[i]);
        while (result == ncclInProgress && atomic_load(&call->stage) == BEGUN) {
            pause_briefly();
            result = tsri_nccl_state(call->comms[i]);
        }
        TSRI_TRY(tsri_nccl_status(result, "finalise"));
    }
    if (!atomic_compare_exchange_strong(&call->stage, &(int){BEGUN}, FINALISED))
        return TSR_OK;
    for (size_t i = 0; i < call->count; i++) {
        (void)ncclCommDestroy(call->comms[i]);
        atomic_fetch_add(&call->destroyed, 1);
    }
    return TSR_OK;
}

tsri_async_call *tsri_async_destroy(int device, size_t count, const ncclComm_t *comms)
{
    return start(new_call(device, count, comms), destroy_all);
}

bool tsri_async_is_finalising(const tsri_async_call *destroy)
{
    return atomic_load(&destroy->stage) == BEGUN;
}

bool tsri_async_cancel(tsri_async_call *destroy)
{
    return atomic_compare_exchange_strong(&destroy->stage, &(int){BEGUN}, CANCELLED);
}

bool tsri_async_wait(const tsri_async_call *call, int64_t ns)
{
    size_t destroyed = 0;
    for (int64_t start_ns = tsri_now_ns(); !atomic_load(&call->ended); pause_briefly()) {
        if (atomic_load(&call->destroyed) != destroyed) {
            destroyed = atomic_load(&call->destroyed);
            start_ns = tsri_now_ns();
        }
        if (tsri_now_ns() - start_ns > ns)
            return false;
    }
    return true;
}

tsr_status tsri_async_status(const tsri_async_call *call)
{
    return call->status == TSR_OK ? TSR_OK : tsr_fail(call->status, "%s", call->message);
}

void tsri_async_release(tsri_async_call *call)
{
    if (!call)
        return;
    if (atomic_load(&call->ended))
        (void)pthread_join(call->thread, NULL);
    else
        (void)pthread_detach(call->thread);
    unreference(call);
}
