/* A context's lock. Every public call that uses the context's state holds it throughout, which
 * keeps out the progress thread and a thread that aborts. A thread that holds it may take it again.
 *
 * It is no mutex, since it is almost never contended and a small move would notice one. It is
 * inline since the CUDA library takes it too. */
#ifndef TSRI_COMM_LOCK_H
#define TSRI_COMM_LOCK_H

#include <pthread.h>

#include "comm/context.h"

static inline bool tsri_holds_lock(const tsr_context *context)
{
    return atomic_load_explicit(&context->holder, memory_order_relaxed) ==
           (uintptr_t)pthread_self();
}

static inline bool tsri_try_lock(tsr_context *context)
{
    return atomic_compare_exchange_strong(&context->holder, &(uintptr_t){0},
                                          (uintptr_t)pthread_self());
}

static inline void tsri_release_lock(tsr_context *context)
{
    atomic_store_explicit(&context->holder, 0, memory_order_release);
}

/* Returns the context, or NULL if this thread already held its lock. */
static inline tsr_context *tsri_lock(const tsr_context *given)
{
    tsr_context *context = (tsr_context *)given;
    if (tsri_holds_lock(context))
        return NULL;
    if (!tsri_try_lock(context))
        context->services->wait_for_lock(context);
    return context;
}

/* Takes what tsri_lock() returned. The jobs that are left go to the progress thread. */
static inline void tsri_unlock(tsr_context *const *locked)
{
    if (*locked && (*locked)->progress_thread)
        (*locked)->services->hand_over(*locked);
    else if (*locked)
        tsri_release_lock(*locked);
}

/* Holds the lock until the end of the enclosing block. */
#define TSRI_LOCK(context)                                                                         \
    __attribute__((cleanup(tsri_unlock), unused)) tsr_context *const tsri_locked =                 \
        tsri_lock(context)

#endif
