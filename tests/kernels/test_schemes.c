/* The reference block kernels against known values. Those of the first table come from torchao 0.18
 * and compressed-tensors 0.21, and the others from the rules of docs/arithmetic.md. */
#include <math.h>

#include "base/integer.h"
#include "kernels/blocks.h"
#include "support/test.h"

enum {
    COLUMNS = 8
};

typedef struct result {
    uint32_t scale;
    uint64_t codes; /* The first is lowest. */
    float global;
    float back[COLUMNS];
} result;

/* One block, there and back. A `tensor_maximum` below zero means one level of scales. */
static result round_trip(tsr_scheme scheme, tsr_dtype scale_dtype, const float wide[COLUMNS],
                         float tensor_maximum)
{
    result r = {0};
    const uint32_t maximum = tsri_maximum_of(tensor_maximum);
    const bool two_levels = !(tensor_maximum < 0);
    tsri_block_task task = {.op = TSRI_QUANTIZE,
                            .scheme = scheme,
                            .extent = {1, COLUMNS},
                            .block = {1, 16},
                            .wide = {(char *)wide, {0, 4}},
                            .values = {(char *)&r.codes, {0, 1}},
                            .scales = {(char *)&r.scale, {0, 0}},
                            .wide_dtype = TSR_F32,
                            .scale_dtype = scale_dtype,
                            .global_maximum = two_levels ? &maximum : NULL,
                            .global_scale = two_levels ? &r.global : NULL,
                            .global_out = two_levels ? (char *)&r.global : NULL};
    tsri_host_run_blocks(tsri_host_kernels_at(0), &task);
    task.op = TSRI_DEQUANTIZE;
    task.wide.data = (char *)r.back;
    tsri_host_run_blocks(tsri_host_kernels_at(0), &task);
    return r;
}

#define assert_same_float(a, b) assert_int_equal(tsri_f32_bits(a), tsri_f32_bits(b))
#define SCHEME(name, ...)                                                                          \
    {                                                                                              \
        .kind = TSR_SCHEME_##name, __VA_ARGS__                                                     \
    }
#define POW2 .rule = TSR_SCALE_POW2
#define EVEN .rule = TSR_SCALE_EVEN

static void gives_the_bytes_of_the_libraries(void **state)
{
    (void)state;
    static const float wide[COLUMNS] = {3.9375F, -1, 0.3F, -0.0F, 0.02F, -0.0011F, 2.5F, -3.25F};
    static const struct {
        tsr_scheme scheme;
        tsr_dtype scale_dtype;
        uint32_t scale;
        uint64_t codes;
        float seventh; /* Dequantised. */
        float global;  /* If not 0, the tensor's maximum is 10. */
    } cases[] = {
        {SCHEME(FP8_CHANNEL, ), TSR_F32, 0x3c100000, 0xfc79a0418061ee7e, 0x1.44p1F, 0},
        {SCHEME(FP8_CHANNEL, ), TSR_BF16, 0x3c10, 0xfc79a0418061ee7e, 0x1.44p1F, 0},
        {SCHEME(FP8_CHANNEL, ), TSR_F16, 0x2080, 0xfc79a0418061ee7e, 0x1.44p1F, 0},
        {SCHEME(INT8_CHANNEL, ), TSR_F32, 0x3cfcfcfd, 0x97510001000ae07f, 0x1.40303p1F, 0},
        {SCHEME(INT8_CHANNEL, ), TSR_BF16, 0x3cfd, 0x97510001000ae07f, 0x1.4034p1F, 0},
        {SCHEME(INT8_CHANNEL, ), TSR_F16, 0x27e8, 0x97510001000ae07f, 0x1.4034p1F, 0},
        {SCHEME(FP8_BLOCK, POW2), TSR_F8E8M0, 0x79, 0xf572993a805ae878, 2.5F, 0},
        {SCHEME(MXFP8, ), TSR_F8E8M0, 0x78, 0xfd7aa1428062f07e, 2.5F, 0},
        {SCHEME(MXFP8, POW2), TSR_F8E8M0, 0x79, 0xf572993a805ae878, 2.5F, 0},
        {SCHEME(MXFP8, EVEN), TSR_F8E8M0, 0x79, 0xf572993a805ae878, 2.5F, 0},
        {SCHEME(MXFP4, ), TSR_F8E8M0, 0x7e, 0xf68081c7, 2, 0},
        {SCHEME(MXFP4, POW2), TSR_F8E8M0, 0x7f, 0xd48081a6, 2, 0},
        {SCHEME(MXFP4, EVEN), TSR_F8E8M0, 0x7f, 0xd48081a6, 2, 0},
        {SCHEME(NVFP4, ), TSR_F8E4M3, 0x32, 0xf68081b7, 2.5F, 0},
        {SCHEME(NVFP4, ), TSR_F8E4M3, 0x73, 0xe68081b7, 0x1.4f3cf4p1F, 0x1.e79e7ap-9F},
        {SCHEME(NVFP4, .reciprocal = 1), TSR_F8E4M3, 0x73, 0xe68001b7, 0x1.4f3cf2p1F,
         0x1.0ccccep8F},
    };
    for (size_t i = 0; i < TSRI_COUNT(cases); i++) {
        const result r =
            round_trip(cases[i].scheme, cases[i].scale_dtype, wide, cases[i].global > 0 ? 10 : -1);
        assert_int_equal(r.scale, cases[i].scale);
        assert_int_equal(r.codes, cases[i].codes);
        assert_same_float(r.back[6], cases[i].seventh);
        assert_same_float(r.global, cases[i].global);
    }
}

/* Each block has one element that may not be zero. In nvfp4 it is the whole tensor. */
static void takes_the_extremes_as_documented(void **state)
{
    (void)state;
    static const struct {
        tsr_scheme scheme;
        tsr_dtype scale_dtype;
        float value;
        uint32_t scale;
        float back;
    } cases[] = {
        {SCHEME(FP8_BLOCK, ), TSR_F32, 0, 0x34000000, 0},
        {SCHEME(FP8_BLOCK, ), TSR_F32, 0x1p-149F, 0x34000000, 0},
        {SCHEME(FP8_BLOCK, ), TSR_F32, 600 * 0x1p-149F, 1, 448 * 0x1p-149F},
        {SCHEME(FP8_BLOCK, ), TSR_BF16, 0, 0x3c00, 0},
        {SCHEME(FP8_BLOCK, ), TSR_F16, 0, 0x1400, 0},
        {SCHEME(FP8_BLOCK, ), TSR_F16, 1e9F, 0x7bff, 448 * 65504},
        {SCHEME(FP8_BLOCK, ), TSR_F32, -INFINITY, 0x7fc00000, NAN},
        {SCHEME(FP8_BLOCK, POW2), TSR_F32, 0, 105U << 23, 0},
        {SCHEME(FP8_BLOCK, POW2), TSR_F8E8M0, INFINITY, 255, NAN},
        {SCHEME(INT8_CHANNEL, ), TSR_F32, -127.5F, 0x3f800000, -128},
        {SCHEME(INT8_CHANNEL, ), TSR_BF16, -NAN, 0x7fc0, NAN},
        {SCHEME(MXFP8, ), TSR_F8E8M0, 0, 0, 0},
        {SCHEME(MXFP8, ), TSR_F8E8M0, 0x1p-120F, 0, 0x1p-121F},
        {SCHEME(MXFP8, ), TSR_F8E8M0, -INFINITY, 247, -INFINITY},
        {SCHEME(MXFP8, POW2), TSR_F8E8M0, 0x1.cp28F, 147, 0x1.cp28F},
        {SCHEME(MXFP8, POW2), TSR_F8E8M0, 0x1.c00002p28F, 148, 0x1.cp28F},
        {SCHEME(MXFP4, POW2), TSR_F8E8M0, 3.25F, 127, 3},
        {SCHEME(MXFP4, EVEN), TSR_F8E8M0, 3.25F, 126, 3},
        {SCHEME(MXFP4, POW2), TSR_F8E8M0, INFINITY, 254, INFINITY},
        {SCHEME(MXFP4, EVEN), TSR_F8E8M0, NAN, 255, NAN},
        {SCHEME(NVFP4, ), TSR_F8E4M3, 0, 0x08, 0},
        {SCHEME(NVFP4, ), TSR_F8E4M3, 1e-36F, 0x08, 0},
        {SCHEME(NVFP4, ), TSR_F8E4M3, INFINITY, 0x7f, NAN},
        {SCHEME(NVFP4, .reciprocal = 1), TSR_F8E4M3, 0, 0x20, 0},
        {SCHEME(NVFP4, .reciprocal = 1), TSR_F8E4M3, NAN, 0x7f, NAN},
    };
    for (size_t i = 0; i < TSRI_COUNT(cases); i++) {
        const float wide[COLUMNS] = {cases[i].value};
        const result r = round_trip(cases[i].scheme, cases[i].scale_dtype, wide,
                                    cases[i].scheme.kind == TSR_SCHEME_NVFP4 ? wide[0] : -1);
        assert_int_equal(r.scale, cases[i].scale);
        assert_same_float(r.back[0], cases[i].back);
        if (isnan(cases[i].back))
            assert_int_equal(r.codes, 0);
    }
}

/* One word of values and one of zero points, over 8 by 8 elements with a scale of 2. */
static void unpacks_each_int4_layout(void **state)
{
    (void)state;
    static const struct {
        tsr_scheme_kind kind;
        bool symmetric;
        int row, column, value;
    } cases[] = {
        {TSR_SCHEME_INT4, true, 0, 0, 8 - 8},   {TSR_SCHEME_INT4, true, 2, 5, 13 - 8},
        {TSR_SCHEME_INT4, false, 2, 5, 13 - 2}, {TSR_SCHEME_GPTQ, false, 2, 5, 13 - 3},
        {TSR_SCHEME_GPTQ, false, 7, 0, 8 - 16}, {TSR_SCHEME_AWQ, false, 1, 5, 12 - 0},
        {TSR_SCHEME_AWQ, false, 2, 5, 9 - 4},   {TSR_SCHEME_AWQ, false, 5, 0, 14 - 6},
    };
    uint32_t values = 0xfedcba98;
    uint32_t zero_points = 0xf6703241;
    float scale = 2;
    for (size_t i = 0; i < TSRI_COUNT(cases); i++) {
        float wide[8][8];
        const tsri_block_task task = {
            .op = TSRI_DEQUANTIZE,
            .scheme = {.kind = cases[i].kind},
            .extent = {8, 8},
            .block = {1, 8},
            .wide = {(char *)wide, {32, 4}},
            .values = {(char *)&values, {0, 0}},
            .scales = {(char *)&scale, {0, 0}},
            .zero_points = {cases[i].symmetric ? NULL : (char *)&zero_points, {0, 0}},
            .wide_dtype = TSR_F32,
            .scale_dtype = TSR_F32};
        tsri_host_run_blocks(tsri_host_kernels_at(0), &task);
        assert_same_float(wide[cases[i].row][cases[i].column], 2.0F * (float)cases[i].value);
    }
}

static void rescales_to_the_common_scale(void **state)
{
    (void)state;
    static const float factors[] = {2, 8, 1};
    static const struct {
        int32_t reciprocal;
        int own;
        uint32_t codes; /* From 448, -1, a negative NaN and 5 times the least number. */
        float common;
    } cases[] = {{0, 0, 0x017fa86e, 8}, {0, 1, 0x05ffb87e, 8}, {1, 0, 0x027fb076, 1}};
    for (size_t i = 0; i < TSRI_COUNT(cases); i++) {
        uint32_t codes = 0x05ffb87e;
        float common = 0;
        const tsri_block_task task = {.op = TSRI_RESCALE,
                                      .scheme = SCHEME(NVFP4, .reciprocal = cases[i].reciprocal),
                                      .extent = {2, 2},
                                      .values = {(char *)&codes, {2, 1}},
                                      .global_scale = &factors[cases[i].own],
                                      .global_out = (char *)&common,
                                      .factors = factors,
                                      .factor_count = TSRI_COUNT(factors)};
        tsri_host_run_blocks(tsri_host_kernels_at(0), &task);
        assert_int_equal(codes, cases[i].codes);
        assert_same_float(common, cases[i].common);
    }
}

/* A box of 1 by 5 at column 3, in blocks of 4: it ends one block and holds the next. */
static void writes_only_the_scales_of_blocks_that_begin_in_the_box(void **state)
{
    (void)state;
    float wide[5] = {-112, 1, -2, 896, 4};
    float maxima[2] = {224, 3};
    float scales[2] = {0, -1};
    uint8_t codes[5];
    tsri_block_task task = {.op = TSRI_FIND_MAXIMA,
                            .scheme = SCHEME(FP8_BLOCK, ),
                            .extent = {1, 5},
                            .origin = {7, 3},
                            .block = {1, 4},
                            .wide = {(char *)wide, {0, 4}},
                            .values = {(char *)codes, {0, 1}},
                            .scales = {(char *)scales, {0, 4}},
                            .maxima = {(char *)maxima, {0, 4}},
                            .wide_dtype = TSR_F32,
                            .scale_dtype = TSR_F32};
    tsri_host_run_blocks(tsri_host_kernels_at(0), &task);
    task.op = TSRI_QUANTIZE;
    tsri_host_run_blocks(tsri_host_kernels_at(0), &task);
    assert_memory_equal(maxima, ((float[]){224, 896}), sizeof maxima);
    assert_memory_equal(scales, ((float[]){2, -1}), sizeof scales);
    assert_memory_equal(codes, ((uint8_t[]){0xf6, 0x30, 0xb8, 0x7e, 0x40}), sizeof codes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gives_the_bytes_of_the_libraries),
        cmocka_unit_test(takes_the_extremes_as_documented),
        cmocka_unit_test(unpacks_each_int4_layout),
        cmocka_unit_test(rescales_to_the_common_scale),
        cmocka_unit_test(writes_only_the_scales_of_blocks_that_begin_in_the_box),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
