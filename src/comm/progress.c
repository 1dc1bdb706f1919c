#include "comm/progress.h"

#include <sched.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/integer.h"
#include "comm/context.h"
#include "trace/dump.h"

enum {
    SPINS_PER_CLOCK = 32,
    SPIN_NS = 50000,   /* Not on crowded cores. */
    YIELD_NS = 250000, /* After that, sleep. */
    CROWDED_YIELDS = 4,
    POLLING_YIELD_NS = 2000000,
    LONGEST_POLLING_SLEEP_NS = 1000000,
    LONGEST_SLEEP_NS = 50000000 /* How soon a dead process is noticed. */
};

void tsri_awaited_add(tsri_awaited *awaited, int rank, bool polling)
{
    awaited->polling |= polling;
    for (int i = 0; i < awaited->count; i++)
        if (awaited->ranks[i] == rank)
            return;
    if (rank < 0 || awaited->count == TSRI_TRACE_MAX_AWAITED)
        return;
    int at = awaited->count++;
    for (; at > 0 && awaited->ranks[at - 1] > rank; at--)
        awaited->ranks[at] = awaited->ranks[at - 1];
    awaited->ranks[at] = rank;
}

tsr_status tsri_context_check(const tsr_context *context)
{
    return context->status == TSR_OK ? TSR_OK : tsr_fail(context->status, "%s", context->failure);
}

tsr_status tsri_context_report(tsr_context *context, tsr_status status, const tsri_awaited *awaited)
{
    char message[TSRI_MESSAGE_BYTES];
    (void)snprintf(message, sizeof message, "%s", tsr_last_error());
    tsri_record_failure(&context->recorder, status, message, awaited ? awaited->count : 0,
                        awaited ? awaited->ranks : NULL);
    if (context->opts.trace_dir)
        (void)tsri_recorder_dump(&context->recorder, context->opts.trace_dir);
    return tsr_fail(status, "%s", message);
}

/* Another's failure is passed on as it came. Wrapped at every rank that it passes through, it would
 * soon lose its cause to the length of a message. */
static void publish_failure(tsr_context *context, const tsri_awaited *awaited)
{
    int origin = context->rank;
    const char *reason = context->failure;
    for (int i = 0; context->status == TSR_ERR_PEER && awaited && i < awaited->count; i++) {
        const tsri_peer *peer = tsri_context_peer(context, awaited->ranks[i]);
        if (peer && atomic_load(&peer->segment->state) == TSRI_PEER_FAILED) {
            origin = peer->segment->origin;
            reason = peer->segment->reason;
            break;
        }
    }
    tsri_peers_leave(context->segment, context->peer_count, context->peers, origin, reason);
}

tsr_status tsri_context_fail(tsr_context *context, tsr_status status, const tsri_awaited *awaited)
{
    if (context->status != TSR_OK)
        return tsri_context_check(context);
    context->status = status;
    (void)snprintf(context->failure, sizeof context->failure, "%s", tsr_last_error());
    publish_failure(context, awaited);
    (void)tsri_context_report(context, status, awaited);
    for (tsri_job *job = context->first_job; job; job = job->next)
        job->ops->abandon(job);
    context->first_job = context->last_job = NULL;
    for (size_t i = 0; i < TSRI_COUNT(context->devices); i++)
        if (context->devices[i].abort)
            context->devices[i].abort(context->devices[i].self);
    return tsri_context_check(context);
}

/* Fails the context, saying which operation was under way. `gone` is the cause, or NULL. */
static tsr_status fail_job(tsr_context *context, tsr_status status, const tsri_peer *gone)
{
    tsri_job *job = context->first_job;
    char operation[160];
    tsri_awaited awaited = {0};
    job->ops->describe(job, operation, sizeof operation);
    if (gone)
        tsri_awaited_add(&awaited, gone->rank, false);
    else
        job->ops->list_awaited(job, &awaited);
    if (job->on_device && !job->done)
        tsri_record_stuck(&context->recorder);
    tsr_fail(status, "%s: %s", operation, tsr_last_error());
    return tsri_context_fail(context, status, &awaited);
}

static tsr_status time_out(tsr_context *context, const tsri_awaited *awaited)
{
    char ranks[TSRI_TRACE_MAX_AWAITED * 10] = "";
    int length = 0;
    for (int i = 0; i < awaited->count; i++)
        length += snprintf(ranks + length, sizeof ranks - (size_t)length, "%s%d", i ? ", " : "",
                           awaited->ranks[i]);
    const char *whom = awaited->count == 0   ? "the device"
                       : awaited->count == 1 ? "rank "
                                             : "ranks ";
    tsr_fail(TSR_ERR_TIMEOUT, "rank %d timed out after %g s waiting for %s%s", context->rank,
             context->opts.timeout_seconds, whom, ranks);
    return fail_job(context, TSR_ERR_TIMEOUT, NULL);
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
    *progressed = false;
    tsr_status status = job->ops->advance(job, progressed);
    if (status != TSR_OK)
        return fail_job(context, status, NULL);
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
    context->first_job->ops->list_awaited(context->first_job, awaited);
    const tsri_peer *gone = NULL;
    for (int i = 0; i < awaited->count && !gone; i++) {
        const tsri_peer *peer = tsri_context_peer(context, awaited->ranks[i]);
        if (peer && tsri_peer_is_gone(peer, context->idle_ns >= LONGEST_POLLING_SLEEP_NS))
            gone = peer;
    }
    TSRI_TRY(advance(context, progressed));
    if (*progressed)
        return TSR_OK;
    if (gone)
        return fail_job(context, tsri_peer_check(gone), gone);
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
    const char *purpose;
    tsri_probe probe;
    void *user;
} polling;

static tsr_status advance_polling(tsri_job *job, bool *progressed)
{
    *progressed = false;
    return ((polling *)job)->probe(((polling *)job)->user, &job->done);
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

tsr_status tsri_context_poll(tsr_context *context, const char *purpose, tsri_probe probe,
                             void *user)
{
    static const tsri_job_ops ops = {advance_polling, list_no_rank, describe_polling,
                                     abandon_polling};
    TSRI_TRY(tsri_context_check(context));
    polling wait = {
        .job = {.ops = &ops, .on_device = true}, .purpose = purpose, .probe = probe, .user = user};
    tsri_job_submit(context, &wait.job);
    return tsri_job_wait(context, &wait.job);
}
