/* The corrected quotient of kernels/division.h has the codes of a true division.
 *
 * A code changes only at a tie, which in every format is an odd number below 256 times a power of
 * two. Both quotients are within a unit in the last place of the exact one, so their codes can
 * differ only near a tie. Powers of two change nothing while no step underflows. That leaves few
 * enough cases to try them all, as `test_kernel_division 1` does; by default it takes a sample. */
#include <stdlib.h>

#include "kernels/division.h"
#include "kernels/schemes.h"
#include "support/test.h"

static uint32_t step = 4099; /* Between the divisors' significands. */

static void equals_the_true_quotient_near_every_tie(void **state)
{
    (void)state;
    for (uint32_t fraction = 0; fraction < 1U << 23; fraction += step) {
        const float divisor = tsri_f32_from_bits(0x3fffffff - fraction);
        int differences = 0;
        for (int offset = -4; offset <= 4; offset++) {
            for (int tie = 1; tie < 256; tie += 2) {
                const float x = tsri_f32_from_bits(tsri_f32_bits((float)tie * divisor) + offset);
                differences += tsri_corrected_quotient(x, divisor, 1 / divisor) != x / divisor;
            }
        }
        if (differences > 0)
            fail_msg("dividing by %a", (double)divisor);
    }
}

static uint32_t all_codes(float x)
{
    return tsri_narrow_from_f32(TSR_F8E4M3, x) | tsri_int8_from_f32(x) << 8 |
           tsri_e2m1_from_f32(x) << 16;
}

/* Every bf16 that a block with this scale may hold, down to subnormal scales, and both zeros. */
static void gives_the_same_codes_at_every_magnitude(void **state)
{
    (void)state;
    for (uint32_t bits = 1; bits < 253U << 23; bits += bits < 1U << 23 ? bits / 2 + 1 : 20000003) {
        const float scale = tsri_f32_from_bits(bits);
        const float boost = tsri_division_boost(scale);
        for (uint32_t code = 0; code < 1U << 16; code++) {
            const float x = tsri_f32_from_bits(code << 16);
            if (!(fabsf(x / scale) <= 1024))
                continue;
            const float fast =
                tsri_corrected_quotient(x * boost, scale * boost, 1 / (scale * boost));
            if (all_codes(fast) != all_codes(x / scale))
                fail_msg("%a / %a", (double)x, (double)scale);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc > 1 && strtol(argv[1], NULL, 10) > 0)
        step = (uint32_t)strtol(argv[1], NULL, 10);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equals_the_true_quotient_near_every_tie),
        cmocka_unit_test(gives_the_same_codes_at_every_magnitude),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
