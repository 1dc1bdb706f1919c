/* A transfer that cannot be cancelled may still use its memory after the context has gone. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tessera/tessera.h>

#include "comm/context.h"
#include "faults/sockets.h"
#include "support/layouts.h"
#include "support/table.h"
#include "support/thread_transport.h"

enum {
    RANKS = 3,
    COUNT = 1 << 20
};

static const struct setting {
    const char *name;
    int ranks_per_node;
} settings[] = {{"private heap", 1}, {"shared heap", 2}};

static tsr_transport plain;

/* The last message of each test. It stays allocated, and a leak checker finds it here. */
static const int16_t *volatile sent[2];
static size_t sent_bytes;
static int current;

static tsr_status note_send(void *user, int peer, int tag, const void *data, size_t bytes,
                            void **request)
{
    sent[current] = data;
    sent_bytes = bytes;
    return plain.send(user, peer, tag, data, bytes, request);
}

/* Rank 0 narrows what it sends, so its messages are in scratch. */
static tsr_status prepare(const sockets *all, int rank, int ranks_per_node, tsr_context **context,
                          tsr_executor **executor)
{
    tsr_transport transport = plain = sockets_transport(all, rank, false);
    transport.send = note_send;
    transport.cancel = NULL;
    sockets_keep(all, rank);
    tsr_context_opts opts = {
        .struct_size = sizeof opts, .timeout_seconds = 2, .ranks_per_node = ranks_per_node};
    tsr_move move = {layout_of("[1048576]", "'mesh': [1]"),
                     layout_of("[1048576]", "'mesh': [1], 'ranks': [2]"), TSR_I32, TSR_I16, NULL};
    tsr_plan *plan;
    tsr_status status = tsr_plan_create(1, &move, NULL, &plan);
    if (status == TSR_OK)
        status = tsr_context_create(&transport, &opts, context);
    if (status == TSR_OK)
        status = tsr_executor_create(*context, plan, NULL, executor);
    tsr_plan_destroy(plan);
    tsr_layout_destroy((tsr_layout *)move.from);
    tsr_layout_destroy((tsr_layout *)move.to);
    return status;
}

static void check_setting(void **state)
{
    static int32_t source[COUNT];
    const struct setting *setting = *state;
    tsr_context *context = NULL;
    tsr_executor *executor = NULL;
    sockets all;
    pid_t children[RANKS];
    current = (int)(setting - settings);
    assert_true(sockets_open(RANKS, &all));
    for (int rank = 1; rank < RANKS; rank++) {
        children[rank] = fork();
        assert_true(children[rank] >= 0);
        if (children[rank] == 0) {
            (void)prepare(&all, rank, setting->ranks_per_node, &context, &executor);
            _exit((int)sleep(60));
        }
    }
    for (int i = 0; i < COUNT; i++)
        source[i] = 7;
    assert_ok(prepare(&all, 0, setting->ranks_per_node, &context, &executor));
    assert_refused(tsr_executor_run(executor, &(tsr_buffers){source, NULL}, NULL), TSR_ERR_TIMEOUT,
                   "rank 2");
    tsr_executor_destroy(executor);
    tsr_context_destroy(context);
    for (int rank = 1; rank < RANKS; rank++) {
        assert_int_equal(kill(children[rank], SIGKILL), 0);
        assert_int_equal(waitpid(children[rank], NULL, 0), children[rank]);
    }
    assert_true(sent_bytes > 1 << 16);
    for (size_t i = 0; i < sent_bytes / sizeof(int16_t); i++)
        assert_int_equal(sent[current][i], 7);
}

static _Thread_local void *awaited;
static _Thread_local tsr_context *own_context;
static _Thread_local tsr_transport buffered;

static tsr_status receive_and_abort(void *user, int peer, int tag, void *data, size_t bytes,
                                    void **request)
{
    if (bytes == sizeof(int32_t[1024])) {
        awaited = data;
        tsr_context_abort(own_context, "enough");
        tag++; /* Nothing matches it. */
    }
    return buffered.receive(user, peer, tag, data, bytes, request);
}

/* Rank 1 receives straight into its new tensor, which the failed call then destroys. */
static tsr_status fail_to_make_tensor(tsr_context *context, void *unused)
{
    static const int32_t full[1024];
    (void)unused;
    own_context = context;
    buffered = context->transport;
    context->transport.receive = receive_and_abort;
    context->transport.cancel = NULL;
    tsr_layout *first = layout_of("[1024]", "'mesh': [1]");
    tsr_layout *second = layout_of("[1024]", "'mesh': [1], 'ranks': [1]");
    tsr_dtensor *tensors[2] = {0};
    tsr_status status = tsr_dtensor_from_local(context, first, TSR_I32, NULL, full, &tensors[0]);
    if (status == TSR_OK)
        status = tsr_dtensor_reshard(tensors[0], second, &tensors[1]);
    if (tsr_context_rank(context) == 1) /* It succeeds only if the buffer is still there. */
        status = awaited ? tsr_buffer_free(context, TSR_MEMORY_HOST, awaited) : TSR_ERR_INVALID;
    tsr_dtensor_destroy(tensors[0]);
    tsr_dtensor_destroy(tensors[1]);
    tsr_layout_destroy(first);
    tsr_layout_destroy(second);
    return status;
}

static void a_destroyed_tensor_leaves_its_buffer(void **state)
{
    (void)state;
    const tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60};
    assert_ok(launch_on_transport(2, &opts, fail_to_make_tensor, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_destroyed_tensor_leaves_its_buffer)};
    return RUN_TABLE(settings, check_setting) + cmocka_run_group_tests(tests, NULL, NULL);
}
