/* Shares a block task among threads, and writes it into the table. */
#include "base/integer.h"
#include "base/status.h"
#include "kernels/blocks.h"
#include "kernels/cuda/batch.h"

/* The exponent of the least power of two that is not below `n`. */
static uint8_t ceil_log2(int64_t n)
{
    return n <= 1 ? 0 : (uint8_t)(64 - __builtin_clzll((uint64_t)n - 1));
}

static bool is_aligned(const tsri_matrix *matrix, int64_t size, int64_t alignment)
{
    return matrix->stride[1] == size && matrix->stride[0] % alignment == 0 &&
           (uintptr_t)matrix->data % (uintptr_t)alignment == 0;
}

static bool suits_vectors(const tsri_block_task *task)
{
    if (task->op == TSRI_RESCALE)
        return is_aligned(&task->values, 1, TSRI_CUDA_UNIT);
    const bool one_block = tsri_block_end(task, 1, 0) == task->extent[1];
    if (!is_aligned(&task->wide, tsri_dtype_size(task->wide_dtype), 16) ||
        (!one_block && (task->block[1] | task->origin[1]) % TSRI_CUDA_UNIT != 0))
        return false;
    const int shift = tsri_entry_shift(task->scheme.kind, 1);
    return task->op == TSRI_FIND_MAXIMA || (tsri_code_of(task->scheme.kind) != TSRI_CODE_INT4 &&
                                            task->origin[1] % (1 << shift) == 0 &&
                                            is_aligned(&task->values, 1, TSRI_CUDA_UNIT >> shift));
}

/* To quantise in strips, the threads that hold a block must be in one warp. */
static bool suits_strips(const tsri_cuda_block_record *record)
{
    const tsri_block_task *task = &record->task;
    if (task->op != TSRI_QUANTIZE)
        return task->op != TSRI_FIND_MAXIMA;
    const int shift = tsri_entry_shift(task->scheme.kind, 1);
    return record->vectors && is_aligned(&task->values, 1, TSRI_CUDA_PAIR >> shift) &&
           task->scheme.kind != TSR_SCHEME_INT8_CHANNEL && !task->maxima.data &&
           task->block[0] == 1 && TSRI_CUDA_WARP * TSRI_CUDA_PAIR % task->block[1] == 0 &&
           (task->block[1] | task->extent[1]) % TSRI_CUDA_PAIR == 0;
}

/* Arranges a team so that it takes a tile in the fewest rounds, with `held` units each. */
static void shape_team(tsri_cuda_tiling *tiling, int32_t held)
{
    const int64_t units = tsri_ceil_div(tiling->size[1], TSRI_CUDA_UNIT);
    const uint8_t most = ceil_log2(TSRI_CUDA_CTA_THREADS);
    const int dim = tiling->size[0] == 1; /* Along which a thread's units lie. */
    const uint8_t across = ceil_log2(dim == 1 ? tsri_ceil_div(units, held) : units);
    const uint8_t down = ceil_log2(tsri_ceil_div(tiling->size[0], held));
    tiling->row_shift = TSRI_MIN(across, most);
    tiling->team_shift = (uint8_t)TSRI_MIN(across + down, most);
    tiling->round_step[0] = 1 << (tiling->team_shift - tiling->row_shift);
    tiling->round_step[1] = TSRI_CUDA_UNIT << tiling->row_shift;
    tiling->step[dim] = tiling->round_step[dim];
    tiling->step_shift = ceil_log2(tiling->step[dim]);
    tiling->round_step[dim] *= held;
}

/* The next two return the number of threads. */

static uint64_t cut_strips(tsri_cuda_block_record *record)
{
    const int64_t *extent = record->task.extent;
    const int64_t width = record->task.op == TSRI_QUANTIZE ? TSRI_CUDA_PAIR : TSRI_CUDA_UNIT;
    record->strips_across = tsri_ceil_div(extent[1], TSRI_CUDA_WARP * width);
    return tsri_saturating_mul((uint64_t)record->strips_across * TSRI_CUDA_WARP,
                               (uint64_t)tsri_ceil_div(extent[0], TSRI_CUDA_STRIP_ROWS));
}

static uint64_t cut_tiles(tsri_cuda_block_record *record)
{
    const tsri_block_task *task = &record->task;
    tsri_cuda_tiling *tiling = &record->tiling;
    const int32_t held = TSRI_CUDA_HELD_BYTES / TSRI_CUDA_UNIT / tsri_dtype_size(task->wide_dtype);
    const int64_t span[2] = {TSRI_MIN(task->block[0], task->extent[0]),
                             TSRI_MIN(task->block[1], task->extent[1])};
    memcpy(tiling->size, span, sizeof span);
    shape_team(tiling, held);
    for (int dim = 0; dim < 2; dim++) {
        if (task->maxima.data)
            tiling->size[dim] = TSRI_MIN(span[dim], tiling->round_step[dim]);
        tiling->rounds[dim] = tsri_ceil_div(tiling->size[dim], tiling->round_step[dim]);
        tiling->pieces[dim] = tsri_ceil_div(span[dim], tiling->size[dim]);
        tiling->count[dim] =
            (tsri_block_index(task, dim, task->extent[dim] - 1) + 1) * tiling->pieces[dim];
    }
    return tsri_saturating_mul((uint64_t)tiling->count[0],
                               (uint64_t)tiling->count[1] << tiling->team_shift);
}

static uint32_t cta_count(const tsri_cuda_block_table *table)
{
    return table->count == 0 ? 0 : table->end_cta[table->count - 1];
}

tsr_status tsri_cuda_batch_add_blocks(tsri_cuda_batch *batch, const tsri_block_task *task)
{
    tsri_cuda_block_record record = {.task = *task, .vectors = suits_vectors(task)};
    for (int dim = 0; dim < 2 && task->op != TSRI_RESCALE; dim++)
        record.lead[dim] = task->origin[dim] % task->block[dim];
    record.tiled = !suits_strips(&record);
    const uint64_t threads = record.tiled ? cut_tiles(&record) : cut_strips(&record);
    const uint64_t ctas = (threads - 1) / TSRI_CUDA_CTA_THREADS + 1;
    if (ctas > INT32_MAX)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "a weight has too many blocks for one GPU kernel");

    tsri_cuda_block_table *table = &batch->blocks;
    if (table->count == TSRI_CUDA_BLOCK_TASKS || cta_count(table) + ctas > INT32_MAX)
        TSRI_TRY(tsri_cuda_batch_flush(batch));
    table->end_cta[table->count] = cta_count(table) + (uint32_t)ctas;
    table->records[table->count++] = record;
    return TSR_OK;
}
