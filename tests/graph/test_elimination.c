/* Bucket elimination, against sums over every setting. */
#include <math.h>

#include "graph/elimination.h"
#include "reshard/random_move.h"
#include "support/test.h"

enum {
    MOST_VARIABLES = 7,
    MOST_FACTORS = 36,
    MOST_ENTRIES = 216
};

typedef struct problem {
    int count;
    int sizes[MOST_VARIABLES];
    int factor_count;
    int counts[MOST_FACTORS];
    int scopes[MOST_FACTORS][3];
    double tables[MOST_FACTORS][MOST_ENTRIES];
    int visits;
    double first;
    double least;
    bool tightens;
} problem;

/* The entries are whole numbers, so every sum is exact. */
static void make_problem(uint64_t *seed, problem *p)
{
    *p = (problem){.count = 3 + random_below(seed, MOST_VARIABLES - 2),
                   .factor_count = random_below(seed, MOST_FACTORS + 1)};
    for (int v = 0; v < p->count; v++)
        p->sizes[v] = 2 + random_below(seed, 5);
    for (int f = 0; f < p->factor_count; f++) {
        p->counts[f] = random_below(seed, 4);
        p->scopes[f][0] = random_below(seed, p->count);
        for (int i = 1; i < 3; i++)
            p->scopes[f][i] =
                (p->scopes[f][i - 1] + 1 + random_below(seed, p->count / 3)) % p->count;
        for (int i = 0; i < MOST_ENTRIES; i++)
            p->tables[f][i] = random_below(seed, 40) ? (double)random_below(seed, 10) : INFINITY;
    }
}

static double sum_of(const problem *p, const int *values)
{
    double sum = 0;
    for (int f = 0; f < p->factor_count; f++) {
        int index = 0;
        for (int i = p->counts[f]; i-- > 0;)
            index = index * p->sizes[p->scopes[f][i]] + values[p->scopes[f][i]];
        sum += p->tables[f][index];
    }
    return sum;
}

/* Returns the least sum, and counts those below the bound. */
static double try_all(const problem *p, double bound, int *below)
{
    int values[MOST_VARIABLES] = {0};
    double least = INFINITY;
    *below = 0;
    for (int v = 0; v < p->count;) {
        double sum = sum_of(p, values);
        least = fmin(least, sum);
        *below += sum < bound;
        for (v = 0; v < p->count && ++values[v] == p->sizes[v]; v++)
            values[v] = 0;
    }
    return least;
}

static tsr_status record(void *user, const int *values, double *bound)
{
    problem *p = user;
    double sum = sum_of(p, values);
    assert_true(sum < *bound);
    p->first = p->visits++ ? p->first : sum;
    p->least = fmin(p->least, sum);
    if (p->tightens)
        *bound = sum;
    return TSR_OK;
}

/* `work` counts as spent already; a great deal of it makes the buckets small. */
static void eliminate(const problem *p, uint64_t work, tsri_elimination *e)
{
    assert_ok(tsri_elimination_open(p->count, e));
    memcpy(e->sizes, p->sizes, (size_t)p->count * sizeof *p->sizes);
    for (int f = 0; f < p->factor_count; f++)
        assert_ok(tsri_elimination_add(e, p->counts[f], p->scopes[f], p->tables[f]));
    e->work = work;
    assert_ok(tsri_elimination_run(e));
}

static bool visit(tsri_elimination *e, double bound, bool tightens, uint64_t most, problem *p)
{
    bool finished;
    p->visits = 0;
    p->first = p->least = INFINITY;
    p->tightens = tightens;
    assert_ok(tsri_elimination_visit(e, bound, most, record, p, &finished));
    return finished;
}

static void finds_every_setting_below_a_bound(void **state)
{
    (void)state;
    uint64_t seed = 1;
    int loose = 0;
    for (int round = 0; round < 200; round++) {
        problem p;
        tsri_elimination e;
        int below;
        make_problem(&seed, &p);
        bool splits = round % 2;
        eliminate(&p, splits ? UINT32_MAX : 0, &e);
        double bound = e.constant + 8;
        double least = try_all(&p, bound, &below);
        assert_true(splits ? e.constant <= least : e.constant == least);
        loose += e.constant < least;

        assert_true(visit(&e, INFINITY, true, 1 << 20, &p));
        assert_true(p.least == least && (splits || p.first == least));
        assert_true(visit(&e, bound, false, 1 << 20, &p));
        assert_int_equal(p.visits, below);
        if (below > 1) {
            assert_false(visit(&e, bound, false, 1, &p));
            assert_in_range(p.visits, !splits, 1);
        }
        tsri_elimination_close(&e);
    }
    assert_true(loose > 0);
}

static uint64_t work_for_layers(int layers)
{
    static double inner[8 * 8 * 8];
    static double outer[8 * 8 * 8];
    tsri_elimination e;
    assert_ok(tsri_elimination_open(3 * layers + 1, &e));
    for (int v = 0; v < e.count; v++)
        e.sizes[v] = 8;
    for (int v = 0; v < 3 * layers; v += 3) {
        assert_ok(tsri_elimination_add(&e, 3, (int[]){v, v + 1, v + 2}, inner));
        assert_ok(tsri_elimination_add(&e, 3, (int[]){v + 2, v, v + 3}, outer));
    }
    assert_ok(tsri_elimination_run(&e));
    uint64_t work = e.work;
    tsri_elimination_close(&e);
    return work;
}

static void equal_layers_share_their_work(void **state)
{
    (void)state;
    assert_in_range(work_for_layers(4096), 1, 4 * work_for_layers(16));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(finds_every_setting_below_a_bound),
                                       cmocka_unit_test(equal_layers_share_their_work)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
