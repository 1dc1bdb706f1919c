#include "comm/fork.h"

#include <pthread.h>
#include <string.h>

#include "comm/context.h"

static const char refusal[] = "a context cannot be used in a forked process";

static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool has_handlers;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static tsr_context *contexts;

static void lock(void)
{
    (void)pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    (void)pthread_mutex_unlock(&mutex);
}

/* Writes only to the child's private memory, so no peer hears of these failures. */
static void fail_inherited(void)
{
    for (; contexts; contexts = contexts->fork_guard.next) {
        contexts->fork_guard.inherited = true;
        contexts->checks_caller = true;
        contexts->health.must_announce = false;
        contexts->status = TSR_ERR_INVALID;
        memcpy(contexts->failure, refusal, sizeof refusal);
    }
    unlock();
}

static void add_handlers(void)
{
    has_handlers = pthread_atfork(lock, unlock, fail_inherited) == 0;
}

tsr_status tsri_fork_guard_add(tsr_context *context)
{
    if (pthread_once(&once, add_handlers) != 0 || !has_handlers)
        return tsri_fail(TSR_ERR_NOMEM, "cannot register the handlers for fork()");
    lock();
    context->fork_guard = (tsri_fork_guard){.next = contexts, .link = &contexts};
    if (contexts)
        contexts->fork_guard.link = &context->fork_guard.next;
    contexts = context;
    unlock();
    return TSR_OK;
}

void tsri_fork_guard_remove(tsr_context *context)
{
    const tsri_fork_guard *guard = &context->fork_guard;
    lock();
    if (guard->link)
        *guard->link = guard->next;
    if (guard->next)
        guard->next->fork_guard.link = guard->link;
    unlock();
}

tsr_status tsri_fork_check(const tsr_context *context)
{
    return context->fork_guard.inherited ? tsri_fail(TSR_ERR_INVALID, "%s", refusal) : TSR_OK;
}
