/* Ranks as threads of one process. */
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/integer.h"
#include "base/memory.h"
#include "comm/cores.h"
#include "comm/lock.h"
#include "comm/quota.h"

enum {
    MOST_THREADS = 1024,
    SLOT_BYTES = 4096, /* Anything long is read in place. */
    MANY_THREADS =
        32 /* More have short slots in lanes, since their number grows with the square. */
};

static size_t lane_slot_bytes(int size)
{
    return size > MANY_THREADS ? TSRI_LEAST_SLOT_BYTES : SLOT_BYTES;
}

/* The segments stay until the last rank has gone, since the others may still be reading them. */
typedef struct team {
    tsri_refcount references;
    size_t segment_bytes;
    int size;
    bool over_quota;
    tsri_segment *segments[];
} team;

static void leave_team(tsr_context *context, void *data)
{
    team *t = data;
    (void)context;
    if (!tsri_release(&t->references))
        return;
    for (int rank = 0; rank < t->size; rank++)
        munmap(t->segments[rank], t->segment_bytes);
    free(t);
}

static tsr_status join_team(team *t, int rank, const tsr_context_opts *opts, tsr_context **out)
{
    TSRI_TRY(tsri_context_new(rank, t->size, opts, out));
    tsr_context *context = *out;
    context->peers = tsri_calloc((size_t)t->size, sizeof *context->peers);
    if (!context->peers)
        return TSR_ERR_NOMEM;
    tsri_retain(&t->references);
    context->mailboxes = (tsri_attachment){t, leave_team};
    context->peer_count = t->size;
    context->host_rank = rank;
    cpu_set_t cores = tsri_own_cores();
    context->crowded = tsri_cores_are_crowded(&cores, t->size);
    context->over_quota = t->over_quota;
    size_t ordered_bytes = tsri_segment_bytes(t->size, SLOT_BYTES);
    for (int i = 0; i < t->size; i++) {
        context->peers[i] = (tsri_peer){.segment = t->segments[i],
                                        .ordered.slot_bytes = SLOT_BYTES,
                                        .lane_fifos = (char *)t->segments[i] + ordered_bytes,
                                        .lane_fifos_mapped = t->segment_bytes - ordered_bytes,
                                        .lane_slot_bytes = lane_slot_bytes(t->size),
                                        .rank = i};
        context->nodes[i] = context->opts.ranks_per_node ? i / context->opts.ranks_per_node : 0;
    }
    tsri_context_connect(context);
    return tsri_progress_thread_start(context);
}

static bool exceed_quota(int size)
{
    const tsri_quotas quotas = tsri_own_quotas("");
    int sharing[TSRI_QUOTA_LEVELS] = {0};
    tsri_quotas_count(&quotas, &quotas, size, sharing);
    return tsri_quotas_are_exceeded(&quotas, sharing);
}

static tsr_status check_size(int size)
{
    if (size < 1 || size > MOST_THREADS)
        return tsri_fail(TSR_ERR_INVALID, "cannot run %d ranks as threads; the range is 1 to %d",
                         size, MOST_THREADS);
    return TSR_OK;
}

tsr_status tsr_context_create_threads(int size, const tsr_context_opts *opts, tsr_context **out)
{
    TSRI_REQUIRE(out);
    TSRI_TRY(check_size(size));
    for (int rank = 0; rank < size; rank++)
        out[rank] = NULL;
    team *t = tsri_calloc(1, sizeof *t + (size_t)size * sizeof(tsri_segment *));
    if (!t)
        return TSR_ERR_NOMEM;
    t->over_quota = exceed_quota(size);
    t->segment_bytes =
        tsri_segment_bytes(size, SLOT_BYTES) + tsri_lane_fifos_bytes(size, lane_slot_bytes(size));
    tsr_status status = TSR_OK;
    while (t->size < size && status == TSR_OK) {
        void *segment = mmap(NULL, t->segment_bytes, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (segment == MAP_FAILED)
            status = tsri_fail(TSR_ERR_NOMEM, "cannot map the mailboxes of %d threads", size);
        else
            t->segments[t->size++] = segment;
    }
    uint64_t job = tsri_hash((uint64_t)getpid(), (uint64_t)tsri_now_ns());
    for (int rank = 0; rank < size && status == TSR_OK; rank++) {
        status = join_team(t, rank, opts, &out[rank]);
        if (status == TSR_OK)
            out[rank]->recorder.job = job;
    }
    for (int rank = 0; rank < size && status != TSR_OK; rank++) {
        tsr_context_destroy(out[rank]);
        out[rank] = NULL;
    }
    leave_team(NULL, t);
    return status;
}

typedef struct launch {
    tsr_rank_main rank_main;
    void *user;
    atomic_int first_failed; /* A rank, or -1. */
} launch;

typedef struct rank_thread {
    launch *launch;
    tsr_context *context;
    pthread_t id;
    bool started;
    tsr_status status;
    int relayed_rank; /* The rank whose failure this one's repeats, or -1. */
    char message[TSRI_MESSAGE_BYTES];
} rank_thread;

static void finish_rank(rank_thread *thread, tsr_status status)
{
    tsr_context *context = thread->context;
    thread->status = status;
    if (status != TSR_OK) {
        TSRI_LOCK(context);
        (void)atomic_compare_exchange_strong(&thread->launch->first_failed, &(int){-1},
                                             context->rank);
        thread->relayed_rank = status == TSR_ERR_PEER ? context->health.relayed_rank : -1;
        (void)snprintf(thread->message, sizeof thread->message, "%s", tsr_last_error());
        tsri_context_abort(context, thread->message);
    }
    tsr_context_destroy(context);
}

/* A rank that hears of a failure can return before the rank on which it began. */
static tsr_status report_cause(const rank_thread *threads, int first_failed)
{
    const rank_thread *cause = &threads[first_failed];
    if (cause->relayed_rank >= 0 && threads[cause->relayed_rank].status != TSR_OK)
        cause = &threads[cause->relayed_rank];
    return tsr_fail(cause->status, "%s", cause->message);
}

static void *run_rank(void *argument)
{
    rank_thread *thread = argument;
    finish_rank(thread, thread->launch->rank_main(thread->context, thread->launch->user));
    return NULL;
}

tsr_status tsr_launch_threads(int size, const tsr_context_opts *opts, tsr_rank_main rank_main,
                              void *user)
{
    TSRI_REQUIRE(rank_main);
    TSRI_TRY(check_size(size));
    launch l = {.rank_main = rank_main, .user = user, .first_failed = -1};
    tsr_context **contexts = tsri_calloc((size_t)size, sizeof(tsr_context *));
    rank_thread *threads = tsri_calloc((size_t)size, sizeof *threads);
    tsr_status status =
        contexts && threads ? tsr_context_create_threads(size, opts, contexts) : TSR_ERR_NOMEM;
    for (int rank = 0; rank < size && status == TSR_OK; rank++) {
        rank_thread *thread = &threads[rank];
        *thread = (rank_thread){.launch = &l, .context = contexts[rank]};
        thread->started = pthread_create(&thread->id, NULL, run_rank, thread) == 0;
        if (!thread->started)
            finish_rank(thread,
                        tsr_fail(TSR_ERR_SYSTEM, "cannot start a thread for rank %d", rank));
    }
    for (int rank = 0; rank < size && status == TSR_OK; rank++)
        if (threads[rank].started)
            pthread_join(threads[rank].id, NULL);
    if (status == TSR_OK && l.first_failed >= 0)
        status = report_cause(threads, l.first_failed);
    free(contexts);
    free(threads);
    return status;
}
