/* Runs block tasks on the host. */
#include "kernels/blocks.h"

#include "kernels/host.h"

/* Returns the common scale. */
static float rescale(const tsri_block_task *task, tsri_formula formula)
{
    const float common = tsri_common_scale(formula.reciprocal, task->factors, task->factor_count);
    const float ratio = tsri_rescale_ratio(formula, common);
    if (ratio == 1)
        return common;
    uint8_t table[256];
    for (uint32_t code = 0; code < sizeof table; code++)
        table[code] = (uint8_t)tsri_rescale(code, ratio);
    const tsri_matrix values = task->values;
    const int64_t columns = task->extent[1];
    for (int64_t row = 0; row < task->extent[0]; row++) {
        for (int64_t column = 0; column < columns; column++) {
            uint8_t *code =
                (uint8_t *)values.data + row * values.stride[0] + column * values.stride[1];
            *code = table[*code];
        }
    }
    return common;
}

void tsri_host_run_blocks(const tsri_host_kernels *kernels, const tsri_block_task *task)
{
    (void)kernels;
    const tsri_formula formula = tsri_formula_of(task);
    float global = formula.global;
    if (task->op == TSRI_RESCALE)
        global = rescale(task, formula);
    else
        tsri_reference_run_blocks(task);
    if (task->global_out && (task->op == TSRI_QUANTIZE || task->op == TSRI_RESCALE))
        tsri_bits_store(TSR_F32, task->global_out, tsri_f32_canonical(global));
}
