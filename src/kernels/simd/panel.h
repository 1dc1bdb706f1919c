/* Finds the maxima of a panel, quantises it or dequantises it. Defines vector_run_panel(). */
#ifndef TSRI_KERNELS_SIMD_PANEL_H
#define TSRI_KERNELS_SIMD_PANEL_H

#include "kernels/blocks.h"
#include "kernels/simd/maxima.h"
#include "kernels/simd/scales.h"

enum {
    MOST_FACTORS = TSRI_PANEL_BLOCKS + STEP / TSRI_PANEL_WIDTH /* A last step may run over. */
};

/* Whole steps of one row, at least one. */
typedef struct step_run {
    char *wide;
    char *values;
    int64_t first; /* The column in the panel. */
    int64_t count;
    int64_t ahead;
    int block_shift; /* Turns a column into an index of the next two. */
    const float *factors;
    const float *offsets; /* What to subtract from an integer from vec_decode(). */
    bool divides;
} step_run;

TSRI_INLINE int packing_shift(tsri_code code)
{
    return code == TSRI_CODE_E2M1 || code == TSRI_CODE_INT4;
}

/* The block of vector `k` of the step at `column`. */
TSRI_INLINE int64_t block_of(const step_run *r, int64_t column, int k)
{
    return (r->first + column + k * FLOATS / TSRI_PANEL_WIDTH * TSRI_PANEL_WIDTH) >> r->block_shift;
}

TSRI_INLINE void load_scaled(tsr_dtype dtype, tsri_code code, const step_run *r, int64_t column,
                             vec x[4])
{
    const int size = tsri_dtype_size(dtype);
    const char *in = r->wide + column * size;
    UNROLLED
    for (int at = 0; at < STEP * size; at += TSRI_CACHE_LINE)
        prefetch_to_second_level(in + r->ahead + at);
    vec_widen(dtype, (value_hints){0}, in, 4, x);
    UNROLLED
    for (int k = 0; k < 4; k++) {
        const float factor = r->factors[block_of(r, column, k)];
        x[k] = (vec)(r->divides ? (vec_f32)x[k] / factor : (vec_f32)x[k] * factor);
        if (r->divides && code == TSRI_CODE_E2M1) /* That formula drops -0. */
            x[k] = (vec)((vec_f32)x[k] + 0.0F);
    }
}

/* Starts each step's divisions before it encodes the last step, so that they have time to finish.
 */
TSRI_INLINE void encode_run(tsr_dtype dtype, tsri_code code, step_run r)
{
    vec x[4];
    load_scaled(dtype, code, &r, 0, x);
    for (int64_t column = STEP; column < r.count; column += STEP) {
        vec next[4];
        load_scaled(dtype, code, &r, column, next);
        vec_encode(code, x, r.values + ((column - STEP) >> packing_shift(code)));
        UNROLLED
        for (int k = 0; k < 4; k++)
            x[k] = next[k];
    }
    vec_encode(code, x, r.values + ((r.count - STEP) >> packing_shift(code)));
}

TSRI_INLINE void decode_run(tsr_dtype dtype, tsri_code code, step_run r)
{
    const int size = tsri_dtype_size(dtype);
    for (int64_t column = 0; column < r.count; column += STEP) {
        vec x[4];
        vec_decode(code, r.values + (column >> packing_shift(code)), x);
        UNROLLED
        for (int k = 0; k < 4; k++) {
            const int64_t j = block_of(&r, column, k);
            if (code == TSRI_CODE_INT8 || code == TSRI_CODE_INT4)
                x[k] =
                    (vec)((vec_f32)x[k] - (code == TSRI_CODE_INT8 ? INTEGER_OFFSET : r.offsets[j]));
            x[k] = vec_scale(x[k], r.factors[j]);
        }
        vec_round(dtype, (value_hints){0}, 4, x);
        vec_put(r.wide + column * size, x, size, false);
    }
}

TSRI_INLINE void convert_run_of(tsr_dtype dtype, tsri_block_op op, tsri_code code,
                                const step_run *r)
{
    if (op == TSRI_DEQUANTIZE && code == TSRI_CODE_E4M3)
        decode_run(dtype, TSRI_CODE_E4M3, *r);
    else if (op == TSRI_DEQUANTIZE && code == TSRI_CODE_INT8)
        decode_run(dtype, TSRI_CODE_INT8, *r);
    else if (op == TSRI_DEQUANTIZE && code == TSRI_CODE_E2M1)
        decode_run(dtype, TSRI_CODE_E2M1, *r);
    else if (op == TSRI_DEQUANTIZE)
        decode_run(dtype, TSRI_CODE_INT4, *r);
    else if (code == TSRI_CODE_INT8)
        encode_run(dtype, TSRI_CODE_INT8, *r);
    else if (code == TSRI_CODE_E4M3)
        encode_run(dtype, TSRI_CODE_E4M3, *r);
    else
        encode_run(dtype, TSRI_CODE_E2M1, *r);
}

static __attribute__((noinline)) void convert_run(const tsri_panel *panel, tsri_code code,
                                                  const step_run *r)
{
    if (panel->wide_dtype == TSR_BF16)
        convert_run_of(TSR_BF16, panel->op, code, r);
    else if (panel->wide_dtype == TSR_F16)
        convert_run_of(TSR_F16, panel->op, code, r);
    else
        convert_run_of(TSR_F32, panel->op, code, r);
}

/* Takes the `count` columns after a run, less than a step, through buffers. */
static void convert_rest(const tsri_panel *panel, tsri_code code, step_run r, int64_t count)
{
    const int size = tsri_dtype_size(panel->wide_dtype);
    const int shift = packing_shift(code);
    const size_t value_bytes = (size_t)(count + shift) >> shift;
    char *wide = r.wide + r.count * size;
    char *values = r.values + (r.count >> shift);
    vec buffer[5] = {0};
    r.wide = (char *)&buffer[1];
    r.values = (char *)&buffer[0];
    r.first = r.count;
    r.count = STEP;
    r.ahead = 0;
    if (panel->op == TSRI_QUANTIZE)
        memcpy(r.wide, wide, (size_t)(count * size));
    else
        memcpy(r.values, values, value_bytes);
    convert_run(panel, code, &r);
    if (panel->op == TSRI_QUANTIZE)
        memcpy(values, r.values, value_bytes);
    else
        memcpy(wide, r.wide, (size_t)(count * size));
}

static void convert_rows(const tsri_panel *panel, float *factors, float *offsets)
{
    const tsri_code code = tsri_code_of(panel->formula.kind);
    const int64_t columns = panel->blocks * panel->width;
    for (int k = 0; k < MOST_FACTORS - TSRI_PANEL_BLOCKS; k++)
        factors[panel->blocks + k] = offsets[panel->blocks + k] = 1;
    step_run r = {.count = columns - columns % STEP,
                  .ahead = panel->ahead,
                  .block_shift = panel->blocks > 1 ? __builtin_ctzll((uint64_t)panel->width) : 63,
                  .factors = factors,
                  .offsets = offsets,
                  .divides = tsri_formula_divides(panel->formula)};
    for (int64_t row = 0; row < panel->rows; row++) {
        r.wide = panel->wide.data + row * panel->wide.stride[0];
        r.values = panel->values.data + row * panel->values.stride[0];
        if (r.count > 0)
            convert_run(panel, code, &r);
        if (r.count < columns)
            convert_rest(panel, code, r, columns - r.count);
    }
}

/* Lets the factors take on the 2^-8 that vec_encode() wants. None overflows or loses a bit. */
static void bias_for_e4m3(const tsri_panel *panel, float *factors)
{
    const float bias = tsri_formula_divides(panel->formula) ? 0x1p8F : 0x1p-8F;
    for (int64_t j = 0; j < panel->blocks; j++)
        factors[j] *= bias;
}

static void clear_nan_blocks(const tsri_panel *panel, const float *factors)
{
    uint32_t greatest = 0;
    for (int64_t j = 0; j < panel->blocks; j++)
        greatest = TSRI_MAX(greatest, tsri_f32_bits(factors[j]));
    if (greatest <= TSRI_F32_INFINITY)
        return;
    const int64_t bytes = panel->width >> tsri_entry_shift(panel->formula.kind, 1);
    for (int64_t j = 0; j < panel->blocks; j++)
        for (int64_t row = 0; row < panel->rows && tsri_f32_is_nan(factors[j]); row++)
            memset(tsri_matrix_at(&panel->values, row, j * bytes), 0, (size_t)bytes);
}

static void vector_run_panel(const tsri_panel *panel)
{
    uint32_t maxima[TSRI_PANEL_BLOCKS];
    float factors[MOST_FACTORS];
    float offsets[MOST_FACTORS];
    if (panel->op == TSRI_FIND_MAXIMA) {
        find_maxima(panel, maxima);
        for (int64_t j = 0; j < panel->blocks; j++)
            tsri_raise_maximum(tsri_matrix_at(&panel->maxima, 0, j), maxima[j]);
    } else if (panel->op == TSRI_QUANTIZE) {
        if (!panel->maxima.data)
            find_maxima(panel, maxima);
        for (int64_t j = 0; j < panel->blocks && panel->maxima.data; j++)
            maxima[j] = tsri_bits_load(TSR_U32, tsri_matrix_at(&panel->maxima, 0, j));
        make_scales(panel, maxima, factors);
        if (panel->scales.data)
            store_scales(panel, maxima);
        if (tsri_code_of(panel->formula.kind) == TSRI_CODE_E4M3)
            bias_for_e4m3(panel, factors);
        convert_rows(panel, factors, offsets);
        clear_nan_blocks(panel, factors);
    } else {
        load_multipliers(panel, factors);
        for (int64_t j = 0; j < panel->blocks && panel->formula.kind == TSR_SCHEME_INT4; j++)
            offsets[j] =
                INTEGER_OFFSET + (float)tsri_zero_point(TSR_SCHEME_INT4,
                                                        tsri_matrix_at(&panel->zero_points, 0, j),
                                                        panel->row);
        convert_rows(panel, factors, offsets);
    }
}

#endif
