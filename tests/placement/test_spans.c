/* Sets of indices, against arrays with a flag for each index. */
#include "placement/spans.h"
#include "support/test.h"

enum {
    LIMIT = 1500,
    POOL = 6,
    ROUNDS = 400,
    STEPS = 12
};

typedef struct both {
    tsri_spans spans;
    bool has[LIMIT];
} both;

static int64_t draw(uint64_t *seed, int64_t bound)
{
    *seed = tsri_hash(*seed, 1);
    return (int64_t)(*seed % (uint64_t)bound);
}

/* An interval, or every few indices, below `limit`. */
static void draw_set(uint64_t *seed, int64_t limit, tsri_arena *arena, both *out)
{
    bool strided = draw(seed, 4) > 0;
    int64_t period = strided ? 1 + draw(seed, draw(seed, 2) ? 8 : 120) : limit + 1;
    int64_t begin = draw(seed, period);
    int64_t end = begin + 1 + draw(seed, period - begin);
    out->spans = tsri_spans_strided((tsri_interval){begin, end}, period, limit, arena);
    for (int64_t i = 0; i < LIMIT; i++)
        out->has[i] = i < limit && begin <= i % period && i % period < end;
}

static void assert_same(const both *set, tsri_arena *arena)
{
    int64_t position = 0;
    int64_t intervals = 0;
    for (int64_t i = 0; i < LIMIT; i++) {
        assert_int_equal(tsri_spans_below(&set->spans, i), position);
        if (!set->has[i])
            continue;
        assert_int_equal(tsri_spans_at(&set->spans, position), i);
        if (i == 0 || !set->has[i - 1]) {
            int64_t end = i;
            while (end < LIMIT && set->has[end])
                end++;
            assert_int_equal(tsri_spans_interval_at(&set->spans, position).end, end);
            intervals++;
        }
        position++;
    }
    assert_int_equal(set->spans.length, position);
    assert_int_equal(tsri_spans_interval_count(&set->spans, arena), intervals);
    assert_int_equal(set->spans.list != NULL, intervals > 1);
}

static void select_some(uint64_t *seed, const both *from, tsri_arena *arena, both *out)
{
    both positions;
    draw_set(seed, from->spans.length, arena, &positions);
    out->spans = tsri_spans_select(&from->spans, &positions.spans, arena);
    for (int i = 0, position = 0; i < LIMIT; i++)
        out->has[i] = from->has[i] && positions.has[position++];
}

static void combine(const both *a, const both *b, bool subtracts, tsri_arena *arena, both *out)
{
    int64_t common = 0;
    for (int i = 0; i < LIMIT; i++) {
        out->has[i] = a->has[i] && b->has[i] != subtracts;
        common += a->has[i] && b->has[i];
    }
    assert_int_equal(tsri_spans_overlap(&a->spans, &b->spans), common);
    out->spans =
        (subtracts ? tsri_spans_subtract : tsri_spans_intersect)(&a->spans, &b->spans, arena);
}

static void results_of_results_have_the_right_indices(void **state)
{
    (void)state;
    static both pool[POOL];
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t seed = round;
        tsri_arena arena = {0};
        for (int i = 0; i < POOL; i++)
            draw_set(&seed, LIMIT - draw(&seed, 100), &arena, &pool[i]);
        for (int step = 0; step < STEPS; step++) {
            both result;
            const both *a = &pool[draw(&seed, POOL)];
            int64_t operation = draw(&seed, 3);
            if (operation == 2)
                select_some(&seed, a, &arena, &result);
            else
                combine(a, &pool[draw(&seed, POOL)], operation, &arena, &result);
            assert_same(&result, &arena);
            if (result.spans.length)
                pool[draw(&seed, POOL)] = result;
        }
        assert_ok(tsri_arena_finish(&arena));
    }
}

static void the_longest_sets_take_a_few_spans(void **state)
{
    (void)state;
    tsri_arena arena = {0};
    const int64_t rounds = INT64_MAX / 384; /* 127 indices are left over. */
    tsri_spans a = tsri_spans_strided((tsri_interval){64, 128}, 128, INT64_MAX, &arena);
    tsri_spans b = tsri_spans_strided((tsri_interval){96, 192}, 192, INT64_MAX, &arena);
    tsri_spans common = tsri_spans_intersect(&a, &b, &arena);
    assert_int_equal(common.count, 1);
    assert_int_equal(common.length, rounds * 96 + 31);
    assert_int_equal(tsri_spans_overlap(&a, &b), common.length);
    assert_int_equal(tsri_spans_at(&common, common.length - 1), INT64_MAX - 1);
    assert_int_equal(tsri_spans_interval_count(&common, &arena), 2 * rounds + 1);
    assert_int_equal(tsri_spans_subtract(&a, &b, &arena).length, a.length - common.length);

    /* Many short blocks within each long one. */
    const int64_t half = INT64_C(1) << 30;
    tsri_spans odd = tsri_spans_strided((tsri_interval){1, 2}, 2, half << 20, &arena);
    tsri_spans halves = tsri_spans_strided((tsri_interval){0, half}, 2 * half, half << 20, &arena);
    common = tsri_spans_intersect(&odd, &halves, &arena);
    assert_int_equal(common.length, half << 18);
    assert_true(common.count == 1 && common.list->cycle->held.count == 1);
    assert_ok(tsri_arena_finish(&arena));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(results_of_results_have_the_right_indices),
                                       cmocka_unit_test(the_longest_sets_take_a_few_spans)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
