#include "support/test.h"

#include "base/integer.h"
#include "comm/shm/heap.h"

enum {
    UNIT = 128,
    UNITS = 64
};

static _Alignas(UNIT) char memory[UNITS * UNIT];

static bool has_free_run(const bool *used, size_t length)
{
    size_t run = 0;
    for (size_t unit = 0; unit < UNITS && run < length; unit++)
        run = used[unit] ? 0 : run + 1;
    return run == length;
}

static void mark(bool *used, const char *data, size_t length, bool value)
{
    size_t first = (size_t)(data - memory) / UNIT;
    assert_int_equal((data - memory) % UNIT, 0);
    assert_true(first + length <= UNITS);
    for (size_t unit = first; unit < first + length; unit++) {
        assert_int_not_equal(used[unit], value);
        used[unit] = value;
    }
}

static void buffers_never_overlap_and_every_gap_is_found(void **state)
{
    (void)state;
    tsri_heap heap = {.base = memory, .bytes = sizeof memory, .on_device = true};
    bool used[UNITS] = {0};
    struct {
        void *data;
        size_t length;
    } live[24] = {0};
    int refusals = 0;
    for (uint64_t step = 0; step < 20000; step++) {
        uint64_t random = tsri_hash(step, 1);
        size_t i = random % TSRI_COUNT(live);
        if (live[i].data) {
            mark(used, live[i].data, live[i].length, false);
            assert_ok(tsri_heap_free(&heap, live[i].data));
            assert_refused(tsri_heap_free(&heap, live[i].data), TSR_ERR_INVALID, "not a buffer");
            live[i].data = NULL;
            continue;
        }
        live[i].length = 1 + (random >> 32) % 9;
        bool fits = has_free_run(used, live[i].length);
        assert_int_equal(tsri_heap_alloc(&heap, live[i].length * UNIT - 1, &live[i].data),
                         fits ? TSR_OK : TSR_ERR_NOMEM);
        if (fits)
            mark(used, live[i].data, live[i].length, true);
        refusals += !fits;
    }
    assert_true(refusals > 0);
    tsri_heap_finish(&heap);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buffers_never_overlap_and_every_gap_is_found)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
