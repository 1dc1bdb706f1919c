/* Quantises small blocks, dequantises and rescales, with a warp for each strip. A thread takes the
 * same columns of each row, and starts all its loads before it uses one. */
#ifndef TSRI_KERNELS_CUDA_STRIPS_CUH
#define TSRI_KERNELS_CUDA_STRIPS_CUH

#include "kernels/cuda/units.cuh"

namespace tsri
{

constexpr int strip_rows = TSRI_CUDA_STRIP_ROWS;

/* One thread's share of a strip. It has no rows if it lies beyond the box. */
struct StripShare {
    int64_t row;
    int64_t column;
    int rows;
    int columns;

    TSRI_DEVICE StripShare(const Record &record, int64_t thread, int width)
    {
        const int64_t *extent = record.task.extent;
        const int64_t across = record.strips_across * TSRI_CUDA_WARP;
        const int64_t down = thread / across;
        row = down * strip_rows;
        column = (thread - down * across) * width;
        rows = column < extent[1] ? static_cast<int>(min(extent[0] - row, int64_t{strip_rows})) : 0;
        columns = static_cast<int>(min(extent[1] - column, int64_t{width}));
    }
};

/* Quantises a thread's two units of a row. The whole warp must call it. */
template <tsri_code Code, int Size>
TSRI_DEVICE void quantize_pair(const tsri_block_task &task, tsri_formula formula, uint32_t lanes,
                               const WideUnit<Size> (&pair)[2], char *values, char *stored)
{
    const uint32_t key = greatest_in_warp(max(pair[0].key(), pair[1].key()), lanes);
    if (!values)
        return;
    const tsri_scale scale = tsri_block_scale(formula, maximum_of_key(task.wide_dtype, key));
    if (stored)
        tsri_bits_store(formula.scale_dtype, stored, scale.stored);
    const Quantizer quantizer(formula, scale);
    const uint64_t low = quantizer.codes<Code>(task.wide_dtype, pair[0]);
    const uint64_t high = quantizer.codes<Code>(task.wide_dtype, pair[1]);
    if (Code == TSRI_CODE_E2M1)
        *global<uint64_t>(values) = low | high << 32;
    else
        *global<ulonglong2>(values) = {low, high};
}

/* `Kind` is a constant so that each block's formula has few branches. */
template <int Size, tsr_scheme_kind Kind>
TSRI_DEVICE void quantize_strip_as(const tsri_block_task &task, const StripShare &share)
{
    constexpr int held = TSRI_CUDA_HELD_BYTES / TSRI_CUDA_PAIR / Size;
    constexpr tsri_code code =
        Kind == TSR_SCHEME_MXFP4 || Kind == TSR_SCHEME_NVFP4 ? TSRI_CODE_E2M1 : TSRI_CODE_E4M3;
    tsri_formula formula = tsri_formula_of(&task);
    formula.kind = Kind;
    if (Kind != TSR_SCHEME_FP8_BLOCK)
        formula.scale_dtype = Kind == TSR_SCHEME_NVFP4 ? TSR_F8E4M3 : TSR_F8E8M0;
    const int width = static_cast<int>(task.block[1]);
    const char *wide = tsri_matrix_at(&task.wide, share.row, share.column);
    char *values =
        tsri_matrix_at(&task.values, share.row, share.column >> tsri_entry_shift(Kind, 1));
    char *stored = tsri_matrix_at(&task.scales, share.row, share.column >> (__ffs(width) - 1));
    const bool stores = stored && (share.column & (width - 1)) == 0;
    TSRI_NO_UNROLL
    for (int first = 0; first < strip_rows; first += held) {
        WideUnit<Size> pairs[held][2];
        TSRI_UNROLL
        for (int k = 0; k < held; k++, wide += task.wide.stride[0]) {
            if (first + k < share.rows) {
                pairs[k][0].load(wide);
                pairs[k][1].load(wide + TSRI_CUDA_UNIT * Size);
            }
        }
        TSRI_UNROLL
        for (int k = 0; k < held; k++, values += task.values.stride[0])
            quantize_pair<code>(task, formula, width / TSRI_CUDA_PAIR, pairs[k],
                                first + k < share.rows ? values : nullptr,
                                stores ? stored + (first + k) * task.scales.stride[0] : nullptr);
    }
}

template <int Size>
TSRI_DEVICE void quantize_strip(const tsri_block_task &task, const StripShare &share)
{
    if (task.scheme.kind == TSR_SCHEME_MXFP8)
        quantize_strip_as<Size, TSR_SCHEME_MXFP8>(task, share);
    else if (task.scheme.kind == TSR_SCHEME_MXFP4)
        quantize_strip_as<Size, TSR_SCHEME_MXFP4>(task, share);
    else if (task.scheme.kind == TSR_SCHEME_NVFP4)
        quantize_strip_as<Size, TSR_SCHEME_NVFP4>(task, share);
    else
        quantize_strip_as<Size, TSR_SCHEME_FP8_BLOCK>(task, share);
}

TSRI_DEVICE void dequantize_elements(const Record &record, const StripShare &share)
{
    const tsri_block_task &task = record.task;
    const tsri_formula formula = tsri_formula_of(&task);
    TSRI_NO_UNROLL
    for (int64_t row = share.row; row < share.row + share.rows; row++) {
        const int64_t i = (record.lead[0] + row) / task.block[0];
        TSRI_NO_UNROLL
        for (int64_t column = share.column; column < share.column + share.columns; column++) {
            const int64_t j = (record.lead[1] + column) / task.block[1];
            const uint32_t stored =
                tsri_bits_load(task.scale_dtype, tsri_matrix_at(&task.scales, i, j));
            tsri_dequantize_element(&task, row, column, j, tsri_multiplier(formula, stored));
        }
    }
}

TSRI_DEVICE void dequantize_vectors(const Record &record, const StripShare &share)
{
    const tsri_block_task &task = record.task;
    const tsri_code code = tsri_code_of(task.scheme.kind);
    char *values = tsri_values_at(&task, share.row, share.column);
    const int64_t i = (record.lead[0] + share.row) / task.block[0];
    int64_t row_in_block = record.lead[0] + share.row - i * task.block[0];
    const char *scale =
        tsri_matrix_at(&task.scales, i, (record.lead[1] + share.column) / task.block[1]);
    uint64_t codes[strip_rows] = {};
    uint32_t stored[strip_rows] = {};
    TSRI_UNROLL
    for (int k = 0; k < strip_rows; k++, values += task.values.stride[0]) {
        if (k >= share.rows)
            continue;
        codes[k] = code == TSRI_CODE_E2M1 ? *global<uint32_t>(values) : *global<uint64_t>(values);
        stored[k] = tsri_bits_load(task.scale_dtype, scale);
        if (++row_in_block == task.block[0])
            row_in_block = 0, scale += task.scales.stride[0];
    }

    const tsri_formula formula = tsri_formula_of(&task);
    char *wide = tsri_matrix_at(&task.wide, share.row, share.column);
    TSRI_UNROLL
    for (int k = 0; k < strip_rows; k++) {
        if (k >= share.rows)
            continue;
        const float multiplier = tsri_multiplier(formula, stored[k]);
        Floats x;
        decode(code, codes[k], x);
        multiply(x, multiplier);
        store_floats(wide + k * task.wide.stride[0], task.wide_dtype, x);
    }
}

TSRI_DEVICE void rescale_strip(const Record &record, const StripShare &share, float ratio)
{
    const tsri_matrix &values = record.task.values;
    TSRI_NO_UNROLL
    for (int k = 0; k < share.rows && ratio != 1; k++) {
        char *address = tsri_matrix_at(&values, share.row + k, share.column);
        if (record.vectors && share.columns == TSRI_CUDA_UNIT) {
            Floats x;
            decode(TSRI_CODE_E4M3, *global<uint64_t>(address), x);
            multiply(x, ratio);
            *global<uint64_t>(address) = encode<TSRI_CODE_E4M3>(x);
            continue;
        }
        TSRI_NO_UNROLL
        for (int i = 0; i < share.columns; i++, address += values.stride[1])
            tsri_bits_store(TSR_U8, address, tsri_rescale(tsri_bits_load(TSR_U8, address), ratio));
    }
}

TSRI_DEVICE void run_strip(const Record &record, int64_t thread)
{
    const tsri_block_task &task = record.task;
    const StripShare share(record, thread,
                           task.op == TSRI_QUANTIZE ? TSRI_CUDA_PAIR : TSRI_CUDA_UNIT);
    if (task.op == TSRI_RESCALE)
        rescale_strip(record, share, tsri_rescale_ratio(&task));
    else if (task.op == TSRI_QUANTIZE && task.wide_dtype == TSR_F32)
        quantize_strip<4>(task, share);
    else if (task.op == TSRI_QUANTIZE)
        quantize_strip<2>(task, share);
    else if (record.vectors && share.columns == TSRI_CUDA_UNIT)
        dequantize_vectors(record, share);
    else
        dequantize_elements(record, share);
}

} // namespace tsri

#endif
