/* What notices cost in a large context, that they still reach every rank, and which threads may
 * send them. */
#include <pthread.h>
#include <stdio.h>

#include <tessera/tessera.h>

#include "comm/context.h"
#include "comm/notice.h"
#include "support/table.h"

enum {
    RANKS = TSRI_SMALL_CONTEXT + 12,
    CULPRIT = 77,
    NEIGHBOURS = 16,    /* Two for each power of two below RANKS. */
    HUGE_RANKS = 16384, /* Of which only one exists. */
    HUGE_NEIGHBOURS = 27,
    ANY_RANK = -1,
    NOTICE_TAG = -1
};

typedef struct message {
    struct message *next;
    int from;
    int tag;
    size_t bytes;
    void *data;
} message;

/* A rank of a transport between threads, which buffers every send. */
typedef struct endpoint {
    pthread_mutex_t lock;
    message *inbox;
    int rank;
    int notices; /* That it has sent. */
    const struct row *row;
    tsr_status status;
    char error[TSRI_MESSAGE_BYTES];
} endpoint;

static endpoint ends[RANKS];
static pthread_barrier_t all_threads;

static message *new_message(int from, int tag, size_t bytes, size_t room)
{
    message *m = malloc(sizeof *m + room);
    if (!m)
        abort();
    *m = (message){NULL, from, tag, bytes, m + 1};
    return m;
}

static void deliver(const endpoint *from, int peer, int tag, const void *data, size_t bytes)
{
    message *m = new_message(from->rank, tag, bytes, bytes);
    memcpy(m->data, data, bytes);
    pthread_mutex_lock(&ends[peer].lock);
    message **link = &ends[peer].inbox;
    while (*link)
        link = &(*link)->next;
    *link = m;
    pthread_mutex_unlock(&ends[peer].lock);
}

static bool take(endpoint *e, int from, int tag, void *data)
{
    pthread_mutex_lock(&e->lock);
    message **link = &e->inbox;
    while (*link && ((*link)->tag != tag || (from != ANY_RANK && (*link)->from != from)))
        link = &(*link)->next;
    message *m = *link;
    bool found = m != NULL;
    if (found) {
        *link = m->next;
        memcpy(data, m->data, m->bytes);
    }
    pthread_mutex_unlock(&e->lock);
    free(m);
    return found;
}

static tsr_status send(void *user, int peer, int tag, const void *data, size_t bytes,
                       void **request)
{
    deliver(user, peer, tag, data, bytes);
    *request = NULL;
    return TSR_OK;
}

static tsr_status receive(void *user, int peer, int tag, void *data, size_t bytes, void **request)
{
    (void)user;
    message *m = *request = new_message(peer, tag, bytes, 0);
    m->data = data;
    return TSR_OK;
}

static tsr_status test(void *user, void *request, bool *done)
{
    message *m = request;
    *done = !m || take(user, m->from, m->tag, m->data);
    if (*done)
        free(m);
    return TSR_OK;
}

static bool cancel(void *user, void *request)
{
    (void)user;
    free(request);
    return true;
}

static void send_notice(void *user, int peer, const void *notice)
{
    ((endpoint *)user)->notices++;
    deliver(user, peer, NOTICE_TAG, notice, TSR_NOTICE_BYTES);
}

static bool take_notice(void *user, void *notice)
{
    return take(user, ANY_RANK, NOTICE_TAG, notice);
}

static tsr_status abort_or_join(tsr_context *context)
{
    if (tsr_context_rank(context) == CULPRIT)
        tsr_context_abort(context, "loss is NaN");
    return tsr_context_barrier(context);
}

static tsr_status all_abort(tsr_context *context)
{
    tsr_context_abort(context, "loss is NaN");
    return tsr_context_status(context);
}

static tsr_status stall_or_join(tsr_context *context)
{
    context->timeout_ns = INT64_C(4000000000);
    return tsr_context_rank(context) == CULPRIT ? TSR_OK : tsr_context_barrier(context);
}

/* The two are not neighbours among all ranks, and no other rank is in a call. */
static tsr_status abort_in_a_pair(tsr_context *context)
{
    const int pair[] = {CULPRIT, CULPRIT + 7};
    int rank = tsr_context_rank(context);
    tsri_group *group;
    if (rank != pair[0] && rank != pair[1])
        return TSR_OK;
    TSRI_TRY(tsri_group_find(context, 2, pair, &group));
    if (rank == CULPRIT)
        tsr_context_abort(context, "loss is NaN");
    return tsri_group_barrier(context, group);
}

static const struct row {
    const char *name;
    tsr_status (*play)(tsr_context *context);
    const char *message;
    int informed;     /* The ranks that get it. */
    int most_notices; /* From each of those, on average. */
} rows[] = {
    {"an abort reaches every rank", abort_or_join, "loss is NaN", RANKS, NEIGHBOURS + 2},
    {"all ranks abort at once", all_abort, "loss is NaN", RANKS, NEIGHBOURS},
    {"a stalled rank is named", stall_or_join, "waiting for rank 77", RANKS - 1, 2 * NEIGHBOURS},
    {"a group needs no help from outside", abort_in_a_pair, "loss is NaN", 2, NEIGHBOURS + 1},
};

static void *run_rank(void *user)
{
    endpoint *e = user;
    tsr_transport transport = {sizeof transport,
                               e->rank,
                               RANKS,
                               e,
                               .send = send,
                               .receive = receive,
                               .test = test,
                               .cancel = cancel,
                               .send_notice = send_notice,
                               .take_notice = take_notice};
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60, .no_peer_memory = true};
    tsr_context *context;
    e->status = tsr_context_create(&transport, &opts, &context);
    pthread_barrier_wait(&all_threads);
    if (e->status == TSR_OK)
        e->status = e->row->play(context);
    (void)snprintf(e->error, sizeof e->error, "%s", tsr_last_error());
    tsr_context_destroy(context);
    return NULL;
}

static void check_row(void **state)
{
    const struct row *row = *state;
    pthread_t threads[RANKS];
    for (int rank = 0; rank < RANKS; rank++)
        ends[rank] = (endpoint){PTHREAD_MUTEX_INITIALIZER, .rank = rank, .row = row};
    assert_int_equal(pthread_barrier_init(&all_threads, NULL, RANKS), 0);
    for (int rank = 0; rank < RANKS; rank++)
        assert_int_equal(pthread_create(&threads[rank], NULL, run_rank, &ends[rank]), 0);
    for (int rank = 0; rank < RANKS; rank++)
        pthread_join(threads[rank], NULL);
    pthread_barrier_destroy(&all_threads);
    int informed = 0;
    int notices = 0;
    for (endpoint *e = ends; e < ends + RANKS; e++) {
        if (e->status != TSR_OK && !strstr(e->error, row->message))
            fail_msg("rank %d: %s", e->rank, e->error);
        informed += e->status != TSR_OK;
        notices += e->notices;
        for (message *m; (m = e->inbox); free(m))
            e->inbox = m->next;
    }
    assert_int_equal(informed, row->informed);
    assert_in_range(notices, 1, row->most_notices * informed);
}

/* The transport of a rank whose peers do not exist. */
typedef struct counters {
    int sent;
    int polls;
    bool forbidden; /* As if another thread were calling. */
} counters;

static void count_notice(void *user, int peer, const void *notice)
{
    (void)peer;
    (void)notice;
    ((counters *)user)->sent++;
}

static bool count_poll(void *user, void *notice)
{
    (void)notice;
    ((counters *)user)->polls++;
    return false;
}

static tsr_status check_thread(void *user)
{
    return ((counters *)user)->forbidden ? tsr_fail(TSR_ERR_INVALID, "another thread") : TSR_OK;
}

static tsr_context *open_alone(int size, counters *used)
{
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 0.1};
    tsr_context *context;
    assert_ok(tsri_context_new(0, size, &opts, &context));
    context->transport = (tsr_transport){.user = used,
                                         .check_thread = check_thread,
                                         .send_notice = count_notice,
                                         .take_notice = count_poll};
    tsri_context_connect(context);
    return context;
}

static tsr_status fail_a_run(tsr_context *context)
{
    return tsri_context_fail_on_device(context, tsr_fail(TSR_ERR_PEER, "a link broke"),
                                       context->world);
}

static void a_failed_run_tells_and_queries_only_neighbours(void **state)
{
    (void)state;
    counters used = {0};
    tsr_context *context = open_alone(HUGE_RANKS, &used);
    assert_refused(fail_a_run(context), TSR_ERR_PEER, "no answer from ranks 1, 2, 4, 8, 16, 32, ");
    tsr_context_destroy(context);
    assert_int_equal(used.sent, 2 * HUGE_NEIGHBOURS);
}

static void a_forbidden_thread_leaves_notices_to_the_next_call(void **state)
{
    (void)state;
    for (int destroys = 0; destroys < 2; destroys++) {
        counters used = {.forbidden = true};
        tsr_context *context = open_alone(4, &used);
        (void)tsr_fail(TSR_ERR_SYSTEM, "an earlier error");
        assert_ok(tsri_check_members(context, context->world));
        assert_string_equal(tsr_last_error(), "an earlier error");
        assert_int_equal(fail_a_run(context), TSR_ERR_PEER);
        assert_string_equal(tsr_last_error(), "a link broke"); /* It could query no rank. */
        assert_int_equal(used.sent + used.polls, 0);
        used.forbidden = false;
        if (!destroys) {
            assert_refused(tsr_context_status(context), TSR_ERR_PEER, "a link broke");
            assert_int_equal(used.sent, 3);
        }
        tsr_context_destroy(context);
        assert_int_equal(used.sent, 3);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failed_run_tells_and_queries_only_neighbours),
        cmocka_unit_test(a_forbidden_thread_leaves_notices_to_the_next_call)};
    return RUN_TABLE(rows, check_row) + cmocka_run_group_tests(tests, NULL, NULL);
}
