/* A forked child cannot use the contexts that it inherits, and does no harm by releasing them. */
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "faults/processes.h"
#include "support/directory.h"
#include "support/table.h"

enum {
    COUNT = 1 << 18
};

typedef struct inheritance {
    tsr_context *context;
    tsr_group *group;
    reversal move;
    tsr_dtensor *tensor;
    test_path traces;
} inheritance;

static void just_exit(inheritance *i)
{
    (void)i;
    exit(0); /* NOLINT(concurrency-mt-unsafe) */
}

static void free_the_buffer(inheritance *i)
{
    expect_ok(tsr_buffer_free(i->context, TSR_MEMORY_HOST, i->move.source));
}

static void destroy_the_tensor(inheritance *i)
{
    tsr_dtensor_destroy(i->tensor);
}

static void destroy_the_executor(inheritance *i)
{
    tsr_executor_destroy(i->move.executor);
}

static void destroy_the_context(inheritance *i)
{
    tsr_context_destroy(i->context);
}

static void abort_the_context(inheritance *i)
{
    tsr_context_abort(i->context, "the child gives up");
}

#define refused(call) expect_refused((call), TSR_ERR_INVALID, "forked")

static void make_other_calls(inheritance *i)
{
    const reversal *r = &i->move;
    tsr_buffers buffers = {r->source, r->target};
    tsr_dtensor *tensor;
    tsr_group *group;
    void *buffer;
    bool done;
    refused(tsr_buffer_alloc(i->context, TSR_MEMORY_HOST, 64, &buffer));
    refused(tsr_context_status(i->context));
    refused(tsr_context_barrier(i->context));
    refused(tsr_context_path(i->context, TSR_MEMORY_HOST, 0, &(tsr_path)TSR_PATH_INIT));
    refused(tsr_context_dump_trace(i->context, NULL));
    refused(tsr_context_group(i->context, NULL, TSR_ALL_AXES, &group));
    refused(tsr_context_set_selector(i->context, NULL, NULL));
    refused(tsr_context_load_tuning(i->context, "/dev/null"));
    refused(tsr_reshard(i->context, 1, &r->move, &buffers, NULL));
    refused(tsr_executor_start(r->executor, &buffers, NULL));
    refused(tsr_executor_test(r->executor, &done));
    refused(tsr_executor_wait(r->executor));
    refused(tsr_barrier(i->group));
    refused(tsr_all_reduce(i->group, r->target, r->source, COUNT, TSR_I32, TSR_SUM, NULL));
    refused(tsr_dtensor_from_local(i->context, r->move.from, TSR_I32, NULL, r->target, &tensor));
    refused(tsr_dtensor_reshard(i->tensor, r->move.to, &tensor));
}

static tsr_status reverse_once(tsr_context *context, void *unused)
{
    (void)unused;
    reversal r = reversal_open(context, COUNT);
    reversal_run(&r, 5);
    reversal_close(&r);
    return TSR_OK;
}

static void make_new_contexts(inheritance *i)
{
    expect_ok(tsr_launch_threads(2, NULL, reverse_once, NULL));
    destroy_the_context(i);
}

static const struct deed {
    const char *name;
    void (*in_child)(inheritance *i);
} deeds[] = {{"exit", just_exit},
             {"free a buffer", free_the_buffer},
             {"destroy a tensor", destroy_the_tensor},
             {"destroy an executor", destroy_the_executor},
             {"destroy the context", destroy_the_context},
             {"abort the context", abort_the_context},
             {"other calls", make_other_calls},
             {"new contexts", make_new_contexts}};

static pid_t parent;

static void close_in_parent_only(void *user)
{
    (void)user;
    expect(getpid() == parent);
}

static void fork_and_do(const struct deed *deed, inheritance *i)
{
    pid_t child = fork();
    if (child == 0) {
        deed->in_child(i);
        _exit(0);
    }
    int status;
    expect(waitpid(child, &status, 0) == child && status == 0);
}

/* Rank 0 forks once while it is idle, and once in a run that rank 1 has yet to join. */
static void run_rank(const tsr_transport *given, const void *deed)
{
    tsr_transport transport = *given;
    transport.close = close_in_parent_only;
    parent = getpid();
    inheritance i = {.traces = test_make_directory()};
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 30, .trace_dir = i.traces.text};
    expect_ok(tsr_context_create(&transport, &opts, &i.context));
    expect_ok(tsr_context_group(i.context, NULL, TSR_ALL_AXES, &i.group));
    reversal *r = &i.move;
    *r = reversal_open(i.context, COUNT);
    reversal_run(r, 0);
    reversal_fill(r, 1);
    expect_ok(tsr_dtensor_from_local(i.context, r->move.from, TSR_I32, NULL, r->source, &i.tensor));

    int token = 0;
    void *request;
    tsr_buffers buffers = {r->source, r->target};
    if (transport.rank == 0) {
        fork_and_do(deed, &i);
        expect_ok(tsr_executor_start(r->executor, &buffers, NULL));
        fork_and_do(deed, &i);
        expect_ok(transport.send(transport.user, 1, 1, &token, sizeof token, &request));
    } else {
        expect_ok(transport.receive(transport.user, 0, 1, &token, sizeof token, &request));
    }
    for (bool done = false; !done; usleep(1000))
        expect_ok(transport.test(transport.user, request, &done));
    if (transport.rank == 1)
        expect_ok(tsr_executor_start(r->executor, &buffers, NULL));
    expect_ok(tsr_executor_wait(r->executor));
    reversal_check(r, 1);
    expect(memcmp(tsr_dtensor_local(i.tensor), r->source, COUNT * sizeof(int32_t)) == 0);
    expect_ok(tsr_context_barrier(i.context));
    expect(rmdir(i.traces.text) == 0); /* It is empty. */
    tsr_dtensor_destroy(i.tensor);
    reversal_close(r);
    tsr_context_destroy(i.context);
}

static void check_deed(void **state)
{
    run_processes(2, run_rank, *state);
}

/* As when one thread forks while another is dumping a trace. */
static bool write_around_a_fork(FILE *file, const void *unused)
{
    (void)unused;
    bool written = fflush(stdout) == 0 && fputs("before, ", file) >= 0;
    fork_and_do(&(struct deed){.in_child = just_exit}, NULL);
    return written && fputs("after", file) >= 0;
}

static void a_child_does_not_flush_a_file_being_written(void **state)
{
    (void)state;
    test_path directory = test_make_directory();
    test_path path = test_join(directory.text, "rank_0.json");
    char text[64] = "";
    assert_ok(tsri_file_replace(path.text, write_around_a_fork, NULL));
    FILE *file = fopen(path.text, "re");
    assert_non_null(fgets(text, sizeof text, file));
    assert_int_equal(fclose(file), 0);
    test_remove_directory(directory.text);
    assert_string_equal(text, "before, after");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_does_not_flush_a_file_being_written)};
    return RUN_TABLE(deeds, check_deed) + cmocka_run_group_tests(tests, NULL, NULL);
}
