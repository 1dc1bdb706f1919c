/* Faults among enough threads for agreement to go through a tree, where most ranks never talk to
 * the culprit, and faults at moments that nobody chose. */
#include <stdatomic.h>
#include <unistd.h>

#include "faults/matrix.h"
#include "support/directory.h"
#include "support/table.h"

enum {
    RANKS = 40,
    CULPRIT = 21,
    SIDE = 2 * RANKS
};

typedef enum misdeed {
    OTHER_DTYPE,
    NO_SOURCE,
    ABORT,
    SKIP
} misdeed;

static const struct row {
    const char *name;
    misdeed misdeed;
    const char *message; /* Part of every other rank's. */
} rows[] = {
    {"another dtype", OTHER_DTYPE, "rank 21 differs in the dtype"},
    {"a bad argument", NO_SOURCE, "rank 21 failed: "},
    {"an abort", ABORT, "rank 21 failed: diverged"},
    {"a skipped call", SKIP, "timed out"},
};

typedef struct job {
    const struct row *row;
    tsr_move move;
    atomic_int arrived;
    atomic_int informed;
    atomic_int returned;
} job;

static void wait_for(const atomic_int *count, int wanted)
{
    while (*count < wanted)
        usleep(2000);
}

static tsr_status misbehave(tsr_context *context, void *user)
{
    job *j = user;
    int32_t source[SIDE * SIDE / RANKS] = {0};
    int32_t target[SIDE * SIDE / RANKS];
    tsr_move move = j->move;
    bool guilty = tsr_context_rank(context) == CULPRIT;
    misdeed deed = j->row->misdeed;
    j->arrived++;
    wait_for(&j->arrived, RANKS);
    move.dtype = guilty && deed == OTHER_DTYPE ? TSR_F32 : TSR_I32;
    tsr_buffers buffers = {guilty && deed == NO_SOURCE ? NULL : source, target};
    if (guilty && deed == ABORT)
        tsr_context_abort(context, "diverged");
    else if (!(guilty && deed == SKIP) && tsr_reshard(context, 1, &move, &buffers, NULL) != TSR_OK)
        j->informed += !guilty && strstr(tsr_last_error(), j->row->message);
    j->returned++;
    wait_for(&j->returned, RANKS);
    return TSR_OK;
}

static tsr_move transposition(int ranks, int64_t side)
{
    tsr_layout *from;
    tsr_layout *to;
    assert_ok(matrix_layout(ranks, side, side, tsr_shard(0), &from));
    assert_ok(matrix_layout(ranks, side, side, tsr_shard(1), &to));
    return (tsr_move){from, to, .dtype = TSR_I32};
}

static void destroy_move(const tsr_move *move)
{
    tsr_layout_destroy((tsr_layout *)move->from);
    tsr_layout_destroy((tsr_layout *)move->to);
}

static void check_row(void **state)
{
    job j = {*state, .move = transposition(RANKS, SIDE)};
    test_path directory = test_make_directory();
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    opts.timeout_seconds = j.row->misdeed == SKIP ? 1 : 60;
    opts.trace_dir = directory.text;
    assert_ok(tsr_launch_threads(RANKS, &opts, misbehave, &j));
    assert_int_equal(j.informed, RANKS - 1);

    tsr_trace *trace;
    char *text;
    assert_ok(tsr_trace_load(directory.text, &trace));
    assert_ok(tsr_trace_to_text(trace, &text));
    if (!strstr(text, "Look at rank 21:"))
        fail_msg("%s", text);
    tsr_text_free(text);
    tsr_trace_destroy(trace);
    test_remove_directory(directory.text);
    destroy_move(&j.move);
}

typedef struct race {
    tsr_move move;
    int polls; /* Rank 0 gives up after this many. */
} race;

/* Every rank spoils and frees its buffers the moment that its run is over, for whatever reason. */
static tsr_status run_until_abandoned(tsr_context *context, void *user)
{
    const race *r = user;
    int rank = tsr_context_rank(context);
    tsr_plan *plan;
    tsr_executor *executor;
    TSRI_TRY(tsr_plan_create(1, &r->move, NULL, &plan));
    tsr_status status = tsr_executor_create(context, plan, NULL, &executor);
    tsr_plan_destroy(plan);
    size_t count = (size_t)tsr_layout_local_count(r->move.from, rank);
    int32_t *data = calloc(2 * count, sizeof *data);
    matrix_fill(r->move.from, rank, data);
    if (status == TSR_OK)
        status = tsr_executor_start(executor, &(tsr_buffers){data, data + count}, NULL);
    bool done = false;
    for (int i = 0; status == TSR_OK && !done && (rank || i < r->polls); i++, usleep(20))
        status = tsr_executor_test(executor, &done);
    tsr_executor_destroy(executor);
    memset(data, 0, count * sizeof *data);
    if (status == TSR_OK && done)
        status = matrix_verify(r->move.to, rank, data + count);
    free(data);
    return status == TSR_ERR_PEER ? TSR_OK : status;
}

static void a_run_that_succeeds_is_right_whenever_a_peer_gives_up(void **state)
{
    (void)state;
    race r = {.move = transposition(3, 900)};
    for (int round = 0; round < 24; round++) {
        r.polls = round % 6;
        assert_ok(tsr_launch_threads(3, NULL, run_until_abandoned, &r));
    }
    destroy_move(&r.move);
}

int main(void)
{
    const struct CMUnitTest races[] = {
        cmocka_unit_test(a_run_that_succeeds_is_right_whenever_a_peer_gives_up)};
    return RUN_TABLE(rows, check_row) + cmocka_run_group_tests(races, NULL, NULL);
}
