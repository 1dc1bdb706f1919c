/* A thread that watches the runs on the streams, so that one that is stuck ends with no call from
 * the user.
 *
 * Two events enclose each run. Its deadline counts from when the device passes the first, so time
 * behind the caller's own work is not held against it. The lock is never held across a CUDA call,
 * which may block behind the very run that is stuck. */
#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "base/integer.h"
#include "base/memory.h"
#include "comm/cuda/gpu.h"

enum {
    RUNS = 64, /* While this many are unfinished, later ones are timed as part of the last. */
    NAME_BYTES = 128,
    POLL_NS = 10000000,
    GRAPH_POLL_NS = 100000000,
    IDLE_POLLS = 20,           /* Before it sleeps, since waking it costs a run a system call. */
    HEARTBEAT_NS = 200000000,  /* A host that waits for a peer makes a pass more often. */
    DEATH_GRACE_NS = 500000000 /* A process may exit as soon as it has done its part. */
};

typedef struct watched_run {
    cudaEvent_t began;
    cudaEvent_t ended;
    const tsri_group *group;
    char name[NAME_BYTES];
} watched_run;

struct tsri_watchdog {
    tsri_gpu *gpu;
    pthread_t thread;
    bool started;

    pthread_mutex_t lock; /* For all that follows. */
    pthread_cond_t wake;
    bool asleep;
    bool closing;
    int64_t timeout_ns;
    uint64_t first; /* The runs from `first` up to `next` are not known to have ended. */
    uint64_t next;
    bool open;      /* The last of them is being enqueued. */
    bool capturing; /* A run is being captured. */
    int graphs;     /* Runs that a graph may replay. No event shows when it does. */
    watched_run replay;
    watched_run runs[RUNS];
};

/* How long one thing has lasted. */
typedef struct stopwatch {
    uint64_t subject;
    int64_t read_ns;
    int64_t elapsed_ns;
} stopwatch;

/* The thread's own. */
typedef struct poll_state {
    int64_t timeout_ns;
    watched_run current;
    stopwatch run;
    stopwatch launch;
    stopwatch enqueue;
    stopwatch wait;
    stopwatch death;
} poll_state;

/* Starts again for a new subject. A subject of 0 is nothing, and gives 0. A long gap counts for
 * less, so that a job that has been suspended does not time out as it wakes. */
static int64_t elapsed_ns(const poll_state *p, stopwatch *watch, uint64_t subject)
{
    int64_t now = tsri_now_ns();
    int64_t gap = TSRI_MIN(now - watch->read_ns, p->timeout_ns / 4 + 1);
    *watch = (stopwatch){subject, now,
                         subject && subject == watch->subject ? watch->elapsed_ns + gap : 0};
    return watch->elapsed_ns;
}

bool tsri_gpu_start_thread(pthread_t *thread, void *(*body)(void *), void *argument)
{
    sigset_t all;
    sigset_t own;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &own);
    bool started = pthread_create(thread, NULL, body, argument) == 0;
    (void)pthread_sigmask(SIG_SETMASK, &own, NULL);
    return started;
}

void tsri_gpu_init_thread(int device)
{
    (void)cudaSetDevice(device);
    (void)cudaThreadExchangeStreamCaptureMode(
        &(enum cudaStreamCaptureMode){cudaStreamCaptureModeRelaxed});
}

static tsr_status query_event(cudaEvent_t event, bool *passed)
{
    cudaError_t answer = cudaEventQuery(event);
    *passed = answer == cudaSuccess;
    bool unknown = answer == cudaErrorNotReady || answer == cudaErrorCudartUnloading;
    return unknown ? TSR_OK : tsri_cuda_status(answer, "finish a run");
}

tsr_status tsri_watchdog_retire(tsri_watchdog *w, uint64_t count)
{
    if (!w)
        return TSR_OK;
    const tsr_context *context = w->gpu->context;
    tsr_status status = TSR_OK;
    pthread_mutex_lock(&w->lock);
    while (w->first < count && status == TSR_OK) {
        status = context->services->check_node(context, w->runs[w->first % RUNS].group, false);
        w->first += status == TSR_OK;
    }
    pthread_mutex_unlock(&w->lock);
    return status;
}

static tsr_status check_transports(const tsri_gpu *gpu)
{
    TSRI_TRY(tsri_nccl_check(gpu->nccl, false));
    return tsri_ipc_check(gpu->ipc);
}

/* Retires the runs that have ended. Gives the number, from 1, of the oldest that has not, if the
 * host is done with it, and makes that the current one. */
static tsr_status find_oldest(tsri_watchdog *w, poll_state *p, uint64_t *number)
{
    for (bool ended = true; ended;) {
        pthread_mutex_lock(&w->lock);
        *number = w->first + w->open < w->next ? w->first + 1 : 0;
        if (*number)
            p->current = w->runs[w->first % RUNS];
        pthread_mutex_unlock(&w->lock);
        if (!*number)
            return TSR_OK;
        TSRI_TRY(query_event(p->current.ended, &ended));
        TSRI_TRY(check_transports(w->gpu)); /* After the query: an error can end a run. */
        TSRI_TRY(ended ? tsri_watchdog_retire(w, *number) : TSR_OK);
    }
    return TSR_OK;
}

static void select_latest(tsri_watchdog *w, poll_state *p)
{
    pthread_mutex_lock(&w->lock);
    p->current = w->open ? w->runs[(w->next - 1) % RUNS] : w->replay;
    pthread_mutex_unlock(&w->lock);
}

static tsr_status check_members(const tsr_context *context, poll_state *p, uint64_t subject)
{
    TSRI_TRY(context->services->check_node(context, p->current.group, false));
    if (!elapsed_ns(p, &p->wait, subject)) /* A run that is seen only once costs no system call. */
        return TSR_OK;
    tsr_status status = context->services->check_node(context, p->current.group, true);
    int64_t dead_ns = elapsed_ns(p, &p->death, status == TSR_OK ? 0 : subject);
    return dead_ns > TSRI_MIN(DEATH_GRACE_NS, p->timeout_ns / 2) ? status : TSR_OK;
}

/* How long the host has been inside one pass over a run that the device has begun. A long run can
 * fill CUDA's launch queue, and any call on its stream then blocks until the device moves. */
static tsr_status time_enqueue(tsri_watchdog *w, poll_state *p, int64_t *ns)
{
    pthread_mutex_lock(&w->lock);
    bool is_oldest = w->open && w->first + 1 == w->next;
    if (is_oldest)
        p->current = w->runs[w->first % RUNS];
    pthread_mutex_unlock(&w->lock);
    bool running = false;
    TSRI_TRY(is_oldest ? query_event(p->current.began, &running) : TSR_OK);
    uint64_t pass = atomic_load_explicit(&w->gpu->context->health.heartbeat, memory_order_relaxed);
    *ns = elapsed_ns(p, &p->enqueue, running ? pass + 1 : 0);
    return TSR_OK;
}

/* A failure is about the current run. While the host enqueues, it keeps its own deadline, except
 * where it blocks: in NCCL, whose first use of a connection waits for the other end, or in CUDA. */
static tsr_status poll_once(tsri_watchdog *w, poll_state *p, bool replays)
{
    tsr_context *context = w->gpu->context;
    uint64_t oldest = 0;
    bool running = false;
    int64_t enqueue_ns = 0;
    TSRI_TRY(find_oldest(w, p, &oldest));
    TSRI_TRY(oldest ? query_event(p->current.began, &running) : TSR_OK);
    TSRI_TRY(time_enqueue(w, p, &enqueue_ns));
    int64_t stuck_ns = elapsed_ns(p, &p->run, running ? oldest : 0);
    int64_t launch_ns = elapsed_ns(p, &p->launch, tsri_nccl_current_launch(w->gpu->nccl));
    bool in_nccl = launch_ns > 0 && !running;
    bool blocked = in_nccl || enqueue_ns > TSRI_MIN(HEARTBEAT_NS, p->timeout_ns / 2);
    if (blocked || (replays && !oldest))
        select_latest(w, p);
    bool watching = (oldest || blocked || replays) && p->current.group;
    bool stuck = watching && (running || blocked);
    atomic_store(&context->health.running,
                 stuck || (watching && !oldest) ? p->current.group : NULL);
    if (!watching)
        return TSR_OK;
    if (stuck)
        context->services->publish_device_wait(context, p->current.group);
    TSRI_TRY(oldest ? TSR_OK : check_transports(w->gpu));
    TSRI_TRY(check_members(context, p, oldest ? oldest : UINT64_MAX));
    if (TSRI_MAX(stuck_ns, TSRI_MAX(launch_ns, enqueue_ns)) < p->timeout_ns)
        return TSR_OK;
    return tsri_fail(TSR_ERR_TIMEOUT, "rank %d timed out after %g s waiting for %s", context->rank,
                     (double)p->timeout_ns / 1e9, in_nccl ? "NCCL to launch" : "the device");
}

/* The node hears first, since the aborts can release its streams on garbage. */
static void fail_and_abort(tsri_gpu *gpu, const watched_run *run, tsr_status status)
{
    (void)tsr_fail(status, "%s: %s", run->name, tsr_last_error());
    gpu->context->services->raise(gpu->context, status, run->group);
    tsri_ipc_abort(gpu->ipc);
    tsri_nccl_stop(gpu->nccl);
}

/* With the lock held. */
static void wait_for_next_poll(tsri_watchdog *w, int idle_polls)
{
    bool failed = atomic_load(&w->gpu->context->health.state) != TSRI_HEALTHY;
    w->asleep = idle_polls >= IDLE_POLLS;
    if (failed || (w->asleep && !w->graphs)) {
        pthread_cond_wait(&w->wake, &w->lock);
    } else {
        int64_t ns =
            tsri_now_ns() + TSRI_MIN(w->asleep ? GRAPH_POLL_NS : POLL_NS, w->timeout_ns / 8);
        pthread_cond_timedwait(&w->wake, &w->lock,
                               &(struct timespec){ns / 1000000000, ns % 1000000000});
    }
    w->asleep = false;
}

static void *watch(void *argument)
{
    tsri_watchdog *w = argument;
    poll_state p = {0};
    uint64_t seen = 0;
    tsri_gpu_init_thread(w->gpu->ordinal);
    (void)pthread_setname_np(pthread_self(), "tessera-watch");
    pthread_mutex_lock(&w->lock);
    for (int idle_polls = IDLE_POLLS; !w->closing;) {
        bool busy = w->first != w->next || w->capturing || w->next != seen;
        idle_polls = busy ? 0 : TSRI_MIN(idle_polls + 1, IDLE_POLLS);
        seen = w->next;
        wait_for_next_poll(w, idle_polls);
        if (w->closing || atomic_load(&w->gpu->context->health.state) != TSRI_HEALTHY)
            continue;
        bool replays = w->graphs > 0;
        p.timeout_ns = w->timeout_ns;
        pthread_mutex_unlock(&w->lock);
        tsr_status status = poll_once(w, &p, replays);
        if (status != TSR_OK)
            fail_and_abort(w->gpu, &p.current, status);
        pthread_mutex_lock(&w->lock);
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

tsr_status tsri_watchdog_open(tsri_gpu *gpu)
{
    tsri_watchdog *w = gpu->watchdog = tsri_calloc(1, sizeof *w);
    if (!w)
        return TSR_ERR_NOMEM;
    w->gpu = gpu;
    w->timeout_ns = gpu->context->timeout_ns;
    strcpy(w->replay.name, "a graph");
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&w->wake, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&w->lock, NULL);
    for (int i = 0; i < 2 * RUNS; i++)
        TSRI_TRY(tsri_cuda_status(
            cudaEventCreateWithFlags(i % 2 ? &w->runs[i / 2].ended : &w->runs[i / 2].began,
                                     cudaEventDisableTiming),
            "create an event"));
    w->started = tsri_gpu_start_thread(&w->thread, watch, w);
    return w->started ? TSR_OK : tsri_fail(TSR_ERR_SYSTEM, "cannot start the watchdog's thread");
}

void tsri_watchdog_close(tsri_watchdog *w)
{
    if (!w)
        return;
    pthread_mutex_lock(&w->lock);
    w->closing = true;
    pthread_cond_signal(&w->wake);
    pthread_mutex_unlock(&w->lock);
    if (w->started)
        pthread_join(w->thread, NULL);
    for (int i = 0; i < 2 * RUNS; i++) {
        cudaEvent_t event = i % 2 ? w->runs[i / 2].ended : w->runs[i / 2].began;
        if (event)
            (void)cudaEventDestroy(event);
    }
    pthread_cond_destroy(&w->wake);
    pthread_mutex_destroy(&w->lock);
    free(w);
}

/* Runs can come faster than the thread retires them. One query mostly frees half of the ring. */
static tsr_status make_room(tsri_watchdog *w, uint64_t first)
{
    enum cudaStreamCaptureMode mode =
        cudaStreamCaptureModeRelaxed; /* Another thread may capture. */
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    uint64_t end = first + RUNS / 2;
    bool ended = cudaEventQuery(w->runs[(end - 1) % RUNS].ended) == cudaSuccess;
    if (!ended) {
        end = first + 1;
        ended = cudaEventQuery(w->runs[first % RUNS].ended) == cudaSuccess;
    }
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    return ended ? tsri_watchdog_retire(w, end) : TSR_OK;
}

/* With the lock held. */
static void add_group(const tsri_watchdog *w, watched_run *run, const tsri_group *group)
{
    run->group = !run->group || run->group == group ? group : w->gpu->context->world;
}

tsr_status tsri_watchdog_begin(tsri_watchdog *w, void *stream, bool captured,
                               const tsri_group *group, const char *name)
{
    if (!w || group->size == 1)
        return TSR_OK;
    pthread_mutex_lock(&w->lock);
    uint64_t first = w->first;
    pthread_mutex_unlock(&w->lock);
    TSRI_TRY(!captured && w->next - first == RUNS ? make_room(w, first) : TSR_OK);

    pthread_mutex_lock(&w->lock);
    watched_run *run = &w->runs[w->next % RUNS];
    bool is_new = !captured && w->next - w->first < RUNS;
    if (is_new) {
        run->group = group;
        *stpncpy(run->name, name, NAME_BYTES - 1) = 0;
        w->next++;
    } else {
        add_group(w, captured ? &w->replay : &w->runs[(w->next - 1) % RUNS], group);
    }
    w->open = !captured;
    w->capturing = captured;
    w->timeout_ns = w->gpu->context->timeout_ns;
    if (w->asleep)
        pthread_cond_signal(&w->wake);
    pthread_mutex_unlock(&w->lock);
    return is_new ? tsri_cuda_status(cudaEventRecord(run->began, stream), "mark the start of a run")
                  : TSR_OK;
}

tsr_status tsri_watchdog_end(tsri_watchdog *w, void *stream, tsri_run_mark *mark)
{
    *mark = (tsri_run_mark){0};
    if (!w || !(w->open || w->capturing))
        return TSR_OK;
    cudaEvent_t ended = w->runs[(w->next - 1) % RUNS].ended;
    cudaError_t error = w->open ? cudaEventRecord(ended, stream) : cudaSuccess;
    pthread_mutex_lock(&w->lock);
    /* The entry that fills the ring may yet take in later runs. */
    bool may_grow = w->next - w->first == RUNS;
    if (w->open)
        *mark = (tsri_run_mark){w->next - may_grow, may_grow || error ? NULL : ended};
    w->open = w->capturing = false;
    pthread_mutex_unlock(&w->lock);
    return tsri_cuda_status(error, "mark the end of a run");
}

bool tsri_watchdog_has_retired(tsri_watchdog *w, uint64_t count)
{
    pthread_mutex_lock(&w->lock);
    bool retired = w->first >= count;
    pthread_mutex_unlock(&w->lock);
    return retired;
}

void tsri_watchdog_count_graphs(tsri_watchdog *w, int change)
{
    if (!w)
        return;
    pthread_mutex_lock(&w->lock);
    w->graphs += change;
    if (!w->graphs)
        w->replay.group = NULL;
    pthread_mutex_unlock(&w->lock);
}
