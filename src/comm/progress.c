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
    SPIN_NS = 50000,   /* Not on crowded cores, or over a quota. */
    YIELD_NS = 250000, /* After that, sleep. */
    CROWDED_YIELDS = 4,
    POLLING_YIELD_NS = 2000000,
    LONGEST_POLLING_SLEEP_NS = 1000000,
    FIRST_SLEEP_NS = 1000000,
    SLOW_NS = 1000000,          /* A wait this long is worth system calls, and is published. */
    LONGEST_SLEEP_NS = 50000000 /* How soon a dead process, or an interrupt, is noticed. */
};

/* Fails the context, saying which operation was under way. `relayed` may be NULL. */
static tsr_status fail_job(tsr_context *context, const tsri_job *job, tsr_status status,
                           const tsri_awaited *awaited, const tsri_cause *relayed)
{
    char operation[160];
    job->ops->describe(job, operation, sizeof operation);
    tsr_fail(status, "%s: %s", operation, tsr_last_error());
    if (job->on_device)
        return tsri_context_fail_on_device(context, status, job->on_device);
    return relayed ? tsri_context_relay(context, relayed, awaited)
                   : tsri_context_fail(context, status, awaited);
}

/* A transport's error may be about a rank that has gone because of another. */
static tsr_status fail_in_advance(tsr_context *context, const tsri_job *job, tsr_status status)
{
    tsri_awaited awaited = {0};
    tsri_cause cause;
    job->ops->list_awaited(job, &awaited);
    if (status == TSR_ERR_PEER) {
        char message[TSRI_MESSAGE_BYTES];
        (void)snprintf(message, sizeof message, "%s", tsr_last_error());
        tsri_take_notices(context, &awaited);
        for (int i = 0; i < awaited.count; i++)
            if (tsri_find_cause(context, awaited.ranks[i], &cause))
                return fail_job(context, job, tsri_cause_status(&cause), &awaited, &cause);
        tsr_fail(status, "%s", message);
    }
    return fail_job(context, job, status, &awaited, NULL);
}

static tsr_status fail_with_rank(tsr_context *context, const tsri_job *job, int rank)
{
    tsri_awaited gone = {1, {rank}, false};
    tsri_cause cause;
    if (tsri_find_cause(context, rank, &cause))
        return fail_job(context, job, tsri_cause_status(&cause), &gone, &cause);
    return fail_job(context, job, tsri_peer_check(tsri_context_peer(context, rank)), &gone, NULL);
}

/* The message names the ranks at the end of the chain of waits, and the trace the next ones. */
static tsr_status time_out(tsr_context *context, const tsri_job *job, const tsri_awaited *awaited)
{
    char ranks[TSRI_RANK_LIST_BYTES] = "the device";
    tsri_diagnosis diagnosis;
    if (awaited->count) {
        tsri_diagnose_wait(context, awaited, &diagnosis);
        if (diagnosis.failed)
            return fail_job(context, job, tsri_cause_status(&diagnosis.cause), awaited,
                            &diagnosis.cause);
        tsri_list_ranks(diagnosis.unresponsive.count ? &diagnosis.unresponsive : awaited, ranks);
    }
    tsr_fail(TSR_ERR_TIMEOUT, "rank %d timed out after %g s waiting for %s", context->rank,
             context->opts.timeout_seconds, ranks);
    return fail_job(context, job, TSR_ERR_TIMEOUT, awaited, NULL);
}

void tsri_job_submit(tsr_context *context, tsri_job *job)
{
    tsri_queue *queue = job->turn_count ? &context->independent : &context->ordered;
    job->next = NULL;
    job->done = false;
    job->last_idle_ns = 0;
    *(queue->first ? &queue->last->next : &queue->first) = job;
    queue->last = job;
    for (size_t i = 0; i < job->turn_count; i++) {
        tsri_turn *turn = &job->turns[i];
        tsri_lane *lane = turn->lane;
        *turn = (tsri_turn){lane, job, NULL};
        *(lane->first ? &lane->last->next : &lane->first) = turn;
        lane->last = turn;
    }
}

/* The first job of a lane in which this one is not first; NULL if it may run. */
static tsri_job *job_ahead(const tsri_job *job)
{
    for (size_t i = 0; i < job->turn_count; i++)
        if (job->turns[i].lane->first != &job->turns[i])
            return job->turns[i].lane->first->job;
    return NULL;
}

/* The running job that holds this one up, which may be itself. */
static tsri_job *find_running(const tsr_context *context, tsri_job *job)
{
    if (!job->turn_count)
        return context->ordered.first;
    for (tsri_job *ahead; (ahead = job_ahead(job));)
        job = ahead;
    return job;
}

void tsri_jobs_abandon(tsr_context *context)
{
    for (tsri_job *job = context->ordered.first; job; job = job->next)
        job->ops->abandon(job);
    for (tsri_job *job = context->independent.first; job; job = job->next) {
        job->ops->abandon(job);
        for (size_t i = 0; i < job->turn_count; i++)
            *job->turns[i].lane = (tsri_lane){0};
    }
    context->ordered = context->independent = (tsri_queue){0};
}

static inline tsr_status advance_job(tsr_context *context, tsri_job *job, bool *progressed)
{
    tsr_status status = job->ops->advance(job, progressed);
    if (status != TSR_OK)
        return fail_in_advance(context, job, status);
    if (job->done)
        *progressed = true;
    if (*progressed)
        job->last_idle_ns = 0;
    return TSR_OK;
}

static tsr_status advance_independent(tsr_context *context, bool *progressed)
{
    tsri_queue *queue = &context->independent;
    tsri_job *before = NULL;
    for (tsri_job *job = queue->first; job; job = job->next) {
        bool moved = false;
        if (!job_ahead(job))
            TSRI_TRY(advance_job(context, job, &moved));
        *progressed |= moved;
        if (!job->done) {
            before = job;
            continue;
        }
        *(before ? &before->next : &queue->first) = job->next;
        for (size_t i = 0; i < job->turn_count; i++)
            job->turns[i].lane->first = job->turns[i].next;
    }
    queue->last = before;
    return TSR_OK;
}

static inline tsr_status advance(tsr_context *context, bool *progressed)
{
    tsri_job *job = context->ordered.first;
    atomic_uint *heartbeat = &context->health.heartbeat;
    atomic_store_explicit(heartbeat, atomic_load_explicit(heartbeat, memory_order_relaxed) + 1,
                          memory_order_relaxed);
    *progressed = false;
    if (job) {
        TSRI_TRY(advance_job(context, job, progressed));
        if (job->done)
            context->ordered.first = job->next;
    }
    return context->independent.first ? advance_independent(context, progressed) : TSR_OK;
}

tsr_status tsri_job_poll(tsr_context *context)
{
    bool progressed;
    return advance(context, &progressed);
}

/* A caller that comes back after a long absence still gets a few tries, since a transport may need
 * several to move. */
static void count_idle_time(const tsr_context *context, tsri_job *job)
{
    int64_t now = tsri_now_ns();
    int64_t gap = TSRI_MIN(now - job->last_idle_ns, context->timeout_ns / 4 + 1);
    job->idle_ns = job->last_idle_ns ? job->idle_ns + gap : 0;
    job->last_idle_ns = now;
}

/* Looks for a peer that is gone, then tries once more: what it posted before it went still counts.
 * Fails if that does not move the running job, or if its deadline has passed. */
static tsr_status check_and_retry(tsr_context *context, tsri_job *wanted, bool *progressed)
{
    TSRI_TRY(tsri_context_check(context));
    tsri_job *job = find_running(context, wanted);
    tsri_awaited awaited = {0};
    count_idle_time(context, job);
    job->ops->list_awaited(job, &awaited);
    bool slow = job->idle_ns >= SLOW_NS;
    if (slow)
        tsri_publish_wait(context, &awaited, job->last_idle_ns);
    int gone = -1;
    for (int i = 0; i < awaited.count && gone < 0; i++) {
        const tsri_peer *peer = tsri_context_peer(context, awaited.ranks[i]);
        if (peer ? tsri_peer_is_gone(peer, slow)
                 : slow && tsri_is_known_to_have_failed(context, awaited.ranks[i]))
            gone = awaited.ranks[i];
    }
    TSRI_TRY(advance(context, progressed));
    if (!job->last_idle_ns)
        return TSR_OK;
    if (gone >= 0)
        return fail_with_rank(context, job, gone);
    return job->idle_ns >= context->timeout_ns ? time_out(context, job, &awaited) : TSR_OK;
}

tsr_status tsri_job_test(tsr_context *context, tsri_job *job)
{
    bool progressed = true;
    while (progressed && !job->done) {
        TSRI_TRY(tsri_context_check(context));
        TSRI_TRY(advance(context, &progressed));
    }
    return job->done ? TSR_OK : check_and_retry(context, job, &progressed);
}

/* Whether some running job awaits what cannot wake a sleeper. */
static bool must_poll(const tsr_context *context)
{
    tsri_awaited awaited = {0};
    const tsri_job *job = context->ordered.first;
    if (job)
        job->ops->list_awaited(job, &awaited);
    for (job = context->independent.first; job && !awaited.polling; job = job->next)
        if (!job_ahead(job))
            job->ops->list_awaited(job, &awaited);
    return awaited.polling;
}

/* How long no job has moved. All zeros: one just has. */
typedef struct backoff {
    unsigned tries;
    int64_t since_ns;
    int64_t idle_ns;
} backoff;

static inline void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* YIELD takes no time on a core that has one hardware thread. */
#endif
}

/* Spins or yields once. Returns false instead if it is time to sleep. */
static inline bool back_off(backoff *b, bool crowded)
{
    if (++b->tries % SPINS_PER_CLOCK == 0 || b->idle_ns >= SPIN_NS || crowded) {
        int64_t now = tsri_now_ns();
        b->since_ns = b->since_ns ? b->since_ns : now;
        b->idle_ns = now - b->since_ns;
    }
    if (crowded ? b->tries > CROWDED_YIELDS : b->idle_ns >= YIELD_NS)
        return false;
    if (crowded || b->idle_ns >= SPIN_NS)
        sched_yield();
    else
        relax();
    return true;
}

/* `early` if it has not spun. */
static void announce_sleep(const tsr_context *context, bool early)
{
    if (early && context->segment)
        atomic_store_explicit(&context->segment->sleeps_early, true, memory_order_relaxed);
    atomic_store(context->asleep, 1);
}

/* `asleep` was set before the jobs were last advanced. */
static void sleep_once(const tsr_context *context, int64_t idle_ns)
{
    bool polling = must_poll(context);
    /* A wake-up that was missed, as tsri_peer_publish() allows, at most doubles a long wait. */
    int64_t unpolled_ns = TSRI_MIN(TSRI_MAX(idle_ns, FIRST_SLEEP_NS), LONGEST_SLEEP_NS);
    int64_t ns = polling ? TSRI_MIN(idle_ns / 16, LONGEST_POLLING_SLEEP_NS) : unpolled_ns;
    /* A yield on an idle core uses up a quota just as spinning does. */
    if (polling && idle_ns < (context->over_quota ? SPIN_NS : POLLING_YIELD_NS))
        sched_yield();
    else
        tsri_sleep(context->asleep, TSRI_MIN(ns, context->timeout_ns / 8));
}

static tsr_status check_interrupt(tsr_context *context, const backoff *b)
{
    const tsr_context_opts *opts = &context->opts;
    int64_t now = b->since_ns + b->idle_ns;
    if (!opts->check_interrupt || now - context->interrupt_checked_ns < LONGEST_SLEEP_NS)
        return TSR_OK;
    context->interrupt_checked_ns = now;
    if (opts->check_interrupt(opts->interrupt_user) == TSR_OK)
        return TSR_OK;
    tsri_context_abort(context, tsr_last_error());
    return tsri_context_check(context);
}

__attribute__((noinline)) static tsr_status sleep_for_job(tsr_context *context, tsri_job *job,
                                                          backoff *b)
{
    TSRI_TRY(check_interrupt(context, b));
    bool progressed = false;
    announce_sleep(context, context->crowded || context->over_quota);
    tsr_status status = check_and_retry(context, job, &progressed);
    if (progressed)
        *b = (backoff){0};
    else if (status == TSR_OK)
        sleep_once(context, b->idle_ns);
    atomic_store_explicit(context->asleep, 0, memory_order_relaxed);
    return status;
}

tsr_status tsri_job_wait(tsr_context *context, tsri_job *job)
{
    for (backoff b = {0}; !job->done;) {
        bool progressed;
        if (atomic_load_explicit(&context->health.alerted, memory_order_relaxed))
            return tsri_context_check(context);
        TSRI_TRY(advance(context, &progressed));
        if (progressed)
            b = (backoff){0};
        else if (!back_off(&b, context->crowded || context->over_quota))
            TSRI_TRY(sleep_for_job(context, job, &b));
    }
    return TSR_OK;
}

/* It never spins, since the caller's own work wants the core. */
tsr_status tsri_jobs_advance_in_background(tsr_context *context)
{
    tsr_status status = TSR_OK;
    backoff b = {0};
    for (bool sleepy = false; status == TSR_OK && tsri_has_jobs(context);) {
        if (sleepy)
            announce_sleep(context, true);
        if (atomic_load(&context->lock_waiters))
            break;
        bool progressed = false;
        status = tsri_context_check(context);
        if (status == TSR_OK)
            status = advance(context, &progressed);
        if (progressed)
            b = (backoff){0};
        else if (sleepy && status == TSR_OK)
            sleep_once(context, b.idle_ns);
        if (sleepy)
            atomic_store_explicit(context->asleep, 0, memory_order_relaxed);
        sleepy = !progressed && !back_off(&b, true);
    }
    atomic_store_explicit(context->asleep, 0, memory_order_relaxed);
    return status;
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
