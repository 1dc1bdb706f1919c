/* The checker, schedules, and how algorithms are chosen. */
#include "base/integer.h"
#include "base/status.h"
#include "collective/scenarios.h"
#include "support/allocations.h"
#include "support/directory.h"
#include "support/layouts.h"
#include "support/table.h"

static void built_ins_are_proved(void **state)
{
    static const int nodes[] = {5, 5, 9, 5, 2, 9, 5, 5, 2, 7, 7, 9, 2, 2, 5, 9, 9};
    static const int sizes[] = {1, 2, 3, 7, 8, 17};
    (void)state;
    for (tsr_collective c = TSR_ALL_GATHER; tsr_collective_name(c); c++) {
        for (int i = 0; tsr_context_algorithm(NULL, c, i); i++) {
            const tsr_algorithm *algorithm = tsr_context_algorithm(NULL, c, i);
            for (size_t s = 0; algorithm->list_steps && s < TSRI_COUNT(sizes); s++) {
                assert_ok(tsr_algorithm_check(algorithm, sizes[s], NULL, 2, 0));
                assert_ok(tsr_algorithm_check(algorithm, sizes[s], nodes, 19, sizes[s] - 1));
            }
        }
    }
    tsr_algorithm ring = *tsr_context_algorithm(NULL, TSR_ALL_REDUCE, 2);
    ring.regroups = false;
    assert_refused(tsr_algorithm_check(&ring, 3, NULL, 3, 0), TSR_ERR_INVALID, "regroups");
}

/* In bf16, 256 + 1 is 256; in f32, 2^24 + 1 is 2^24. Element i has its large term on rank i. */
static tsr_status round_with(tsr_group *group, const tsr_algorithm *algorithm)
{
    enum {
        BF16_1 = 0x3f80,
        BF16_256 = 0x4380,
        BF16_260 = 0x4382, /* 259, rounded to even. */
        BF16_65 = 0x4282
    };
    static const float in_rank_order[] = {0x1p24F, 0x1p24F, 0x1p24F + 4, 0x1p24F + 4};
    tsr_collective_opts opts = {sizeof opts, .algorithm = algorithm->name};
    uint16_t narrow[4];
    uint16_t sums[4];
    uint16_t means[4] = {BF16_65, BF16_65, BF16_65, BF16_65};
    float wide[4];
    for (int i = 0; i < 4; i++) {
        narrow[i] = i == tsr_group_rank(group) ? BF16_256 : BF16_1;
        wide[i] = i == tsr_group_rank(group) ? 0x1p24F : 1;
    }
    TSRI_TRY(tsr_all_reduce(group, narrow, sums, 4, TSR_BF16, TSR_SUM, &opts));
    if (strcmp(algorithm->name, "ring") != 0)
        TSRI_TRY(tsr_all_reduce(group, narrow, means, 4, TSR_BF16, TSR_AVG, &opts));
    opts.reproducible = true;
    opts.algorithm = algorithm->regroups ? NULL : algorithm->name;
    TSRI_TRY(tsr_all_reduce(group, wide, wide, 4, TSR_F32, TSR_SUM, &opts));
    for (int i = 0; i < 4; i++)
        if (sums[i] != BF16_260 || means[i] != BF16_65 || wide[i] != in_rank_order[i])
            return tsri_fail(TSR_ERR_SYSTEM, "%s gives %#x, %#x and %.0f at %d", algorithm->name,
                             sums[i], means[i], wide[i], i);
    return TSR_OK;
}

static tsr_status round_with_each(tsr_context *context, void *mesh)
{
    tsr_group *group;
    const tsr_algorithm *algorithm;
    TSRI_TRY(tsr_context_group(context, mesh, 0, &group));
    for (int i = 0; (algorithm = tsr_context_algorithm(context, TSR_ALL_REDUCE, i)); i++)
        if (algorithm->list_steps)
            TSRI_TRY(round_with(group, algorithm));
    return TSR_OK;
}

static void sums_round_once_and_in_the_groups_order(void **state)
{
    tsr_context_opts two_nodes = {sizeof two_nodes, .ranks_per_node = 2};
    tsr_mesh *mesh;
    (void)state;
    assert_ok(tsr_mesh_create(1, (int[]){4}, (int[]){2, 0, 3, 1}, NULL, &mesh));
    assert_ok(tsr_launch_threads(4, &two_nodes, round_with_each, mesh));
    tsr_mesh_destroy(mesh);
}

/* Rank 1 passes on both its own term and rank 2's, and rank 0 takes the two in one step. */
static tsr_status relay_steps(void *user, const tsr_call *call, tsr_steps *steps)
{
    const tsr_place input = {TSR_AREA_INPUT, 0};
    const tsr_place output = {TSR_AREA_OUTPUT, 0};
    const tsr_place scratch = {TSR_AREA_SCRATCH, 0};
    const tsr_place ranks[] = {{TSR_AREA_PEER, 0}, {TSR_AREA_PEER, 1}, {TSR_AREA_PEER, 2}};
    (void)user;
    if (call->rank > 0)
        tsr_steps_copy(steps, call->rank == 1 ? ranks[2] : input,
                       call->rank == 1 ? scratch : ranks[1], 1);
    tsr_steps_next_round(steps);
    if (call->rank == 0)
        tsr_steps_reduce(steps, 3, (tsr_place[]){input, ranks[1], ranks[1]}, output, 1);
    for (int i = 0; call->rank == 1 && i < 2; i++)
        tsr_steps_copy(steps, i ? scratch : input, ranks[0], 1);
    tsr_steps_next_round(steps);
    for (int rank = 1; call->rank == 0 && rank < 3; rank++)
        tsr_steps_copy(steps, output, ranks[rank], 1);
    if (call->rank > 0)
        tsr_steps_copy(steps, ranks[0], output, 1);
    return TSR_OK;
}

static void what_cannot_run_is_not_proved(void **state)
{
    const tsr_algorithm relay = {sizeof relay, "relay", TSR_ALL_REDUCE, .list_steps = relay_steps};
    (void)state;
    assert_refused(tsr_algorithm_check(&relay, 3, NULL, 1, 0), TSR_ERR_INVALID,
                   "rank 0, round 1: a step takes two terms from rank 1");
}

#define SEND(from, to) "{'op':'send','from':'" from "','to':'rank " to "'}"
#define TAKE(from, to) "{'op':'receive','from':'rank " from "','to':'" to "'}"
#define ADD(a, b) "{'op':'reduce','from':['" a "','" b "'],'to':'output 0'}"
#define FIRST "[" SEND("input 0", "1") "," ADD("input 0", "rank 1") "]"
#define SECOND "[" SEND("input 0", "0") "," ADD("rank 0", "input 0") "]"

static const struct schedule_case {
    const char *name;
    const char *rounds[2];
    const char *reason; /* NULL if it is sound. */
} schedule_cases[] = {
    {"sound", {FIRST, SECOND}, NULL},
    {"two local terms",
     {"[" SEND("input 0", "1") "," TAKE("1", "scratch 0") "],[" ADD("input 0", "scratch 0") "]",
      SECOND},
     NULL},
    {"both send first",
     {"[" SEND("input 0", "1") "],[" ADD("input 0", "rank 1") "]",
      "[" SEND("input 0", "0") "],[" ADD("rank 0", "input 0") "]"},
     "round 0: deadlock"},
    {"nothing is sent", {FIRST, "[" ADD("rank 0", "input 0") "]"}, "waits for rank 1"},
    {"a term is lost",
     {FIRST, "[" SEND("input 0", "0") "," TAKE("0", "output 0") "]"},
     "lacks the input of rank 1"},
    {"a term twice", {FIRST ",[" ADD("output 0", "input 0") "]", SECOND}, "rank 0 twice"},
    {"two orders",
     {FIRST, "[" SEND("input 0", "0") "," ADD("input 0", "rank 0") "]"},
     "different orders"},
    {"a race",
     {"[" SEND("output 0", "1") "," ADD("input 0", "rank 1") "]", SECOND},
     "both read and written"},
    {"unwritten scratch", {"[" ADD("input 0", "scratch 3") "]", ""}, "before it is written"},
    {"out of range", {"[" SEND("input 1", "1") "]", SECOND}, "outside the input"},
    {"no such place", {"[" SEND("heap 1", "1") "]", SECOND}, "s.json:1:"},
    {"no steps", {"", ""}, "never writes output 0"},
};

/* Gives each rank the path of a file that holds `text`, with its quotes doubled. Unless `reason` is
 * NULL, they must be refused. */
static void run_on_file(int ranks, tsr_rank_main rank_main, const char *text, const char *reason)
{
    test_path directory = test_make_directory();
    test_path path = test_join(directory.text, "s.json");
    FILE *file = fopen(path.text, "w");
    assert_true(file && fputs(requoted(text), file) >= 0 && fclose(file) == 0);
    tsr_status status = tsr_launch_threads(ranks, NULL, rank_main, path.text);
    test_remove_directory(directory.text);
    if (reason)
        assert_refused(status, TSR_ERR_INVALID, reason);
    else
        assert_ok(status);
}

/* Runs the schedule, which its size range or the tuning must make the choice. */
static tsr_status run_added(tsr_context *context, const char *name, const char *asked)
{
    trial_rank rank = {context, &trial_host_memory, NULL, NULL};
    tsr_group *group;
    TSRI_TRY(tsr_context_group(context, NULL, TSR_ALL_AXES, &group));
    for (int64_t count = 1; count < 9000; count = 3 * count + 2) {
        collective_trial trial = {TSR_ALL_REDUCE, asked, TSR_BF16, TSR_SUM,
                                  count,          false, count > 9};
        TSRI_TRY(collective_trials_run(&rank, group, 1, &trial));
        if (strcmp(tsr_group_last_algorithm(group), name) != 0)
            return tsri_fail(TSR_ERR_SYSTEM, "%s ran", tsr_group_last_algorithm(group));
    }
    return TSR_OK;
}

static tsr_status run_pair(tsr_context *context, void *path)
{
    TSRI_TRY(tsr_context_add_schedule(context, path));
    return run_added(context, "pair", NULL);
}

static void check_schedule(void **state)
{
    const struct schedule_case *c = *state;
    char text[1024];
    (void)snprintf(text, sizeof text,
                   "{'name':'pair','collective':'AllReduce','min_bytes':0,'ranks':[[%s],[%s]]}",
                   c->rounds[0], c->rounds[1]);
    run_on_file(2, run_pair, text, c->reason);
}

/* Written for root 0 and three ranks, and run for every root. */
static const struct rooted_case {
    const char *name;
    const char *rounds[3];
} rooted_cases[] = {
    {"reduce",
     {"[{'op':'reduce','from':['input 0','rank 1','rank 2'],'to':'output 0'}]",
      "[" SEND("input 0", "0") "]", "[" SEND("input 0", "0") "]"}},
    {"gather",
     {"[{'op':'copy','from':'input 0','to':'output 0'}],[" TAKE("1", "output 1") "," TAKE(
          "1", "output 2") "]",
      "[" TAKE("2", "scratch 0") "],[" SEND("input 0", "0") "," SEND("scratch 0", "0") "]",
      "[" SEND("input 0", "1") "]"}},
    {"scatter",
     {"[{'op':'copy','from':'input 0','to':'output 0'}," SEND("input 1", "1") "," SEND("input 2",
                                                                                       "2") "]",
      "[" TAKE("0", "output 0") "]", "[" TAKE("0", "output 0") "]"}},
};

static tsr_status run_for_each_root(tsr_context *context, void *path)
{
    trial_rank rank = {context, &trial_host_memory, NULL, NULL};
    tsr_group *group;
    int chosen = 0;
    TSRI_TRY(tsr_context_add_schedule(context, path));
    TSRI_TRY(tsr_context_group(context, NULL, TSR_ALL_AXES, &group));
    for (tsr_collective c = TSR_REDUCE; c <= TSR_SCATTER; c++) {
        for (int64_t count = 6; count < 12; count++) {
            tsr_op op = c == TSR_REDUCE && count % 2 ? TSR_AVG : TSR_SUM;
            collective_trial trial = {c, NULL, TSR_BF16, op, count, false, count > 8};
            TSRI_TRY(collective_trials_run(&rank, group, 1, &trial));
            chosen += !strcmp(tsr_group_last_algorithm(group), "rooted");
        }
    }
    return chosen == 6 ? TSR_OK : tsri_fail(TSR_ERR_SYSTEM, "it ran %d times", chosen);
}

static void check_rooted_schedule(void **state)
{
    const struct rooted_case *c = *state;
    char text[1024];
    (void)snprintf(text, sizeof text,
                   "{'name':'rooted','collective':'%s','min_bytes':0,'ranks':[[%s],[%s],[%s]]}",
                   c->name, c->rounds[0], c->rounds[1], c->rounds[2]);
    run_on_file(3, run_for_each_root, text, NULL);
}

static const char *select_always(void *user, const tsr_call *call)
{
    (void)call;
    return user;
}

static void a_selector_need_not_know_later_collectives(void **state)
{
    tsr_context *context;
    tsr_group *group;
    int32_t value = 0;
    (void)state;
    assert_ok(tsr_context_create_threads(1, NULL, &context));
    assert_ok(tsr_context_group(context, NULL, TSR_ALL_AXES, &group));
    assert_ok(tsr_context_set_selector(context, select_always, "two_phase"));
    assert_ok(tsr_gather(group, &value, &value, 1, TSR_I32, 0, NULL));
    assert_string_equal(tsr_group_last_algorithm(group), "one_shot");
    assert_ok(tsr_context_set_selector(context, select_always, "two_phases"));
    assert_refused(tsr_gather(group, &value, &value, 1, TSR_I32, 0, NULL), TSR_ERR_INVALID,
                   "no algorithm");
    tsr_context_destroy(context);
}

static const char *select_two_level(void *user, const tsr_call *call)
{
    return call->collective == TSR_ALL_REDUCE ? user : NULL;
}

static tsr_status choose_in_turn(tsr_context *context, void *path)
{
    TSRI_TRY(tsr_context_add_schedule(context, BUTTERFLY));
    TSRI_TRY(tsr_context_load_tuning(context, tsr_context_rank(context) ? NULL : path));
    TSRI_TRY(run_added(context, "butterfly", NULL));
    TSRI_TRY(tsr_context_set_selector(context, select_two_level, "two_level"));
    TSRI_TRY(run_added(context, "two_level", NULL));
    TSRI_TRY(run_added(context, "ring", "ring"));
    tsr_plan_opts opts = TSR_PLAN_OPTS_INIT;
    TSRI_TRY(tsr_context_fill_plan_opts(context, &opts));
    return opts.round_cost == 16000 && opts.cross_node_cost == 4
               ? TSR_OK
               : tsri_fail(TSR_ERR_SYSTEM, "costs %g, %g", opts.round_cost, opts.cross_node_cost);
}

static const struct tuning_case {
    const char *name;
    int version;
    const char *rules;
    const char *reason;
} tuning_cases[] = {
    {"the caller outranks the selector, and that the tuning", 1,
     "{'max_bytes':1e6,'algorithm':'butterfly'},{'algorithm':'ring'}", NULL},
    {"another version", 3, "", "versions 1 to 2, not 3"},
    {"a mistyped key", 1, "]},{'topology':'4 ranks','all_reduce':[", "is not a key"},
    {"a key twice", 1, "]},{'topology':'ranks=4 nodes=1 threads host','all_reduce':[", "twice"},
    {"an unknown algorithm", 1, "{'algorithm':'tree'}", "no algorithm \"tree\""},
    {"rules out of order", 1, "{'algorithm':'ring'},{'max_bytes':8,'algorithm':'ring'}", "rise"},
};

static void check_tuning(void **state)
{
    const struct tuning_case *c = *state;
    char text[1024];
    (void)snprintf(
        text, sizeof text,
        "{'version':%d,'topologies':["
        "{'topology':'ranks=2 nodes=1 threads host','all_reduce':[{'algorithm':'ring'}]},"
        "{'topology':'ranks=4 nodes=1 threads host','all_reduce':[%s],"
        "'inside_nodes':{'latency_us':1,'gigabytes_per_second':8},"
        "'between_nodes':{'latency_us':2,'gigabytes_per_second':2}}]}",
        c->version, c->rules);
    run_on_file(4, choose_in_turn, text, c->reason);
}

static tsr_status load_and_reduce(void *user)
{
    tsr_context *context;
    tsr_group *group;
    uint16_t values[8] = {0};
    tsr_collective_opts opts = {sizeof opts, .algorithm = "two_level"};
    (void)user;
    TSRI_TRY(tsr_context_create_threads(1, NULL, &context));
    tsr_status status = tsr_context_add_schedule(context, BUTTERFLY);
    if (status == TSR_OK)
        status = tsr_context_group(context, NULL, TSR_ALL_AXES, &group);
    if (status == TSR_OK)
        status = tsr_all_reduce(group, values, values, 8, TSR_F16, TSR_SUM, &opts);
    int64_t count = 8;
    opts = (tsr_collective_opts){sizeof opts, &count, .discovered_counts = &count, .capacity = 8};
    if (status == TSR_OK)
        status = tsr_all_to_all(group, values, values, 0, TSR_F16, &opts);
    tsr_context_destroy(context);
    return status;
}

static void each_allocation_may_fail(void **state)
{
    (void)state;
    assert_survives_each_failed_allocation(load_and_reduce, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(built_ins_are_proved),
                                       cmocka_unit_test(sums_round_once_and_in_the_groups_order),
                                       cmocka_unit_test(what_cannot_run_is_not_proved),
                                       cmocka_unit_test(a_selector_need_not_know_later_collectives),
                                       cmocka_unit_test(each_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(schedule_cases, check_schedule) +
           RUN_TABLE(rooted_cases, check_rooted_schedule) + RUN_TABLE(tuning_cases, check_tuning);
}
