/* Runs block tasks on the host. */
#include "kernels/blocks.h"

#include "kernels/host.h"

static void rescale(const tsri_block_task *task)
{
    const float ratio = tsri_rescale_ratio(task);
    if (ratio == 1)
        return;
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
}

void tsri_host_run_blocks(const tsri_host_kernels *kernels, const tsri_block_task *task)
{
    (void)kernels;
    if (task->op == TSRI_RESCALE)
        rescale(task);
    else
        tsri_reference_run_blocks(task);
    tsri_write_global_scale(task);
}
