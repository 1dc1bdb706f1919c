/* Block tasks on every instruction set that this CPU has, and the generic one, against the
 * reference. */
#include <stdlib.h>

#include "kernels/block_cases.h"
#include "kernels/compare.h"
#include "support/test.h"

static void check_random_tasks(tsri_block_op op, int trials)
{
    block_arena arena = {.data = aligned_alloc(64, BLOCK_CASE_BYTES)};
    char *before = malloc(BLOCK_CASE_BYTES);
    char *actual = aligned_alloc(64, BLOCK_CASE_BYTES);
    assert_true(arena.data && before && actual);
    for (int trial = 0; trial < trials; trial++) {
        arena.used = 0;
        const tsri_block_task task = random_block_task(&arena, op, trial % 8 ? 3000 : 100000);
        const tsri_block_task moved = moved_block_task(&task, arena.data, actual);
        memcpy(before, arena.data, arena.used);
        tsri_host_run_blocks(tsri_host_kernels_at(0), &task);
        const tsri_host_kernels *kernels = &generic_kernels;
        for (int next = 1; kernels; kernels = tsri_host_kernels_at(next++)) {
            memcpy(actual, before, arena.used);
            tsri_host_run_blocks(kernels, &moved);
            assert_same_arena(tsri_host_kernels_name(kernels), &task, &arena, actual);
        }
    }
    free(arena.data);
    free(before);
    free(actual);
}

static void finds_maxima(void **state)
{
    (void)state;
    check_random_tasks(TSRI_FIND_MAXIMA, 500);
}

static void quantizes(void **state)
{
    (void)state;
    check_random_tasks(TSRI_QUANTIZE, 1500);
}

static void dequantizes(void **state)
{
    (void)state;
    check_random_tasks(TSRI_DEQUANTIZE, 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_maxima),
        cmocka_unit_test(quantizes),
        cmocka_unit_test(dequantizes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
