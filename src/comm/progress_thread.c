#include "comm/progress_thread.h"

#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <time.h>

#include "base/memory.h"
#include "base/thread.h"
#include "comm/lock.h"

enum {
    LOCK_YIELDS = 64, /* After that, sleep. */
    LOCK_SLEEP_NS = 50000
};

struct tsri_progress_thread {
    tsr_context *context;
    pthread_t id;
    sem_t wake;
    atomic_bool woken; /* `wake` has been posted, and the thread has yet to look for jobs. */
    atomic_bool closing;

    sem_t checked; /* The transport has been asked about the thread, with this result: */
    tsr_status status;
    char refusal[TSRI_MESSAGE_BYTES];
};

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0) /* A signal has been handled. */
        continue;
}

static void wake(tsri_progress_thread *thread)
{
    if (!atomic_exchange(&thread->woken, true))
        (void)sem_post(&thread->wake);
}

static void check_transport(tsri_progress_thread *thread)
{
    const tsr_transport *transport = &thread->context->transport;
    thread->status = transport->check_thread ? transport->check_thread(transport->user) : TSR_OK;
    (void)snprintf(thread->refusal, sizeof thread->refusal, "%s", tsr_last_error());
    (void)sem_post(&thread->checked);
}

/* A caller that has the lock, or is about to, wakes the thread again when it releases it. */
static void *run(void *argument)
{
    tsri_progress_thread *thread = argument;
    tsr_context *context = thread->context;
    (void)pthread_setname_np(pthread_self(), "tessera-prog");
    check_transport(thread);
    for (;;) {
        await(&thread->wake);
        (void)atomic_exchange(&thread->woken, false);
        if (atomic_load(&thread->closing))
            return NULL;
        if (atomic_load(&context->lock_waiters) || !tsri_try_lock(context))
            continue;
        (void)tsri_jobs_advance_in_background(context); /* The context keeps a failure. */
        tsri_release_lock(context);
    }
}

static void free_thread(tsri_progress_thread *thread)
{
    (void)sem_destroy(&thread->wake);
    (void)sem_destroy(&thread->checked);
    free(thread);
}

tsr_status tsri_progress_thread_start(tsr_context *context)
{
    if (!context->opts.progress_thread)
        return TSR_OK;
    tsri_progress_thread *thread = tsri_calloc(1, sizeof *thread);
    if (!thread)
        return TSR_ERR_NOMEM;
    thread->context = context;
    (void)sem_init(&thread->wake, 0, 0);
    (void)sem_init(&thread->checked, 0, 0);
    if (!tsri_start_thread(&thread->id, run, thread)) {
        free_thread(thread);
        return tsri_fail(TSR_ERR_SYSTEM, "cannot start the progress thread");
    }
    context->progress_thread = thread;
    await(&thread->checked);
    if (thread->status == TSR_OK)
        return TSR_OK;
    return tsri_fail(thread->status, "the transport refuses a progress thread: %s",
                     thread->refusal);
}

void tsri_progress_thread_stop(tsr_context *context)
{
    tsri_progress_thread *thread = context->progress_thread;
    if (!thread)
        return;
    atomic_store(&thread->closing, true);
    wake(thread);
    (void)pthread_join(thread->id, NULL);
    context->progress_thread = NULL;
    free_thread(thread);
}

void tsri_wait_for_lock(tsr_context *context)
{
    atomic_fetch_add(&context->lock_waiters, 1);
    tsri_wake(context->asleep);
    for (unsigned tries = 0; !tsri_try_lock(context); tries++)
        if (tries < LOCK_YIELDS)
            sched_yield();
        else
            (void)nanosleep(&(struct timespec){.tv_nsec = LOCK_SLEEP_NS}, NULL);
    atomic_fetch_sub(&context->lock_waiters, 1);
}

void tsri_hand_over(tsr_context *context)
{
    tsri_progress_thread *thread = context->progress_thread;
    bool has_jobs = tsri_has_jobs(context);
    tsri_release_lock(context);
    if (has_jobs)
        wake(thread);
}
