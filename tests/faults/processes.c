#include "faults/processes.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "faults/sockets.h"

void process_fail(const char *file, int line, const char *condition)
{
    (void)fprintf(stderr, "%s:%d: expected %s; the last error is \"%s\"\n", file, line, condition,
                  tsr_last_error());
    _exit(1);
}

void run_processes(int size, process_main rank_main, const void *user)
{
    sockets all;
    pid_t children[SOCKETS_MAX_RANKS];
    assert_true(sockets_open(size, &all));
    assert_int_equal(fflush(NULL), 0);
    for (int rank = 0; rank < size; rank++) {
        children[rank] = fork();
        assert_true(children[rank] >= 0);
        if (children[rank] == 0) {
            tsr_transport transport = sockets_transport(&all, rank, false);
            transport.close = NULL;
            sockets_keep(&all, rank);
            rank_main(&transport, user);
            _exit(0);
        }
    }
    sockets_keep(&all, -1);
    int failures = 0;
    for (int rank = 0, status; rank < size; rank++)
        failures += waitpid(children[rank], &status, 0) < 0 || status != 0;
    assert_int_equal(failures, 0);
}

static tsr_layout *shards(int size, int64_t count, bool reversed)
{
    char text[256];
    int length = snprintf(text, sizeof text,
                          "{\"shape\": [%lld], \"layout\": {\"mesh\": [%d], \"placements\": "
                          "[\"S0\"], \"ranks\": [",
                          (long long)count * size, size);
    for (int i = 0; i < size; i++)
        length += snprintf(text + length, sizeof text - (size_t)length, "%d%s",
                           reversed ? size - 1 - i : i, i + 1 < size ? ", " : "]}}");
    tsr_layout *layout;
    expect_ok(tsr_layout_from_json(text, &layout));
    return layout;
}

reversal reversal_open(tsr_context *context, int64_t count)
{
    int size = tsr_context_size(context);
    size_t bytes = (size_t)count * sizeof(int32_t);
    reversal r = {.context = context,
                  .count = count,
                  .move = {shards(size, count, false), shards(size, count, true), TSR_I32},
                  .target = malloc(bytes)};
    tsr_plan *plan;
    expect(r.target);
    expect_ok(tsr_buffer_alloc(context, TSR_MEMORY_HOST, bytes, (void **)&r.source));
    expect_ok(tsr_plan_create(1, &r.move, NULL, &plan));
    expect_ok(tsr_executor_create(context, plan, NULL, &r.executor));
    tsr_plan_destroy(plan);
    return r;
}

void reversal_close(reversal *r)
{
    tsr_executor_destroy(r->executor);
    expect_ok(tsr_buffer_free(r->context, TSR_MEMORY_HOST, r->source));
    free(r->target);
    tsr_layout_destroy((tsr_layout *)r->move.from);
    tsr_layout_destroy((tsr_layout *)r->move.to);
}

static int32_t value(const reversal *r, int round, int rank, int64_t i)
{
    return (int32_t)(1 + round + rank * r->count + i);
}

void reversal_fill(const reversal *r, int round)
{
    int rank = tsr_context_rank(r->context);
    for (int64_t i = 0; i < r->count; i++)
        r->source[i] = value(r, round, rank, i);
}

void reversal_check(const reversal *r, int round)
{
    int sender = tsr_context_size(r->context) - 1 - tsr_context_rank(r->context);
    for (int64_t i = 0; i < r->count; i++)
        expect(r->target[i] == value(r, round, sender, i));
}

void reversal_run(const reversal *r, int round)
{
    reversal_fill(r, round);
    expect_ok(tsr_executor_run(r->executor, &(tsr_buffers){r->source, r->target}, NULL));
    reversal_check(r, round);
}
