/* Block tasks, one element at a time. The tuned kernels must give these bits. */
#include "kernels/blocks.h"
#include "kernels/host.h"

/* The part of one block that lies in the box. */
typedef struct block {
    int64_t index[2];
    int64_t begin[2];
    int64_t end[2];
} block;

static uint32_t find_maximum(const tsri_block_task *task, const block *b)
{
    uint32_t maximum = 0;
    for (int64_t row = b->begin[0]; row < b->end[0]; row++) {
        for (int64_t column = b->begin[1]; column < b->end[1]; column++) {
            const uint32_t own = tsri_maximum_of(tsri_element(task, row, column));
            maximum = own > maximum ? own : maximum;
        }
    }
    return maximum;
}

static void quantize(const tsri_block_task *task, tsri_formula formula, const block *b)
{
    const char *given = tsri_matrix_at(&task->maxima, b->index[0], b->index[1]);
    const tsri_scale scale =
        tsri_block_scale(formula, given ? tsri_bits_load(TSR_U32, given) : find_maximum(task, b));
    char *stored = tsri_scale_out(task, b->index[0], b->index[1]);
    if (stored)
        tsri_bits_store(task->scale_dtype, stored, scale.stored);

    const int per_byte = 1 << tsri_entry_shift(formula.kind, 1);
    for (int64_t row = b->begin[0]; row < b->end[0]; row++)
        for (int64_t column = b->begin[1]; column < b->end[1]; column += per_byte)
            tsri_quantize_entry(task, row, column, formula, scale.factor);
}

static void dequantize(const tsri_block_task *task, tsri_formula formula, const block *b)
{
    const char *stored = tsri_matrix_at(&task->scales, b->index[0], b->index[1]);
    const float multiplier = tsri_multiplier(formula, tsri_bits_load(task->scale_dtype, stored));
    for (int64_t row = b->begin[0]; row < b->end[0]; row++)
        for (int64_t column = b->begin[1]; column < b->end[1]; column++)
            tsri_dequantize_element(task, row, column, b->index[1], multiplier);
}

void tsri_reference_run_blocks(const tsri_block_task *task)
{
    const tsri_formula formula = tsri_formula_of(task);
    for (block b = {0}; b.begin[0] < task->extent[0]; b.begin[0] = b.end[0], b.index[0]++) {
        b.end[0] = tsri_block_end(task, 0, b.begin[0]);
        b.begin[1] = b.index[1] = 0;
        for (; b.begin[1] < task->extent[1]; b.begin[1] = b.end[1], b.index[1]++) {
            b.end[1] = tsri_block_end(task, 1, b.begin[1]);
            if (task->op == TSRI_QUANTIZE)
                quantize(task, formula, &b);
            else if (task->op == TSRI_DEQUANTIZE)
                dequantize(task, formula, &b);
            else
                tsri_raise_maximum(tsri_matrix_at(&task->maxima, b.index[0], b.index[1]),
                                   find_maximum(task, &b));
        }
    }
}
