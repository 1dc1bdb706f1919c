#include "comm/cuda/errand.h"

#include <semaphore.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "comm/cuda/communicators.h"

typedef enum stage {
    BEGUN,
    CHECKED,   /* Making: the handle is known. */
    FINALISED, /* Closing. */
    CANCELLED
} stage;

struct tsri_errand {
    tsri_refcount references;
    pthread_t thread;
    tsr_status (*body)(tsri_errand *errand);
    int device;
    atomic_int stage;
    atomic_size_t destroyed;
    atomic_bool ended;
    tsr_status status;
    char message[TSRI_MESSAGE_BYTES];

    ncclUniqueId id; /* For making. */
    int rank;
    int size;
    sem_t released; /* For aborting. */
    tsri_errand *user;

    size_t count;
    ncclComm_t comms[];
};

static void pause_briefly(void)
{
    (void)nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

static void let_go(tsri_errand *errand)
{
    while (errand && tsri_release(&errand->references)) {
        tsri_errand *user = errand->user;
        (void)sem_destroy(&errand->released);
        free(errand);
        errand = user;
    }
}

static void *run(void *argument)
{
    tsri_errand *errand = argument;
    tsri_gpu_adopt_thread(errand->device);
    errand->status = errand->body(errand);
    (void)snprintf(errand->message, sizeof errand->message, "%s", tsr_last_error());
    atomic_store(&errand->ended, true);
    let_go(errand);
    return NULL;
}

static tsri_errand *new_errand(int device, size_t count, const ncclComm_t *comms)
{
    tsri_errand *errand = calloc(1, sizeof *errand + (count + 1) * sizeof(ncclComm_t));
    if (!errand)
        return NULL;
    errand->device = device;
    errand->count = count;
    for (size_t i = 0; i < count; i++)
        errand->comms[i] = comms[i];
    (void)sem_init(&errand->released, 0, 0);
    return errand;
}

static tsri_errand *start(tsri_errand *errand, tsr_status (*body)(tsri_errand *errand))
{
    if (!errand)
        return NULL;
    errand->body = body;
    tsri_retain(&errand->references);
    if (tsri_gpu_start_thread(&errand->thread, run, errand))
        return errand;
    (void)tsri_release(&errand->references);
    let_go(errand);
    return NULL;
}

/* In a group, the call gives the handle and leaves the waiting to the group's end. */
static tsr_status make(tsri_errand *errand)
{
    static const char action[] = "make a communicator";
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 1;
    (void)ncclGroupStart();
    tsr_status status = tsri_nccl_status(
        ncclCommInitRankConfig(errand->comms, errand->size, errand->id, errand->rank, &config),
        action);
    if (status == TSR_OK)
        atomic_store(&errand->stage, CHECKED);
    ncclResult_t ended = ncclGroupEnd();
    return status != TSR_OK ? status : tsri_nccl_status(ended, action);
}

tsri_errand *tsri_errand_make(int device, int size, const ncclUniqueId *id, int rank,
                              tsr_status *status, ncclComm_t *comm)
{
    tsri_errand *errand = new_errand(device, 0, NULL);
    if (errand) {
        errand->id = *id;
        errand->size = size;
        errand->rank = rank;
    }
    if (!(errand = start(errand, make)))
        return NULL;
    while (atomic_load(&errand->stage) != CHECKED && !atomic_load(&errand->ended))
        pause_briefly();
    *status = atomic_load(&errand->stage) == CHECKED ? TSR_OK : tsri_errand_status(errand);
    *comm = errand->comms[0];
    return errand;
}

static tsr_status abort_all(tsri_errand *errand)
{
    (void)ncclGroupStart();
    for (size_t i = 0; i < errand->count; i++)
        (void)ncclCommAbort(errand->comms[i]);
    while (sem_wait(&errand->released) != 0)
        continue;
    while (errand->user && !atomic_load(&errand->user->ended))
        pause_briefly();
    (void)ncclGroupEnd();
    return TSR_OK;
}

tsri_errand *tsri_errand_abort(int device, size_t count, const ncclComm_t *comms,
                               ncclComm_t another, tsri_errand *user)
{
    tsri_errand *errand = new_errand(device, count, comms);
    if (errand && another)
        errand->comms[errand->count++] = another;
    if (errand && user) {
        tsri_retain(&user->references);
        errand->user = user;
    }
    return start(errand, abort_all);
}

void tsri_errand_release(tsri_errand *abort)
{
    (void)sem_post(&abort->released);
}

/* ncclCommDestroy() can wait for the node's other ranks to finalise, so all finalise first. */
static tsr_status close_all(tsri_errand *errand)
{
    for (size_t i = 0; i < errand->count && atomic_load(&errand->stage) == BEGUN; i++) {
        ncclResult_t result = ncclCommFinalize(errand->comms[i]);
        while (result == ncclInProgress && atomic_load(&errand->stage) == BEGUN) {
            pause_briefly();
            result = tsri_nccl_state(errand->comms[i]);
        }
        TSRI_TRY(tsri_nccl_status(result, "finalise"));
    }
    if (!atomic_compare_exchange_strong(&errand->stage, &(int){BEGUN}, FINALISED))
        return TSR_OK;
    for (size_t i = 0; i < errand->count; i++) {
        (void)ncclCommDestroy(errand->comms[i]);
        atomic_fetch_add(&errand->destroyed, 1);
    }
    return TSR_OK;
}

tsri_errand *tsri_errand_close(int device, size_t count, const ncclComm_t *comms)
{
    return start(new_errand(device, count, comms), close_all);
}

bool tsri_errand_is_finalising(const tsri_errand *close)
{
    return atomic_load(&close->stage) == BEGUN;
}

bool tsri_errand_cancel(tsri_errand *close)
{
    return atomic_compare_exchange_strong(&close->stage, &(int){BEGUN}, CANCELLED);
}

bool tsri_errand_wait(const tsri_errand *errand, int64_t ns)
{
    size_t destroyed = 0;
    for (int64_t start_ns = tsri_now_ns(); !atomic_load(&errand->ended); pause_briefly()) {
        if (atomic_load(&errand->destroyed) != destroyed) {
            destroyed = atomic_load(&errand->destroyed);
            start_ns = tsri_now_ns();
        }
        if (tsri_now_ns() - start_ns > ns)
            return false;
    }
    return true;
}

tsr_status tsri_errand_status(const tsri_errand *errand)
{
    return errand->status == TSR_OK ? TSR_OK : tsr_fail(errand->status, "%s", errand->message);
}

void tsri_errand_drop(tsri_errand *errand)
{
    if (!errand)
        return;
    if (atomic_load(&errand->ended))
        (void)pthread_join(errand->thread, NULL);
    else
        (void)pthread_detach(errand->thread);
    let_go(errand);
}
