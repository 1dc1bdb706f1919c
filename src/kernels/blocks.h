/* Where a block task's elements lie in its blocks and matrices. Compiles as C11, C++ and CUDA
 * device code. Rows and columns count from the corner of the box. */
#ifndef TSRI_KERNELS_BLOCKS_H
#define TSRI_KERNELS_BLOCKS_H

#include "kernels/block_task.h"
#include "kernels/schemes.h"

/* NULL if the matrix is absent. */
TSRI_INLINE char *tsri_matrix_at(const tsri_matrix *matrix, int64_t row, int64_t column)
{
    return matrix->data ? matrix->data + row * matrix->stride[0] + column * matrix->stride[1]
                        : NULL;
}

/* Reads the task's global maximum or global scale, so it runs where those are. */
TSRI_INLINE tsri_formula tsri_formula_of(const tsri_block_task *task)
{
    tsri_formula formula = {task->scheme.kind, task->scheme.rule, task->scale_dtype,
                            task->scheme.reciprocal != 0, 1};
    if (task->op == TSRI_QUANTIZE && task->global_maximum)
        formula.global = tsri_global_scale(formula.reciprocal, *task->global_maximum);
    if (task->op == TSRI_DEQUANTIZE && task->global_scale)
        formula.global = tsri_float_load(TSR_F32, task->global_scale);
    return formula;
}

/* The block that holds a row or a column, counted from the first that the box meets. */
TSRI_INLINE int64_t tsri_block_index(const tsri_block_task *task, int dim, int64_t at)
{
    return (task->origin[dim] % task->block[dim] + at) / task->block[dim];
}

/* Where that block ends, or the box if that is sooner. */
TSRI_INLINE int64_t tsri_block_end(const tsri_block_task *task, int dim, int64_t at)
{
    const int64_t left = task->block[dim] - (task->origin[dim] + at) % task->block[dim];
    return left < task->extent[dim] - at ? at + left : task->extent[dim];
}

/* Likewise, the entry of a matrix that packs 2^shift rows or columns into each. */
TSRI_INLINE int64_t tsri_entry_index(const tsri_block_task *task, int dim, int shift, int64_t at)
{
    return ((task->origin[dim] + at) >> shift) - (task->origin[dim] >> shift);
}

TSRI_INLINE char *tsri_values_at(const tsri_block_task *task, int64_t row, int64_t column)
{
    const tsr_scheme_kind kind = task->scheme.kind;
    return tsri_matrix_at(&task->values, tsri_entry_index(task, 0, tsri_entry_shift(kind, 0), row),
                          tsri_entry_index(task, 1, tsri_entry_shift(kind, 1), column));
}

/* Where TSRI_QUANTIZE writes the scale of a block, given its indices; NULL if it does not. */
TSRI_INLINE char *tsri_scale_out(const tsri_block_task *task, int64_t i, int64_t j)
{
    i -= task->origin[0] % task->block[0] != 0;
    j -= task->origin[1] % task->block[1] != 0;
    return i < 0 || j < 0 ? NULL : tsri_matrix_at(&task->scales, i, j);
}

TSRI_INLINE float tsri_element(const tsri_block_task *task, int64_t row, int64_t column)
{
    return tsri_float_load(task->wide_dtype, tsri_matrix_at(&task->wide, row, column));
}

/* Writes the byte of values that begins at this column. */
TSRI_INLINE void tsri_quantize_entry(const tsri_block_task *task, int64_t row, int64_t column,
                                     tsri_formula formula, float factor)
{
    uint32_t byte = tsri_encode(formula, factor, tsri_element(task, row, column));
    if (tsri_code_of(formula.kind) == TSRI_CODE_E2M1)
        byte |= tsri_encode(formula, factor, tsri_element(task, row, column + 1)) << 4;
    tsri_bits_store(TSR_U8, tsri_values_at(task, row, column), byte);
}

/* `j` is the index of the element's block among the columns. */
TSRI_INLINE void tsri_dequantize_element(const tsri_block_task *task, int64_t row, int64_t column,
                                         int64_t j, float multiplier)
{
    const float value =
        tsri_decode(task->scheme.kind, tsri_values_at(task, row, column),
                    tsri_matrix_at(&task->zero_points, tsri_entry_index(task, 0, 3, row), j),
                    (uint32_t)(task->origin[0] + row), (uint32_t)(task->origin[1] + column));
    tsri_bits_store(task->wide_dtype, tsri_matrix_at(&task->wide, row, column),
                    tsri_float_round(task->wide_dtype, TSRI_F32_MUL(value, multiplier)));
}

/* The largest of a rescale's factors, or the least under `reciprocal`. A NaN wins. */
TSRI_INLINE float tsri_common_scale(const tsri_block_task *task)
{
    float common = tsri_float_load(TSR_F32, task->factors);
    for (int64_t i = 1; i < task->factor_count; i++)
        common = tsri_f32_combine(task->scheme.reciprocal ? TSR_MIN : TSR_MAX, common,
                                  tsri_float_load(TSR_F32, task->factors + i));
    return common;
}

TSRI_INLINE float tsri_rescale_ratio(const tsri_block_task *task)
{
    const float own = tsri_float_load(TSR_F32, task->global_scale);
    const float common = tsri_common_scale(task);
    if (own == common)
        return 1;
    return task->scheme.reciprocal ? common / own : own / common;
}

TSRI_INLINE void tsri_write_global_scale(const tsri_block_task *task)
{
    if (!task->global_out || (task->op != TSRI_QUANTIZE && task->op != TSRI_RESCALE))
        return;
    const float scale =
        task->op == TSRI_RESCALE ? tsri_common_scale(task) : tsri_formula_of(task).global;
    tsri_bits_store(TSR_F32, task->global_out, tsri_f32_canonical(scale));
}

TSRI_INLINE void tsri_raise_maximum(char *entry, uint32_t maximum)
{
    if (tsri_bits_load(TSR_U32, entry) < maximum)
        tsri_bits_store(TSR_U32, entry, maximum);
}

#endif
