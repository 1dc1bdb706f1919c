/* Bad arguments, ranks that disagree, deadlines and the recorder's counters. */
#include <time.h>

#include "collective/group.h"
#include "collective/scenarios.h"
#include "support/allocations.h"
#include "support/table.h"

enum {
    RANKS = 3
};

typedef struct caller {
    tsr_group *group;
    int rank;
    int32_t in[64];
    int32_t out[64];
} caller;

static tsr_status sum(caller *c, int64_t count, tsr_dtype dtype)
{
    return tsr_all_reduce(c->group, c->in, c->out, count, dtype, TSR_SUM, NULL);
}

static tsr_status other_count(caller *c)
{
    return sum(c, c->rank == 2 ? 9 : 8, TSR_I32);
}

static tsr_status other_type(caller *c)
{
    return sum(c, 8, c->rank == 1 ? TSR_F32 : TSR_I32);
}

static tsr_status other_known_type(caller *c)
{
    TSRI_TRY(sum(c, 8, TSR_F32));
    TSRI_TRY(sum(c, 8, TSR_I32));
    return other_type(c);
}

static tsr_status other_splits(caller *c)
{
    const int64_t sent[] = {1, 1, 1};
    const int64_t received[] = {c->rank != 1, 1, 1};
    tsr_collective_opts opts = {sizeof opts, .counts = sent, .receive_counts = received};
    return tsr_all_to_all(c->group, c->in, c->out, 0, TSR_I32, &opts);
}

static tsr_status absent_rank(caller *c)
{
    if (c->rank != 1)
        return sum(c, 8, TSR_I32);
    nanosleep(&(struct timespec){.tv_sec = 1}, NULL);
    return tsri_fail(TSR_ERR_TIMEOUT, "waiting for rank 1");
}

static tsr_status irreproducible(caller *c)
{
    tsr_collective_opts opts = {sizeof opts, .algorithm = "ring", .reproducible = true};
    return tsr_all_reduce(c->group, c->in, c->out, 8, TSR_F32, TSR_SUM, &opts);
}

static tsr_status overlap(caller *c)
{
    return tsr_all_gather(c->group, c->out + 1, c->out, 4, TSR_I32, NULL);
}

static tsr_status lone_send_to_self(caller *c)
{
    return tsr_send(c->group, c->in, 1, TSR_I32, c->rank, NULL);
}

static tsr_status spoilt_batch(caller *c)
{
    tsr_coalesce_begin(c->group);
    sum(c, 8, TSR_I32);
    sum(c, -1, TSR_I32);
    return tsr_coalesce_end(c->group);
}

static tsr_status barrier_in_batch(caller *c)
{
    tsr_coalesce_begin(c->group);
    sum(c, 8, TSR_I32);
    tsr_barrier(c->group);
    return tsr_coalesce_end(c->group);
}

static const struct refusal {
    const char *name;
    tsr_status (*call)(caller *c);
    const char *reason;
    tsr_status status;
    bool fatal; /* Then some ranks may only hear of it from a peer. */
} refusals[] = {
    {"count", other_count, "rank 2 called all_reduce (sum of 9 i32", TSR_ERR_MISMATCH, false},
    {"type", other_type, "rank 1 called all_reduce (sum of 8 f32", TSR_ERR_MISMATCH, false},
    {"known type", other_known_type, "another operation", TSR_ERR_MISMATCH, true},
    {"splits", other_splits,
     "rank 0 sends 1 to rank 1 (counts[1]), which expects 0 (receive_counts[0])", TSR_ERR_MISMATCH,
     false},
    {"absent", absent_rank, "waiting for rank 1", TSR_ERR_TIMEOUT, true},
    {"irreproducible", irreproducible, "not reproducible", TSR_ERR_UNSUPPORTED, false},
    {"overlap", overlap, "the buffers overlap", TSR_ERR_INVALID, false},
    {"self", lone_send_to_self, "must be coalesced", TSR_ERR_INVALID, false},
    {"batch", spoilt_batch, "dropped: all_reduce: the count is -1", TSR_ERR_INVALID, false},
    {"barrier", barrier_in_batch, "dropped: a barrier cannot", TSR_ERR_INVALID, false},
};

static tsr_status be_refused(tsr_context *context, void *user)
{
    const struct refusal *r = user;
    caller c = {.rank = tsr_context_rank(context), .in = {5}};
    TSRI_TRY(tsr_context_group(context, NULL, TSR_ALL_AXES, &c.group));
    tsr_status status = r->call(&c);
    if ((status != r->status && !(r->fatal && status == TSR_ERR_PEER)) ||
        !strstr(tsr_last_error(), r->reason))
        return tsri_fail(TSR_ERR_SYSTEM, "%s: %s", tsr_status_name(status), tsr_last_error());
    if (r->fatal)
        return TSR_OK;
    bool untouched = c.out[0] == 0;
    TSRI_TRY(sum(&c, 8, TSR_I32));
    return untouched && c.out[0] == 5 * RANKS ? TSR_OK : tsri_fail(TSR_ERR_SYSTEM, "wrong data");
}

static void check_refusal(void **state)
{
    const struct refusal *r = *state;
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = r->call == absent_rank ? 0.3 : 60};
    assert_ok(tsr_launch_threads(RANKS, &opts, be_refused, *state));
}

static void calls_are_numbered_and_repeat_without_allocating(void **state)
{
    tsr_context *context;
    caller c = {0};
    long allocations = 0;
    (void)state;
    assert_ok(tsr_context_create_threads(1, NULL, &context));
    assert_ok(tsr_context_group(context, NULL, TSR_ALL_AXES, &c.group));
    const tsri_trace_group *counters = &c.group->registered->trace;
    for (int run = 1; run <= 2; run++) {
        allocations = allocations_by_this_thread();
        assert_ok(sum(&c, 8, TSR_I32));
        assert_ok(tsr_coalesce_begin(c.group));
        assert_ok(tsr_coalesce_end(c.group));
        assert_ok(tsr_coalesce_begin(c.group));
        assert_ok(sum(&c, 8, TSR_I32));
        assert_ok(tsr_broadcast(c.group, c.in, c.out + 8, 8, TSR_I32, 0, NULL));
        assert_ok(tsr_coalesce_end(c.group));
        assert_ok(tsr_coalesce_begin(c.group));
        assert_ok(lone_send_to_self(&c));
        assert_ok(tsr_receive(c.group, c.out, 1, TSR_I32, 0, NULL));
        assert_ok(tsr_coalesce_end(c.group));
        assert_int_equal(counters->collective_seq_id, 2 * run);
        assert_int_equal(counters->last_completed, 2 * run);
        assert_int_equal(counters->p2p_seq_id, run);
        assert_int_equal(counters->op_id, 5 * run);
    }
    assert_int_equal(allocations_by_this_thread(), allocations);
    for (int count = 0; count < 600; count++) /* More shapes than are kept. */
        assert_ok(sum(&c, count % 200, (tsr_dtype[]){TSR_U8, TSR_I8, TSR_BOOL}[count / 200]));
    tsr_context_destroy(context);
}

static tsr_status gather_along_axes(tsr_context *context, void *mesh)
{
    static const int32_t lines[2][6][3] = {
        {{3, 0}, {1, 4}, {5, 2}, {3, 0}, {1, 4}, {5, 2}},
        {{0, 4, 2}, {3, 1, 5}, {0, 4, 2}, {3, 1, 5}, {0, 4, 2}, {3, 1, 5}}};
    int32_t rank = tsr_context_rank(context);
    for (int axis = 0; axis < 2; axis++) {
        tsr_group *group;
        int32_t line[3] = {0};
        TSRI_TRY(tsr_context_group(context, mesh, axis, &group));
        TSRI_TRY(tsr_all_gather(group, &rank, line, 1, TSR_I32, NULL));
        if (memcmp(line, lines[axis][rank], sizeof line) != 0)
            return tsri_fail(TSR_ERR_SYSTEM, "rank %d has the wrong line on axis %d", rank, axis);
    }
    return TSR_OK;
}

static void groups_follow_mesh_axes(void **state)
{
    tsr_mesh *mesh;
    (void)state;
    assert_ok(tsr_mesh_create(2, (int[]){2, 3}, (int[]){3, 1, 5, 0, 4, 2}, NULL, &mesh));
    assert_ok(tsr_launch_threads(6, NULL, gather_along_axes, mesh));
    tsr_mesh_destroy(mesh);
}

enum {
    MANY_RANKS = 20 /* The vote is a tree, and the search takes two rounds. */
};

/* The group's ranks are the context's in reverse. Two errors cancel in every total. */
static const struct wrong_count {
    const char *name;
    int calls;
    int wrong_call;
    int from; /* In the group. */
    int to;
    const char *message;
} wrong_counts[] = {
    {"the first block", 1, 0, 0, 1,
     ": rank 19 sends 2 to rank 18 (counts[1]), which expects 3 (receive_counts[0])"},
    {"a late block", 1, 0, 17, 19,
     ": rank 2 sends 2 to rank 0 (counts[19]), which expects 3 (receive_counts[17])"},
    {"a coalesced call", 3, 1, 7, 3,
     ": in coalesced call 2 of 3, rank 12 sends 2 to rank 16 (counts[3]), which expects 3 "
     "(receive_counts[7])"},
};

static tsr_status exchange_blocks(tsr_group *group, const struct wrong_count *w, bool wrongly)
{
    int32_t in[2 * MANY_RANKS] = {0};
    int32_t out[3][2 * MANY_RANKS];
    TSRI_TRY(tsr_coalesce_begin(group));
    for (int call = 0; call < w->calls; call++) {
        int64_t sent[MANY_RANKS];
        int64_t received[MANY_RANKS];
        for (int peer = 0; peer < MANY_RANKS; peer++)
            sent[peer] = received[peer] = 2;
        if (wrongly && call == w->wrong_call && group->rank == w->to) {
            received[w->from]++;
            received[MANY_RANKS - 2]--;
        }
        tsr_collective_opts opts = {sizeof opts, .counts = sent, .receive_counts = received};
        (void)tsr_all_to_all(group, in, out[call], 0, TSR_I32, &opts);
    }
    return tsr_coalesce_end(group);
}

static tsr_status miscount(tsr_context *context, void *user)
{
    const struct wrong_count *w = user;
    int ranks[MANY_RANKS];
    for (int i = 0; i < MANY_RANKS; i++)
        ranks[i] = MANY_RANKS - 1 - i;
    tsr_mesh *mesh;
    tsr_group *group;
    TSRI_TRY(tsr_mesh_create(1, (int[]){MANY_RANKS}, ranks, NULL, &mesh));
    tsr_status status = tsr_context_group(context, mesh, 0, &group);
    tsr_mesh_destroy(mesh);
    TSRI_TRY(status);
    status = exchange_blocks(group, w, true);
    if (status != TSR_ERR_MISMATCH || !strstr(tsr_last_error(), w->message))
        return tsri_fail(TSR_ERR_SYSTEM, "%s: %s", tsr_status_name(status), tsr_last_error());
    return exchange_blocks(group, w, false);
}

static void check_wrong_count(void **state)
{
    assert_ok(tsr_launch_threads(MANY_RANKS, NULL, miscount, *state));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_are_numbered_and_repeat_without_allocating),
        cmocka_unit_test(groups_follow_mesh_axes)};
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(refusals, check_refusal) +
           RUN_TABLE(wrong_counts, check_wrong_count);
}
