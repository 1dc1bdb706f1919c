/* The solutions of random graphs must give the results and gradients of the unsharded graph.
 *
 * Usage: test_graph_values [COUNT [FIRST_SEED]] */
#include <stdio.h>

#include "graph/search.h"
#include "graph_values/audit.h"
#include "graph_values/coverage.h"
#include "graph_values/describe.h"
#include "graph_values/simulate.h"
#include "support/test.h"

typedef struct trial {
    long count;
    long most; /* Seeds beyond `count` are tried while a feature has not come up. */
    long first_seed;
    long graphs;
    long solutions;
    long failures;
    coverage seen;
    sample s;
    whole_tensor reference[MOST_NODES];
} trial;

static bool is_refusal(tsr_status status, const char *fragment)
{
    return status == TSR_ERR_INVALID && strstr(tsr_last_error(), fragment);
}

/* Pins that no layout can follow are taken out, one operator at a time. */
static tsr_status search(sample *s, bool proves, tsr_solution **out)
{
    for (;;) {
        tsr_graph *graph = NULL;
        tsr_status status = describe_graph(s, &graph);
        if (status == TSR_OK)
            status = tsri_graph_search(graph, &s->rates, proves, out);
        tsr_graph_destroy(graph);
        if (!is_refusal(status, "cannot have its cuts"))
            return status;
        node *refused = &s->nodes[place_of(tsr_last_error() + strlen("operator \""))];
        if (!refused->cuts[0])
            return status;
        refused->cuts[0] = '\0';
    }
}

/* Returns the solution's memory, or 0 if there is none or it is wrong. */
static uint64_t check_solution(trial *t, long seed)
{
    tsr_solution *solution = NULL;
    /* Proving a solution quickest is slow, and its values are no different. */
    bool proves = seed % 8 == 0 && t->s.count <= 6 && tsr_mesh_size(t->s.mesh) < 6;
    tsr_status status = search(&t->s, proves, &solution);
    if (t->s.rates.memory_limit && is_refusal(status, "the memory limit"))
        return 0;
    if (status == TSR_OK)
        status = audit(&t->s, t->reference, solution);
    if (status == TSR_OK)
        status = simulate(&t->s, t->reference, solution);
    if (status == TSR_OK) {
        t->solutions++;
        coverage_add(&t->s, solution, &t->seen);
    } else {
        printf("seed %ld: %s\n", seed, tsr_last_error());
        if (!t->failures++)
            describe_print(&t->s, solution);
    }
    uint64_t bytes = status == TSR_OK ? solution->memory_bytes : 0;
    tsr_solution_destroy(solution);
    return bytes;
}

/* With no limit on memory, and then with ever lower ones. */
static void check_sample(trial *t, long seed)
{
    sample_draw((uint64_t)seed, &t->s);
    if (reference_evaluate(&t->s, t->reference)) {
        t->graphs++;
        uint64_t bytes = check_solution(t, seed);
        for (int left = one_in(&t->s, 3) ? 2 : 0; left > 0 && bytes > 1; left--) {
            t->s.rates.memory_limit = bytes - 1 - bytes / 32;
            bytes = check_solution(t, seed);
        }
    }
    sample_release(&t->s);
}

static int count_missing(const coverage *seen)
{
    int missing = 0;
    for (int i = 0; i < seen->count; i++)
        missing += !seen->times[i];
    return missing;
}

static void solutions_give_the_unsharded_values(void **state)
{
    trial *t = *state;
    for (long i = 0; i < (count_missing(&t->seen) ? t->most : t->count); i++)
        check_sample(t, t->first_seed + i);
    printf("%ld graphs, %ld right solutions, %ld wrong\n", t->graphs, t->solutions, t->failures);
    assert_int_equal(t->failures, 0);
}

static void every_feature_was_exercised(void **state)
{
    const coverage *seen = &((trial *)*state)->seen;
    for (int i = 0; i < seen->count; i++)
        printf("%8ld  %s\n", seen->times[i], seen->names[i]);
    assert_true(seen->count > 50);
    assert_int_equal(count_missing(seen), 0);
}

int main(int argc, char **argv)
{
    static trial t;
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    t.count = argc > 1 ? strtol(argv[1], NULL, 10) : 1000;
    t.most = argc > 1 ? t.count : 10 * t.count;
    t.first_seed = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(solutions_give_the_unsharded_values, &t),
        cmocka_unit_test_prestate(every_feature_was_exercised, &t),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
