/* Results worked out by hand, which pin down the kernels and the oracle alike. */
#include "base/integer.h"
#include "kernels/oracle.h"
#include "support/test.h"

enum {
    COPIES = 203, /* Enough for whole groups of vectors and a ragged end. */
    MOST_TERMS = 4
};

#define CAST(from, to) from, to, 1, false, TSR_SUM
#define FOLD(op, count, dtype) dtype, dtype, count, true, op
#define FILL(op, dtype) dtype, dtype, 0, false, op

static struct value_case {
    const char *name;
    tsr_dtype from;
    tsr_dtype to;
    int count;
    bool reduces;
    tsr_op op;
    uint64_t terms[MOST_TERMS];
    uint64_t want;
} cases[] = {
    {"a copy keeps a signalling NaN", CAST(TSR_F32, TSR_F32), {0xff800001}, 0xff800001},
    {"a cast makes NaN canonical", CAST(TSR_BF16, TSR_F32), {0xff81}, 0x7fc00000},
    {"a low NaN bit survives narrowing", CAST(TSR_F32, TSR_BF16), {0x7f800001}, 0x7fc0},
    {"a tie rounds down to even", CAST(TSR_F32, TSR_BF16), {0x3f808000}, 0x3f80},
    {"a tie rounds up to even", CAST(TSR_F32, TSR_BF16), {0x3f818000}, 0x3f82},
    {"f64 to bf16 rounds once", CAST(TSR_F64, TSR_BF16), {0x3ff0100000000001}, 0x3f81},
    {"u64 to bf16 rounds once", CAST(TSR_U64, TSR_BF16), {0x8080000000000001}, 0x5f01},
    {"i64 to f32 rounds once", CAST(TSR_I64, TSR_F32), {0x4000004000000001}, 0x5e800001},
    {"65520 overflows f16", CAST(TSR_F32, TSR_F16), {0x477ff000}, 0x7c00},
    {"just less does not", CAST(TSR_F32, TSR_F16), {0x477fefff}, 0x7bff},
    {"half the least f16 is zero", CAST(TSR_F32, TSR_F16), {0xb3000000}, 0x8000},
    {"just more is not", CAST(TSR_F32, TSR_F16), {0x33000001}, 0x0001},
    {"1000 saturates f8e4m3", CAST(TSR_F32, TSR_F8E4M3), {0x447a0000}, 0x7e},
    {"so does infinity", CAST(TSR_F16, TSR_F8E4M3), {0xfc00}, 0xfe},
    {"61440 overflows f8e5m2", CAST(TSR_F32, TSR_F8E5M2), {0x47700000}, 0x7c},
    {"the least f8e4m3 is 2^-9", CAST(TSR_F8E4M3, TSR_F32), {0x01}, 0x3b000000},
    {"f8e4m3 has one NaN of each sign", CAST(TSR_F8E4M3, TSR_F16), {0xff}, 0x7e00},
    {"-2.75 truncates", CAST(TSR_F32, TSR_I8), {0xc0300000}, 0xfe},
    {"a negative saturates unsigned", CAST(TSR_F32, TSR_U16), {0xc0300000}, 0},
    {"2^63 saturates i64", CAST(TSR_F32, TSR_I64), {0x5f000000}, INT64_MAX},
    {"2^63 fits u64", CAST(TSR_F32, TSR_U64), {0x5f000000}, 0x8000000000000000},
    {"NaN gives the integer 0", CAST(TSR_F32, TSR_I32), {0x7fc00000}, 0},
    {"integers wrap", CAST(TSR_I32, TSR_U8), {0x1ff}, 0xff},
    {"integers extend their sign", CAST(TSR_I8, TSR_U32), {0x80}, 0xffffff80},
    {"256 is true", CAST(TSR_I32, TSR_BOOL), {0x100}, 1},
    {"-0 is false", CAST(TSR_F16, TSR_BOOL), {0x8000}, 0},
    {"a real has imaginary part +0", CAST(TSR_I8, TSR_C64), {0xff}, 0xbf800000},

    {"bf16 adds in f32", FOLD(TSR_SUM, 3, TSR_BF16), {0x4380, 0x3f80, 0x3f80}, 0x4381},
    {"terms add in order", FOLD(TSR_SUM, 3, TSR_F32), {0x4b800000, 0x3f800000, 0xcb800000}, 0},
    {"fp8 overflows only at the end", FOLD(TSR_SUM, 3, TSR_F8E4M3), {0x7e, 0x7e, 0xfe}, 0x7e},
    {"infinities cancel to NaN", FOLD(TSR_SUM, 2, TSR_F32), {0x7f800000, 0xff800000}, 0x7fc00000},
    {"an average divides", FOLD(TSR_AVG, 3, TSR_F32), {0x40a00000, 0, 0}, 0x3fd55555},
    {"an average adds in f64",
     FOLD(TSR_AVG, 4, TSR_F32),
     {0x4b800000, 0x3f800000, 0xcb800000, 0},
     0x3e800000},
    {"two f32 average without overflow",
     FOLD(TSR_AVG, 2, TSR_F32),
     {0x7f000000, 0x7f400000},
     0x7f200000},
    {"so do two bf16", FOLD(TSR_AVG, 2, TSR_BF16), {0xff00, 0xff40}, 0xff20},
    {"and three", FOLD(TSR_AVG, 3, TSR_BF16), {0x7f40, 0x7f40, 0xff40}, 0x7e80},
    {"halving loses no subnormal", FOLD(TSR_AVG, 2, TSR_F32), {1, 1}, 1},
    {"an infinite term stays", FOLD(TSR_AVG, 2, TSR_F32), {0xff800000, 0x7f7fffff}, 0xff800000},
    {"an average of f64 overflows with its sum",
     FOLD(TSR_AVG, 2, TSR_F64),
     {0x7fe0000000000000, 0x7fe0000000000000},
     0x7ff0000000000000},
    {"NaN wins max", FOLD(TSR_MAX, 3, TSR_F16), {0x3c00, 0xfe01, 0x7c00}, 0x7e00},
    {"NaN wins min", FOLD(TSR_MIN, 2, TSR_F32), {0x7f800001, 0xff800000}, 0x7fc00000},
    {"max prefers +0", FOLD(TSR_MAX, 3, TSR_BF16), {0x8000, 0, 0x8000}, 0},
    {"min prefers -0", FOLD(TSR_MIN, 3, TSR_BF16), {0, 0x8000, 0}, 0x8000},
    {"signed max", FOLD(TSR_MAX, 2, TSR_I64), {UINT64_MAX, 1}, 1},
    {"unsigned max", FOLD(TSR_MAX, 2, TSR_U64), {UINT64_MAX, 1}, UINT64_MAX},
    {"a sum wraps", FOLD(TSR_SUM, 2, TSR_I8), {0x7f, 2}, 0x81},
    {"a product wraps", FOLD(TSR_PROD, 2, TSR_U16), {0xffff, 0xffff}, 1},
    {"a bool sum is OR", FOLD(TSR_SUM, 2, TSR_BOOL), {1, 1}, 1},
    {"any of one term is 1", FOLD(TSR_ANY, 1, TSR_F16), {0xc500}, 0x3c00},
    {"all counts -0 as false", FOLD(TSR_ALL, 2, TSR_F32), {0x7fc00000, 0x80000000}, 0},
    {"i times i", FOLD(TSR_PROD, 2, TSR_C64), {0x3f80000000000000, 0x3f80000000000000}, 0xbf800000},
    {"one keeps a complex infinity",
     FOLD(TSR_PROD, 2, TSR_C64),
     {0x7f800000, 0x3f800000},
     0x7f800000},

    {"a float sum starts from -0", FILL(TSR_SUM, TSR_F16), {0}, 0x8000},
    {"in both parts", FILL(TSR_SUM, TSR_C64), {0}, 0x8000000080000000},
    {"f8e4m3 max starts from -448", FILL(TSR_MAX, TSR_F8E4M3), {0}, 0xfe},
    {"f8e5m2 min starts from infinity", FILL(TSR_MIN, TSR_F8E5M2), {0}, 0x7c},
    {"i16 max starts from the least", FILL(TSR_MAX, TSR_I16), {0}, 0x8000},
    {"u32 min starts from the greatest", FILL(TSR_MIN, TSR_U32), {0}, 0xffffffff},
    {"bool min starts from true", FILL(TSR_MIN, TSR_BOOL), {0}, 1},
    {"all starts from 1", FILL(TSR_ALL, TSR_BF16), {0}, 0x3f80},
};

/* `kernels` is NULL for the oracle. */
static void check_with(const struct value_case *c, const tsri_host_kernels *kernels)
{
    const size_t in_size = tsr_dtype_size(c->from);
    const size_t out_size = tsr_dtype_size(c->to);
    char terms[MOST_TERMS][COPIES * sizeof(uint64_t)];
    char out[COPIES * sizeof(uint64_t)];
    memset(out, 0x5a, sizeof out);
    tsri_view inputs[MOST_TERMS];
    for (int i = 0; i < c->count; i++) {
        inputs[i] = (tsri_view){terms[i], {(int64_t)in_size}};
        for (size_t k = 0; k < COPIES; k++)
            memcpy(terms[i] + k * in_size, &c->terms[i], in_size);
    }
    const tsri_reduction reduction = {1, {{c->op, c->count}}};
    const tsri_task task = {
        .ndim = 1,
        .input_count = c->count,
        .extent = {COPIES},
        .out = {out, {(int64_t)out_size}},
        .inputs = inputs,
        .reduction = c->reduces ? &reduction : NULL,
        .fill = c->op,
        .in_dtype = c->from,
        .result_dtype = c->from,
        .out_dtype = c->to,
    };
    if (kernels)
        tsri_host_run(kernels, &task);
    else
        oracle_run(&task);
    for (size_t k = 0; k < COPIES; k++) {
        uint64_t got = 0;
        memcpy(&got, out + k * out_size, out_size);
        if (got != c->want)
            fail_msg("%s gives %#llx", kernels ? tsri_host_kernels_name(kernels) : "the oracle",
                     (unsigned long long)got);
    }
}

static void check_value(void **state)
{
    check_with(*state, NULL);
    for (int i = 0; tsri_host_kernels_at(i); i++)
        check_with(*state, tsri_host_kernels_at(i));
}

static void the_best_kernels_are_listed_last(void **state)
{
    (void)state;
    int count = 0;
    for (; tsri_host_kernels_at(count); count++)
        print_message("this CPU runs %s\n", tsri_host_kernels_name(tsri_host_kernels_at(count)));
    assert_string_equal(tsri_host_kernels_name(tsri_host_kernels_at(0)), "reference");
    assert_ptr_equal(tsri_host_kernels_best(), tsri_host_kernels_at(count - 1));
}

int main(void)
{
    struct CMUnitTest tests[TSRI_COUNT(cases) + 1] = {
        cmocka_unit_test(the_best_kernels_are_listed_last)};
    for (size_t i = 0; i < TSRI_COUNT(cases); i++)
        tests[i + 1] = (struct CMUnitTest){
            .name = cases[i].name, .test_func = check_value, .initial_state = &cases[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
