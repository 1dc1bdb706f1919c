#include "support/test.h"

#include "base/integer.h"
#include "comm/context.h"
#include "comm/cores.h"

/* Each rank's cores as bits, ended by 0. The first rank is the one that asks. */
static struct crowd_case {
    const char *name;
    unsigned masks[8];
    bool crowded;
} cases[] = {
    {"each bound to its own core", {1, 2, 4, 8}, false},
    {"two bound to one core", {1, 1, 4}, true},
    {"others share a core elsewhere", {1, 2, 2}, false},
    {"as many as the free cores", {7, 7, 7}, false},
    {"one more than the free cores", {7, 7, 7, 7}, true},
    {"a free rank over bound ones", {3, 1, 2}, true},
    {"a full socket beside a crowded one", {3, 3, 12, 12, 12}, false},
};

static cpu_set_t cores_of(unsigned mask)
{
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (unsigned core = 0; mask >> core; core++)
        if (mask >> core & 1)
            CPU_SET(core, &cores);
    return cores;
}

static void check_crowd(void **state)
{
    const struct crowd_case *c = *state;
    cpu_set_t own = cores_of(c->masks[0]);
    double demand = 0;
    for (const unsigned *mask = c->masks; *mask; mask++) {
        cpu_set_t theirs = cores_of(*mask);
        demand += tsri_core_demand(&own, &theirs);
    }
    assert_int_equal(tsri_cores_are_crowded(&own, demand), c->crowded);
}

static bool threads_are_crowded(int size)
{
    tsr_context *contexts[2];
    assert_ok(tsr_context_create_threads(size, NULL, contexts));
    bool crowded = contexts[0]->crowded;
    for (int rank = 0; rank < size; rank++)
        tsr_context_destroy(contexts[rank]);
    return crowded;
}

static void affinity_counts_and_not_the_host(void **state)
{
    (void)state;
    cpu_set_t all = tsri_own_cores();
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_false(threads_are_crowded(1));
    assert_true(threads_are_crowded(2));
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_int_equal(threads_are_crowded(2), CPU_COUNT(&all) < 2);
}

int main(void)
{
    struct CMUnitTest tests[TSRI_COUNT(cases) + 1] = {
        cmocka_unit_test(affinity_counts_and_not_the_host)};
    for (size_t i = 0; i < TSRI_COUNT(cases); i++)
        tests[i + 1] = (struct CMUnitTest){
            .name = cases[i].name, .test_func = check_crowd, .initial_state = &cases[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
