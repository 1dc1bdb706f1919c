/* Every value of the small types, every rounding boundary of the narrow ones, every alignment. */
#include <math.h>

#include "base/dtype.h"
#include "base/integer.h"
#include "kernels/compare.h"
#include "kernels/oracle.h"
#include "support/test.h"

enum {
    CODES = 1 << 16
};

static void check_row(const char *label, tsri_task task, int64_t count)
{
    const size_t size = tsr_dtype_size(task.out_dtype);
    char *out = test_calloc((size_t)count, size);
    task.ndim = 1;
    task.extent[0] = count;
    task.out = (tsri_view){out, {(int64_t)size}};
    task.result_dtype = task.in_dtype;
    assert_matches_oracle(label, &task, out, (size_t)count * size);
    test_free(out);
}

static void check_cast(tsr_dtype to, tsr_dtype from, char *values, int64_t count)
{
    const tsri_view input = {values, {(int64_t)tsr_dtype_size(from)}};
    check_row("cast",
              (tsri_task){.input_count = 1, .inputs = &input, .in_dtype = from, .out_dtype = to},
              count);
}

static void every_8_and_16_bit_value_casts_to_every_type(void **state)
{
    (void)state;
    char *values = test_malloc(2 * CODES);
    for (tsr_dtype from = TSR_BOOL; (int)from < TSRI_ARITHMETIC_END; from++) {
        const size_t size = tsr_dtype_size(from);
        if (size > 2)
            continue;
        const uint32_t count = 1U << (8 * size);
        for (uint32_t code = 0; code < count; code++)
            memcpy(values + code * size, &code, size);
        for (tsr_dtype to = TSR_BOOL; (int)to < TSRI_ARITHMETIC_END; to++)
            check_cast(to, from, values, count);
    }
    test_free(values);
}

/* Writes the element of `dtype` nearest `value`, between those `distance` codes away. */
static char *write_with_neighbours(tsr_dtype dtype, char *next, long double value,
                                   uint64_t distance)
{
    uint64_t code = 0;
    oracle_write(dtype, (char *)&code, (number){value, 0});
    for (int step = -1; step <= 1; step++) {
        const uint64_t neighbour = code + (uint64_t)step * distance;
        memcpy(next, &neighbour, tsr_dtype_size(dtype));
        next += tsr_dtype_size(dtype);
    }
    return next;
}

static void wide_values_round_once_at_every_tie(void **state)
{
    (void)state;
    static const tsr_dtype sources[] = {TSR_F32, TSR_F64, TSR_I64};
    char *values = test_malloc(3 * sizeof(uint64_t) * CODES);
    for (tsr_dtype to = TSR_BOOL; (int)to < TSRI_ARITHMETIC_END; to++) {
        if (!tsri_dtype_is_narrow(to))
            continue;
        for (size_t i = 0; i < TSRI_COUNT(sources); i++) {
            char *next = values;
            long double gap = 0;
            for (uint32_t code = 0; code < 1U << (8 * tsr_dtype_size(to)); code++) {
                const uint32_t above = code + 1;
                const long double low = oracle_read(to, (const char *)&code).re;
                const long double high = oracle_read(to, (const char *)&above).re;
                if (!isfinite(low))
                    continue;
                gap = isfinite(high) ? high - low : gap;
                /* Any one bit must break a tie: fp8 tries them all, and the others take turns. */
                const uint32_t bits = sources[i] == TSR_F32 ? 20 : 49;
                for (uint32_t k = 0; k < (tsr_dtype_size(to) == 1 ? bits : 1); k++)
                    next = write_with_neighbours(sources[i], next, low + gap / 2,
                                                 UINT64_C(1) << (code + k) % bits);
            }
            check_cast(to, sources[i], values, (next - values) / (int)tsr_dtype_size(sources[i]));
        }
    }
    test_free(values);
}

static void wide_values_cast_around_every_power_of_two(void **state)
{
    (void)state;
    static const tsr_dtype sources[] = {TSR_I32, TSR_U32, TSR_I64, TSR_U64, TSR_F32, TSR_F64};
    char *values = test_malloc(sizeof(uint64_t) * CODES);
    for (size_t i = 0; i < TSRI_COUNT(sources); i++) {
        char *next = values;
        for (int power = -160; power <= 130; power++) {
            next = write_with_neighbours(sources[i], next, ldexpl(1, power), 1);
            next = write_with_neighbours(sources[i], next, ldexpl(-1, power), 1);
            next = write_with_neighbours(sources[i], next, ldexpl(1 + 0x1p-24L, power), 1);
            next = write_with_neighbours(sources[i], next, ldexpl(1 + 0x1p-53L, power), 1);
        }
        for (tsr_dtype to = TSR_BOOL; (int)to < TSRI_ARITHMETIC_END; to++)
            check_cast(to, sources[i], values, (next - values) / (int)tsr_dtype_size(sources[i]));
    }
    test_free(values);
}

/* Every reduction of the first `count` rows of `values`, in every type of `size` bytes. */
static void check_reductions(size_t size, char *values, int count)
{
    tsri_view inputs[3];
    for (int i = 0; i < count; i++)
        inputs[i] = (tsri_view){values + i * CODES * size, {(int64_t)size}};
    for (tsr_dtype dtype = TSR_BOOL; (int)dtype < TSRI_ARITHMETIC_END; dtype++) {
        for (tsr_op op = TSR_SUM; op <= TSR_ALL; op++) {
            if (tsr_dtype_size(dtype) != size || tsri_op_check(op, dtype) != TSR_OK)
                continue;
            const tsri_reduction reduction = {1, {{op, count}}};
            const tsri_task task = {.input_count = count,
                                    .inputs = inputs,
                                    .reduction = &reduction,
                                    .in_dtype = dtype,
                                    .out_dtype = dtype};
            check_row(tsr_op_name(op), task, CODES);
        }
    }
}

/* Alone, and with a third term, which takes another loop. The pairs are in order of their larger
 * magnitude, because a NaN or an infinity sends its neighbours down another path too. */
static void every_pair_of_8_bit_values_reduces(void **state)
{
    (void)state;
    char *values = test_malloc(3 * CODES);
    uint64_t random = 0;
    int count = 0;
    for (int magnitude = 0; magnitude < 128; magnitude++) {
        for (int pair = CODES - 1; pair >= 0; pair--) {
            if (TSRI_MAX(pair % 128, pair / 256 % 128) != magnitude)
                continue;
            values[count] = (char)(pair % 256);
            values[CODES + count] = (char)(pair / 256);
            values[2 * CODES + count++] = (char)next_random(&random);
        }
    }
    assert_int_equal(count, CODES);
    check_reductions(1, values, 2);
    check_reductions(1, values, 3);
    test_free(values);
}

/* The terms of an element are related, so that they cancel, tie, overflow or are all zeros. Masks
 * choose which bits they share. */
static void sums_of_many_fp8_terms_round_once(void **state)
{
    (void)state;
    enum {
        MOST_TERMS = 9,
        WIDTH = 16384 + 227
    };
    static const uint8_t masks[] = {0x80, 0x81, 0x87, 0x0f, 0x9f, 0xc3, 0xff};
    char *values = test_malloc(MOST_TERMS * WIDTH);
    tsri_view inputs[MOST_TERMS];
    uint64_t random = 0;
    for (int i = 0; i < MOST_TERMS; i++) {
        inputs[i] = (tsri_view){values + i * WIDTH, {1}};
        for (int x = 0; x < WIDTH; x++)
            inputs[i].data[x] = (char)(x ^ (next_random(&random) & masks[x % TSRI_COUNT(masks)]));
    }
    for (tsr_dtype dtype = TSR_F8E4M3; dtype <= TSR_F8E5M2; dtype++) {
        for (int count = 3; count <= MOST_TERMS; count++) {
            const tsri_reduction sum = {1, {{TSR_SUM, count}}};
            const tsri_task task = {.input_count = count,
                                    .inputs = inputs,
                                    .reduction = &sum,
                                    .in_dtype = dtype,
                                    .out_dtype = dtype};
            check_row("sum", task, WIDTH);
        }
    }
    test_free(values);
}

/* With a term of about its size and either sign, which makes for ties, and then with any third. */
static void every_16_bit_value_reduces(void **state)
{
    (void)state;
    uint16_t *values = test_malloc(3 * CODES * sizeof *values);
    uint64_t random = 0;
    for (int i = 0; i < CODES; i++) {
        const uint64_t noise = next_random(&random);
        values[i] = (uint16_t)i;
        values[CODES + i] = (uint16_t)(i ^ (noise & (noise >> 63 ? 0x87ff : 0x8000)));
        values[2 * CODES + i] = (uint16_t)(noise >> 16);
    }
    check_reductions(2, (char *)values, 2);
    check_reductions(2, (char *)values, 3);
    test_free(values);
}

static void any_bits_of_a_wide_type_cast_to_every_type(void **state)
{
    (void)state;
    enum {
        COUNT = 2503
    };
    uint64_t *values = test_malloc(2 * COUNT * sizeof *values);
    uint64_t random = 0;
    for (int i = 0; i < 2 * COUNT; i++) {
        /* Among them NaNs whose payload is in the last bits, and integers of every length. */
        const uint64_t noise = next_random(&random) >> (i % 3 == 0 ? i % 64 : 0);
        values[i] = i % 5 == 0 ? noise | 0x7ff0000000000000 : i % 5 == 1 ? -noise : noise;
    }
    for (tsr_dtype from = TSR_BOOL; (int)from < TSRI_ARITHMETIC_END; from++)
        for (tsr_dtype to = TSR_BOOL; (int)to < TSRI_ARITHMETIC_END; to++)
            if (tsr_dtype_size(from) > 2 &&
                (!tsri_dtype_is_complex(from) || tsri_dtype_is_complex(to)))
                check_cast(to, from, (char *)values, COUNT);
    test_free(values);
}

/* Streaming stores need whole, aligned cache lines, so the ends of a row take other paths. */
static void every_output_alignment_streams(void **state)
{
    (void)state;
    enum {
        ROWS = 2,
        WIDTH = 8203,
        ROW_BYTES = 33024,
        OUT_BYTES = ROWS * ROW_BYTES
    };
    static const struct {
        int inputs;
        tsr_dtype from;
        tsr_dtype to;
    } kinds[] = {{1, TSR_F32, TSR_F32},
                 {2, TSR_F32, TSR_F32},
                 {1, TSR_F32, TSR_BF16},
                 {1, TSR_F8E5M2, TSR_F32},
                 {3, TSR_F8E4M3, TSR_F8E4M3}};
    char *values = test_malloc(OUT_BYTES);
    char *out = test_calloc(1, OUT_BYTES);
    uint64_t random = 0;
    for (int i = 0; i < OUT_BYTES; i++)
        values[i] = (char)next_random(&random);
    for (size_t k = 0; k < TSRI_COUNT(kinds); k++) {
        const int64_t size = (int64_t)tsr_dtype_size(kinds[k].from);
        const tsri_view inputs[] = {{values, {ROW_BYTES, size}},
                                    {values + 4, {ROW_BYTES, size}},
                                    {values + 8, {ROW_BYTES, size}}};
        const tsri_reduction sum = {1, {{TSR_SUM, kinds[k].inputs}}};
        for (int offset = 0; offset < 64; offset++) {
            const tsri_task task = {
                .ndim = 2,
                .input_count = kinds[k].inputs,
                .extent = {ROWS, WIDTH},
                .out = {out + offset, {ROW_BYTES, (int64_t)tsr_dtype_size(kinds[k].to)}},
                .inputs = inputs,
                .reduction = kinds[k].inputs > 1 ? &sum : NULL,
                .in_dtype = kinds[k].from,
                .result_dtype = kinds[k].from,
                .out_dtype = kinds[k].to,
                .streaming = true,
            };
            assert_matches_oracle("streaming", &task, out, OUT_BYTES);
        }
    }
    test_free(values);
    test_free(out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_8_and_16_bit_value_casts_to_every_type),
        cmocka_unit_test(wide_values_round_once_at_every_tie),
        cmocka_unit_test(wide_values_cast_around_every_power_of_two),
        cmocka_unit_test(every_pair_of_8_bit_values_reduces),
        cmocka_unit_test(sums_of_many_fp8_terms_round_once),
        cmocka_unit_test(every_16_bit_value_reduces),
        cmocka_unit_test(any_bits_of_a_wide_type_cast_to_every_type),
        cmocka_unit_test(every_output_alignment_streams),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
