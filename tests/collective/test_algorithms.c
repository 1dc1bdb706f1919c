/* The checker, schedules, and how algorithms are chosen. */
#include "base/integer.h"
#include "base/status.h"
#include "collective/scenarios.h"
#include "support/allocations.h"
#include "support/directory.h"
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

static test_path write_file(const test_path *directory, char *text)
{
    test_path path = test_join(directory->text, "s.json");
    for (char *c = text; *c; c++)
        *c = (char)(*c == '\'' ? '"' : *c);
    FILE *file = fopen(path.text, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
    return path;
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
    test_path directory = test_make_directory();
    test_path path = write_file(&directory, text);
    tsr_status status = tsr_launch_threads(2, NULL, run_pair, path.text);
    test_remove_directory(directory.text);
    if (c->reason)
        assert_refused(status, TSR_ERR_INVALID, c->reason);
    else
        assert_ok(status);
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
    {"another version", 2, "", "version"},
    {"a mistyped key", 1, "]},{'topology':'4 ranks','all_reduce':[", "is not a key"},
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
    test_path directory = test_make_directory();
    test_path path = write_file(&directory, text);
    tsr_status status = tsr_launch_threads(4, NULL, choose_in_turn, path.text);
    test_remove_directory(directory.text);
    if (c->reason)
        assert_refused(status, TSR_ERR_INVALID, c->reason);
    else
        assert_ok(status);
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
                                       cmocka_unit_test(each_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(schedule_cases, check_schedule) +
           RUN_TABLE(tuning_cases, check_tuning);
}
