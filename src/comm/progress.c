#include "comm/progress.h"

#include <sched.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/integer.h"
#include "comm/context.h"
#include "comm/diagnosis.h"
#include "comm/notice.h"

enum {
    SPINS_PER_CLOCK = 32,
    SPIN_NS = 50000,   /* Not on crowded cores. */
    YIELD_NS = 250000, /* After that, sleep. */
    CROWDED_YIELDS = 4,
    POLLING_YIELD_NS = 2000000,
    LONGEST_POLLING_SLEEP_NS = 1000000,
    SLOW_NS = 1000000,          /* A wait this long is worth system calls, and is published. */
    LONGEST_SLEEP_NS = 50000000 /* How soon a dead process is noticed. */
};

/* Fails the context, saying which operation was under way. `relayed` may be NULL. */
static tsr_status fail_job(tsr_context *context, tsr_status status, const tsri_awaited *awaited,
                           const tsri_cause *relayed)
{
    const tsri_job *job = context->first_job;
    char operation[160];
    job->ops->describe(job, operation, sizeof operation);
    tsr_fail(status, "%s: %s", operation, tsr_last_error());
    if (job->on_device)
        return tsri_context_fail_on_device(context, status, job->on_device);
    return relayed ? tsri_context_relay(context, relayed, awaited)
                   : tsri_context_fail(context, status, awaited);
}

/* A transport's error may be about a rank that has gone because of another. */
static tsr_status fail_in_advance(tsr_context *context, tsr_status status)
{
    tsri_awaited awaited = {0};
    tsri_cause cause;
    context->first_job->ops->list_awaited(context->first_job, &awaited);
    if (status == TSR_ERR_PEER) {
        char message[TSRI_MESSAGE_BYTES];
        (void)snprintf(message, sizeof message, "%s", tsr_last_error());
        tsri_take_notices(context, &awaited);
        for (int i = 0; i < awaited.count; i++)
            if (tsri_find_cause(context, awaited.ranks[i], &cause))
                return fail_job(context, tsri_cause_status(&cause), &awaited, &cause);
        tsr_fail(status, "%s", message);
    }
    return fail_job(context, status, &awaited, NULL);
}

static tsr_status fail_with_rank(tsr_context *context, int rank)
{
    tsri_awaited gone = {1, {rank}, false};
    tsri_cause cause;
    if (tsri_find_cause(context, rank, &cause))
        return fail_job(context, tsri_cause_status(&cause), &gone, &cause);
    return fail_job(context, tsri_peer_check(tsri_context_peer(context, rank)), &gone, NULL);
}

/* The message names the ranks at the end of the chain of waits, and the trace the next ones. */
static tsr_status time_out(tsr_context *context, const tsri_awaited *awaited)
{
    char ranks[TSRI_RANK_LIST_BYTES] = "the device";
    tsri_diagnosis diagnosis;
    if (awaited->count) {
        tsri_diagnose_wait(context, awaited, &diagnosis);
        if (diagnosis.failed)
            return fail_job(context, tsri_cause_status(&diagnosis.cause), awaited,
                            &diagnosis.cause);
        tsri_list_ranks(diagnosis.unresponsive.count ? &diagnosis.unresponsive : awaited, ranks);
    }
    tsr_fail(TSR_ERR_TIMEOUT, "rank %d timed out after %g s waiting for %s", context->rank,
             context->opts.timeout_seconds, ranks);
    return fail_job(context, TSR_ERR_TIMEOUT, awaited, NULL);
}

void tsri_job_submit(tsr_context *context, tsri_job *job)
{
    job->next = NULL;
    job->done = false;
    *(context->first_job ? &context->last_job->next : &context->first_job) = job;
    context->last_job = job;
}

static inline tsr_status advance(tsr_context *context, bool *progressed)
{
    tsri_job *job = context->first_job;
    atomic_uint *heartbeat = &context->health.heartbeat;
    atomic_store_explicit(heartbeat, atomic_load_explicit(heartbeat, memory_order_relaxed) + 1,
                          memory_order_relaxed);
    *progressed = false;
    tsr_status status = job->ops->advance(job, progressed);
    if (status != TSR_OK)
        return fail_in_advance(context, status);
    if (job->done) {
        context->first_job = job->next;
        *progressed = true;
    }
    if (*progressed)
        context->last_idle_ns = 0;
    return TSR_OK;
}

tsr_status tsri_job_poll(tsr_context *context)
{
    bool progressed;
    return context->first_job ? advance(context, &progressed) : TSR_OK;
}

/* How long the queue has been stuck. A caller that comes back after a long absence still gets a
 * few tries, since a transport may need several to move. */
static int64_t count_idle_time(tsr_context *context)
{
    int64_t now = tsri_now_ns();
    int64_t gap = TSRI_MIN(now - context->last_idle_ns, context->timeout_ns / 4 + 1);
    context->idle_ns = context->last_idle_ns ? context->idle_ns + gap : 0;
    context->last_idle_ns = now;
    return context->idle_ns;
}

/* Looks for a peer that is gone, then tries once more: what it posted before it went still counts.
 * Fails if that changes nothing, or if the deadline has passed. */
static tsr_status check_and_retry(tsr_context *context, tsri_awaited *awaited, bool *progressed)
{
    TSRI_TRY(tsri_context_check(context));
    context->first_job->ops->list_awaited(context->first_job, awaited);
    bool slow = context->idle_ns >= SLOW_NS;
    if (slow)
        tsri_publish_wait(context, awaited);
    int gone = -1;
    for (int i = 0; i < awaited->count && gone < 0; i++) {
        const tsri_peer *peer = tsri_context_peer(context, awaited->ranks[i]);
        if (peer ? tsri_peer_is_gone(peer, slow)
                 : slow && tsri_is_known_to_have_failed(context, awaited->ranks[i]))
            gone = awaited->ranks[i];
    }
    TSRI_TRY(advance(context, progressed));
    if (*progressed)
        return TSR_OK;
    if (gone >= 0)
        return fail_with_rank(context, gone);
    return context->idle_ns >= context->timeout_ns ? time_out(context, awaited) : TSR_OK;
}

tsr_status tsri_job_test(tsr_context *context, tsri_job *job)
{
    bool progressed = true;
    while (progressed && !job->done) {
        TSRI_TRY(tsri_context_check(context));
        TSRI_TRY(advance(context, &progressed));
    }
    if (job->done)
        return TSR_OK;
    count_idle_time(context);
    return check_and_retry(context, &(tsri_awaited){0}, &progressed);
}

static tsr_status sleep_once(tsr_context *context)
{
    tsri_segment *own = context->segment;
    tsri_awaited awaited = {0};
    bool progressed;
    if (own)
        atomic_store(&own->asleep, 1);
    tsr_status status = check_and_retry(context, &awaited, &progressed);
    if (status == TSR_OK && !progressed) {
        int64_t ns = awaited.polling ? TSRI_MIN(context->idle_ns / 16, LONGEST_POLLING_SLEEP_NS)
                                     : LONGEST_SLEEP_NS;
        ns = TSRI_MIN(ns, context->timeout_ns / 8);
        if (awaited.polling && context->idle_ns < POLLING_YIELD_NS)
            sched_yield();
        else if (own)
            tsri_segment_sleep(own, ns);
        else
            nanosleep(&(struct timespec){.tv_nsec = ns}, NULL);
    }
    if (own)
        atomic_store_explicit(&own->asleep, 0, memory_order_relaxed);
    return status;
}

static inline void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

tsr_status tsri_job_wait(tsr_context *context, tsri_job *job)
{
    if (!job->done)
        TSRI_TRY(tsri_context_check(context));
    int64_t idle_ns = 0;
    for (unsigned tries = 0; !job->done;) {
        bool progressed;
        TSRI_TRY(advance(context, &progressed));
        if (progressed || (tries >= SPINS_PER_CLOCK && !context->last_idle_ns)) {
            tries = 0;
            idle_ns = 0;
            continue;
        }
        if (++tries % SPINS_PER_CLOCK == 0 || idle_ns >= SPIN_NS || context->crowded)
            idle_ns = count_idle_time(context);
        if (context->crowded ? tries > CROWDED_YIELDS : idle_ns >= YIELD_NS)
            TSRI_TRY(sleep_once(context));
        else if (context->crowded || idle_ns >= SPIN_NS)
            sched_yield();
        else
            relax();
    }
    return TSR_OK;
}

typedef struct polling {
    tsri_job job;
    tsr_context *context;
    const char *purpose;
    tsri_probe probe;
    void *user;
} polling;

static tsr_status advance_polling(tsri_job *job, bool *progressed)
{
    const polling *wait = (polling *)job;
    *progressed = false;
    TSRI_TRY(wait->probe(wait->user, &job->done));
    return tsri_check_members(wait->context, job->on_device);
}

static void list_no_rank(const tsri_job *job, tsri_awaited *awaited)
{
    (void)job;
    awaited->polling = true;
}

static void describe_polling(const tsri_job *job, char *text, size_t size)
{
    (void)snprintf(text, size, "%s", ((const polling *)job)->purpose);
}

static void abandon_polling(tsri_job *job)
{
    (void)job;
}

tsr_status tsri_context_poll(tsr_context *context, const tsri_group *group, const char *purpose,
                             tsri_probe probe, void *user)
{
    static const tsri_job_ops ops = {advance_polling, list_no_rank, describe_polling,
                                     abandon_polling};
    TSRI_TRY(tsri_context_check(context));
    polling wait = {{.ops = &ops, .on_device = group}, context, purpose, probe, user};
    tsri_job_submit(context, &wait.job);
    return tsri_job_wait(context, &wait.job);
}
