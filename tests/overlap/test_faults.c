/* Work in flight, and the progress thread, when something goes wrong. */
#include <dirent.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "comm/lock.h"
#include "overlap/ranks.h"
#include "support/allocations.h"
#include "support/directory.h"
#include "support/test.h"
#include "support/thread_transport.h"

/* Rank 1 of two threads makes no call unless the test does. */
typedef struct pair {
    tsr_context *contexts[2];
    int32_t value;
} pair;

static pair open_pair(tsr_context_opts opts)
{
    pair p = {0};
    opts.struct_size = sizeof opts;
    assert_ok(tsr_context_create_threads(2, &opts, p.contexts));
    return p;
}

static void close_pair(const pair *p)
{
    tsr_context_destroy(p->contexts[0]);
    tsr_context_destroy(p->contexts[1]);
}

static tsr_request *start_receive(pair *p)
{
    tsr_request *request;
    assert_ok(tsr_receive(world_of(p->contexts[0]), &p->value, 1, TSR_I32, 1, STARTING(&request)));
    return request;
}

static void *abort_once_asleep(void *user)
{
    tsr_context *context = user;
    while (!atomic_load(context->asleep))
        usleep(1000);
    tsr_context_abort(context, "enough");
    return NULL;
}

/* The context is destroyed while the other thread may still be in its call. */
static tsr_status wait_until_aborted(tsr_context *context, void *aborter)
{
    if (tsr_context_rank(context) == 0) {
        require(pthread_create(aborter, NULL, abort_once_asleep, context) == 0);
        require_refused(tsr_context_barrier(context), TSR_ERR_PEER, "enough");
    }
    return TSR_OK;
}

static void an_abort_from_another_thread_ends_a_wait(void **state)
{
    (void)state;
    for (int thread = 0; thread < 2; thread++) {
        pthread_t aborter;
        pair p = open_pair((tsr_context_opts){.progress_thread = thread});
        tsr_request *request = start_receive(&p);
        assert_int_equal(pthread_create(&aborter, NULL, abort_once_asleep, p.contexts[0]), 0);
        assert_refused(tsr_request_wait(request), TSR_ERR_PEER, "enough");
        assert_refused(tsr_context_barrier(p.contexts[1]), TSR_ERR_PEER, "rank 0 failed: enough");
        close_pair(&p);
        pthread_join(aborter, NULL);
    }
}

static tsr_status abort_after_set_up(tsr_context *context, void *aborter)
{
    require_ok(tsr_context_barrier(context));
    return wait_until_aborted(context, aborter);
}

static void an_abort_ends_a_wait_on_a_transport(void **state)
{
    (void)state;
    for (int thread = 0; thread < 2; thread++) {
        pthread_t aborter;
        tsr_context_opts opts = {sizeof opts, .progress_thread = thread};
        assert_ok(launch_on_transport(2, &opts, abort_after_set_up, &aborter));
        pthread_join(aborter, NULL);
    }
}

static tsr_status interrupt_third_time(void *user)
{
    return ++*(int *)user < 3 ? TSR_OK : tsr_fail(TSR_ERR_SYSTEM, "interrupted");
}

static void an_interrupt_ends_a_wait(void **state)
{
    (void)state;
    int asked = 0;
    pair p = open_pair(
        (tsr_context_opts){.check_interrupt = interrupt_third_time, .interrupt_user = &asked});
    assert_refused(tsr_context_barrier(p.contexts[0]), TSR_ERR_PEER, "interrupted");
    assert_int_equal(asked, 3);
    close_pair(&p);
}

static void a_failure_on_the_progress_thread_reaches_the_wait(void **state)
{
    (void)state;
    pair p = open_pair((tsr_context_opts){.progress_thread = true});
    tsr_request *request = start_receive(&p);
    assert_ok(tsr_send(world_of(p.contexts[1]), (int32_t[2]){0}, 2, TSR_I32, 0, NULL));
    sleep_until_idle(p.contexts[0]);
    assert_refused(tsr_request_wait(request), TSR_ERR_MISMATCH, "rank 1 is in another operation");
    close_pair(&p);
}

static void a_request_that_nobody_waits_for_has_no_deadline(void **state)
{
    (void)state;
    pair p = open_pair((tsr_context_opts){.timeout_seconds = 0.02, .progress_thread = true});
    tsr_request *request = start_receive(&p);
    usleep(100000);
    assert_ok(tsr_send(world_of(p.contexts[1]), &(int32_t){7}, 1, TSR_I32, 0, NULL));
    assert_ok(tsr_request_wait(request));
    assert_int_equal(p.value, 7);
    close_pair(&p);
}

/* `finding` is NULL for none. Removes the dumps. */
static void assert_trace_says(const char *directory, const char *finding)
{
    tsr_trace *trace;
    char *text;
    assert_ok(tsr_trace_load(directory, &trace));
    assert_ok(tsr_trace_to_text(trace, &text));
    if (finding ? !strstr(text, finding) : tsr_trace_finding_count(trace) > 0)
        fail_msg("%s", text);
    tsr_text_free(text);
    tsr_trace_destroy(trace);
    test_remove_directory(directory);
}

/* The trace names the late rank, although later work has overtaken the request. */
static void other_traffic_does_not_put_off_a_deadline(void **state)
{
    (void)state;
    test_path directory = test_make_directory();
    pair p = open_pair((tsr_context_opts){.timeout_seconds = 0.05, .trace_dir = directory.text});
    tsr_request *request = start_receive(&p);
    tsr_status status = TSR_OK;
    for (bool done; status == TSR_OK; status = tsr_request_test(request, &done)) {
        int32_t got;
        assert_ok(tsr_send(world_of(p.contexts[0]), &(int32_t){1}, 1, TSR_I32, 1, NULL));
        assert_ok(tsr_receive(world_of(p.contexts[1]), &got, 1, TSR_I32, 0, NULL));
        usleep(1000);
    }
    assert_refused(tsr_request_wait(request), TSR_ERR_TIMEOUT, "waiting for rank 1");
    assert_ok(tsr_context_dump_trace(p.contexts[1], NULL));
    close_pair(&p);
    assert_trace_says(directory.text, "rank 0 waited for rank 1");
}

/* One rank starts a collective before an ordered one, and the other after it. */
static tsr_status interleave_and_dump(tsr_context *context, void *directory)
{
    int32_t values[3] = {0};
    tsr_request *request = NULL;
    tsr_executor *executor;
    require_ok(prepare_replication(context, 2, 1, "P", true, &executor));
    for (int turn = 0; turn < 2; turn++) {
        if (turn != tsr_context_rank(context)) {
            require_ok(tsr_context_barrier(context));
            continue;
        }
        require_ok(tsr_all_reduce(world_of(context), values, values, 1, TSR_I32, TSR_SUM,
                                  STARTING(&request)));
        require_ok(tsr_executor_start(executor, &(tsr_buffers){&values[1], &values[2]}, NULL));
    }
    require_ok(tsr_request_wait(request));
    require_ok(tsr_executor_wait(executor));
    tsr_executor_destroy(executor);
    return tsr_context_dump_trace(context, directory);
}

static void the_trace_accepts_any_interleaving_of_lanes(void **state)
{
    (void)state;
    test_path directory = test_make_directory();
    assert_ok(tsr_launch_threads(2, NULL, interleave_and_dump, directory.text));
    assert_trace_says(directory.text, NULL);
}

static void a_child_of_fork_is_refused_and_the_parent_goes_on(void **state)
{
    (void)state;
    pair p = open_pair((tsr_context_opts){.progress_thread = true});
    tsr_request *request = start_receive(&p);
    while (!atomic_load(p.contexts[0]->asleep)) /* The progress thread has the lock. */
        usleep(1000);
    pid_t child = fork();
    if (child == 0) {
        require_refused(tsr_request_wait(request), TSR_ERR_INVALID, "forked");
        require_refused(tsr_context_barrier(p.contexts[0]), TSR_ERR_INVALID, "forked");
        tsr_context_abort(p.contexts[0], "in the child");
        close_pair(&p);
        _Exit(EXIT_SUCCESS);
    }
    int exit_status;
    assert_int_equal(waitpid(child, &exit_status, 0), child);
    assert_int_equal(exit_status, 0);
    assert_ok(tsr_send(world_of(p.contexts[1]), &(int32_t){7}, 1, TSR_I32, 0, NULL));
    assert_ok(tsr_request_wait(request));
    assert_int_equal(p.value, 7);
    close_pair(&p);
}

/* Adds up the scheduler's counts for the progress threads; -1 while one is not asleep. */
static long count_wakings(void)
{
    long total = 0;
    DIR *tasks = opendir("/proc/self/task");
    assert_non_null(tasks);
    for (const struct dirent *task; total >= 0 && (task = readdir(tasks));) {
        char text[8192] = "";
        char path[320];
        (void)snprintf(path, sizeof path, "/proc/self/task/%s/status", task->d_name);
        FILE *file = fopen(path, "r");
        if (!file)
            continue;
        bool found = fread(text, 1, sizeof text - 1, file) > 0 && strstr(text, "tessera-prog");
        (void)fclose(file);
        const char *count = strstr(text, "voluntary_ctxt_switches:");
        if (found)
            total = strstr(text, "(sleeping)")
                        ? total + 1 + (count ? strtol(strchr(count, ':') + 1, NULL, 10) : 0)
                        : -1;
    }
    closedir(tasks);
    return total;
}

static void an_idle_progress_thread_never_wakes(void **state)
{
    (void)state;
    pair p = open_pair((tsr_context_opts){.progress_thread = true});
    tsr_request *request = start_receive(&p);
    assert_ok(tsr_send(world_of(p.contexts[1]), &(int32_t){7}, 1, TSR_I32, 0, NULL));
    assert_ok(tsr_request_wait(request));
    long before = -1;
    for (int tries = 0; before < 0 || count_wakings() != before; tries++) {
        assert_true(tries < 20);
        before = count_wakings();
        usleep(200000); /* Longer than any sleep of a thread that polls. */
    }
    assert_true(before > 0);
    close_pair(&p);
    assert_int_equal(count_wakings(), 0);
}

static void misuse_is_refused(void **state)
{
    (void)state;
    pair p = open_pair((tsr_context_opts){0});
    tsr_group *world = world_of(p.contexts[0]);
    tsr_request *request = (tsr_request *)&p;
    assert_refused(tsr_send(world, NULL, 1, TSR_I32, 1, STARTING(&request)), TSR_ERR_INVALID,
                   "NULL");
    assert_null(request);
    assert_ok(tsr_coalesce_begin(world));
    assert_ok(tsr_send(world, &p.value, 1, TSR_I32, 1, STARTING(&request)));
    assert_refused(tsr_send(world, &p.value, 1, TSR_I32, 1, NULL), TSR_ERR_INVALID, "same request");
    assert_refused(tsr_barrier_start(world, &request), TSR_ERR_INVALID, "cannot be coalesced");
    assert_refused(tsr_coalesce_end(world), TSR_ERR_INVALID, "dropped");
    assert_ok(tsr_send(world, &p.value, 1, TSR_I32, 1, STARTING(&request)));
    assert_refused(tsr_request_test(request, NULL), TSR_ERR_INVALID, "done is NULL");
    assert_ok(tsr_request_wait(request));
    assert_refused(tsr_request_wait(request), TSR_ERR_INVALID, "already been waited for");
    (void)start_receive(&p);
    tsr_context_destroy(p.contexts[0]);
    assert_refused(tsr_context_barrier(p.contexts[1]), TSR_ERR_PEER, "destroyed during a run");
    tsr_context_destroy(p.contexts[1]);
}

static tsr_status differ_in_independence(tsr_context *context, void *unused)
{
    (void)unused;
    tsr_executor *executor;
    require_refused(prepare_replication(context, 2, 2, "S0", tsr_context_rank(context), &executor),
                    TSR_ERR_MISMATCH, "independent");
    return TSR_OK;
}

static void ranks_must_agree_that_an_executor_is_independent(void **state)
{
    (void)state;
    assert_ok(tsr_launch_threads(2, NULL, differ_in_independence, NULL));
}

/* One thread plays both ranks, which it can since no start waits. */
static tsr_status exchange_once(tsr_context *const contexts[2])
{
    int32_t values[2][3] = {{1, 5}, {2, 6}};
    tsr_request *requests[2][3] = {0};
    for (int rank = 0; rank < 2; rank++) {
        tsr_group *world;
        int32_t *own = values[rank];
        tsr_request **r = requests[rank];
        TSRI_TRY(tsr_context_group(contexts[rank], NULL, TSR_ALL_AXES, &world));
        TSRI_TRY(tsr_all_reduce(world, own, own, 1, TSR_I32, TSR_SUM, STARTING(&r[0])));
        TSRI_TRY(tsr_receive(world, &own[2], 1, TSR_I32, !rank, STARTING(&r[1])));
        TSRI_TRY(tsr_send(world, &own[1], 1, TSR_I32, !rank, STARTING(&r[2])));
    }
    for (bool done[2] = {0}; !done[0] || !done[1];)
        for (int rank = 0; rank < 2; rank++)
            TSRI_TRY(tsr_request_test(requests[rank][0], &done[rank]));
    for (int i = 0; i < 6; i++)
        TSRI_TRY(tsr_request_wait(requests[i % 2][i / 2]));
    assert_memory_equal(values, ((int32_t[2][3]){{3, 5, 6}, {3, 6, 5}}), sizeof values);
    return TSR_OK;
}

static tsr_status exchange_on_new_contexts(void *unused)
{
    (void)unused;
    tsr_context *contexts[2];
    TSRI_TRY(tsr_context_create_threads(2, NULL, contexts));
    tsr_status status = exchange_once(contexts);
    char message[TSRI_MESSAGE_BYTES];
    (void)snprintf(message, sizeof message, "%s", tsr_last_error());
    tsr_context_destroy(contexts[0]);
    tsr_context_destroy(contexts[1]);
    return tsr_fail(status, "%s", message);
}

static void requests_survive_each_failed_allocation(void **state)
{
    (void)state;
    assert_survives_each_failed_allocation(exchange_on_new_contexts, NULL);
}

static void repeated_requests_allocate_nothing(void **state)
{
    (void)state;
    pair p = open_pair((tsr_context_opts){0});
    assert_ok(exchange_once(p.contexts));
    long before = allocations_by_this_thread();
    for (int i = 0; i < 4; i++)
        assert_ok(exchange_once(p.contexts));
    assert_int_equal(allocations_by_this_thread(), before);
    close_pair(&p);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_abort_from_another_thread_ends_a_wait),
        cmocka_unit_test(an_abort_ends_a_wait_on_a_transport),
        cmocka_unit_test(an_interrupt_ends_a_wait),
        cmocka_unit_test(a_failure_on_the_progress_thread_reaches_the_wait),
        cmocka_unit_test(a_request_that_nobody_waits_for_has_no_deadline),
        cmocka_unit_test(other_traffic_does_not_put_off_a_deadline),
        cmocka_unit_test(the_trace_accepts_any_interleaving_of_lanes),
        cmocka_unit_test(a_child_of_fork_is_refused_and_the_parent_goes_on),
        cmocka_unit_test(an_idle_progress_thread_never_wakes),
        cmocka_unit_test(misuse_is_refused),
        cmocka_unit_test(ranks_must_agree_that_an_executor_is_independent),
        cmocka_unit_test(requests_survive_each_failed_allocation),
        cmocka_unit_test(repeated_requests_allocate_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
