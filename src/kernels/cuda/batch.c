/* Writes boxes into the table. */
#include "kernels/cuda/box.h"

#include "base/integer.h"
#include "base/status.h"
#include "kernels/scalar.h"

void tsri_cuda_batch_begin(tsri_cuda_batch *batch, cudaStream_t stream)
{
    memset(batch, 0, offsetof(tsri_cuda_batch, storage));
    batch->stream = stream;
    batch->blocks.count = 0;
}

tsr_status tsri_cuda_batch_flush(tsri_cuda_batch *batch)
{
    tsr_status status = TSR_OK;
    int64_t launch_count = batch->launch_count;
    if (batch->box_count > 0) {
        status = tsri_cuda_launch(batch);
        launch_count += status == TSR_OK;
    }
    if (batch->blocks.count > 0 && status == TSR_OK) {
        status = tsri_cuda_launch_blocks(&batch->blocks, batch->stream);
        launch_count += status == TSR_OK;
    }
    tsri_cuda_batch_begin(batch, batch->stream);
    batch->launch_count = launch_count;
    return status;
}

static bool shares_previous_strides(const tsri_cuda_box *box, int operand)
{
    if (operand == 0)
        return false;
    for (int loop = 0; loop < box->depth; loop++)
        if (tsri_cuda_box_stride(box, operand, loop) !=
            tsri_cuda_box_stride(box, operand - 1, loop))
            return false;
    return true;
}

static int level_count(const tsri_task *task)
{
    return task->reduction ? task->reduction->level_count : 0;
}

static size_t operands_at(const tsri_cuda_box *box)
{
    return sizeof(tsri_cuda_record) + (size_t)box->depth * sizeof(tsri_cuda_loop);
}

static size_t extra_at(const tsri_cuda_box *box)
{
    return operands_at(box) + (size_t)(box->task->input_count + 1) * sizeof(tsri_cuda_operand);
}

static size_t strides_at(const tsri_cuda_box *box)
{
    if (box->path == TSRI_CUDA_FILL)
        return extra_at(box) + TSRI_CUDA_VECTOR_BYTES;
    return extra_at(box) + (size_t)level_count(box->task) * sizeof(tsri_cuda_level);
}

static size_t record_bytes(const tsri_cuda_box *box)
{
    size_t bytes = strides_at(box);
    for (int operand = 0; operand <= box->task->input_count; operand++)
        if (!shares_previous_strides(box, operand))
            bytes += (size_t)box->depth * sizeof(int64_t);
    return bytes;
}

bool tsri_cuda_box_fits(const tsri_cuda_box *box)
{
    return tsri_cuda_box_units(box) <= TSRI_CUDA_MAX_UNITS &&
           record_bytes(box) + sizeof(tsri_cuda_entry) <= TSRI_CUDA_TABLE_BYTES;
}

static bool computes(const tsri_cuda_box *box)
{
    return box->path != TSRI_CUDA_COPY && box->path != TSRI_CUDA_FILL;
}

static int units_per_thread(const tsri_cuda_box *box)
{
    if (box->path == TSRI_CUDA_ELEMENTS)
        return 1;
    return computes(box) ? TSRI_CUDA_VECTORS_PER_THREAD : TSRI_CUDA_COPIES_PER_THREAD;
}

/* Looks for a single loop along which a thread's units are evenly spaced. The thread can then
 * compute one offset and step to the others. */
static void find_unit_step(const tsri_cuda_box *box, tsri_cuda_record *header)
{
    _Static_assert(TSRI_CUDA_BLOCK_THREADS <= UINT8_MAX, "a unit_step must fit in its field");
    uint32_t unit_step = TSRI_CUDA_BLOCK_THREADS;
    for (int loop = 0; loop < box->depth; loop++) {
        const uint32_t extent = (uint32_t)box->loops[loop].extent;
        if (loop == box->depth - 1 || extent % (unit_step * units_per_thread(box)) == 0) {
            header->unit_step = (uint8_t)unit_step;
            header->unit_step_loop = (uint8_t)loop;
            return;
        }
        if (extent > unit_step || unit_step % extent != 0)
            return;
        unit_step /= extent;
    }
}

static void write_header(const tsri_cuda_box *box, char *record)
{
    const tsri_task *task = box->task;
    tsri_cuda_record header = {
        .unit_count = (uint32_t)tsri_cuda_box_units(box),
        .input_count = (uint16_t)task->input_count,
        .extra_at = (uint16_t)extra_at(box),
        .path = (uint8_t)box->path,
        .depth = (uint8_t)box->depth,
        .level_count = (uint8_t)level_count(task),
        .unit_bytes = (uint8_t)box->unit_bytes,
        .in_dtype = (uint8_t)task->in_dtype,
        .result_dtype = (uint8_t)task->result_dtype,
        .out_dtype = (uint8_t)task->out_dtype,
    };
    find_unit_step(box, &header);
    memcpy(record, &header, sizeof header);
}

/* Division by multiplication, after Granlund and Montgomery. */
static void write_loops(const tsri_cuda_box *box, char *out)
{
    for (int i = 0; i < box->depth; i++) {
        const uint64_t extent = (uint64_t)box->loops[i].extent;
        tsri_cuda_loop loop = {.extent = (uint32_t)extent};
        if (extent > 1) {
            loop.shift = (uint32_t)(64 - __builtin_clzll(extent - 1));
            loop.multiplier =
                (uint32_t)((((UINT64_C(1) << loop.shift) - extent) << 32) / extent + 1);
        }
        memcpy(out + (size_t)i * sizeof loop, &loop, sizeof loop);
    }
}

/* Marks where input `index` stands in the reduction. */
static void place_in_levels(const tsri_task *task, int index, tsri_cuda_operand *input)
{
    input->opens = 0;
    input->closes = 0;
    for (int level = 0; level < level_count(task); level++) {
        const int count = task->reduction->levels[level].count;
        if (index % count == 0)
            input->opens |= 1U << level;
        if (index % count != count - 1)
            return;
        input->closes++;
        index /= count;
    }
}

static void write_operands(const tsri_cuda_box *box, char *record)
{
    size_t end = strides_at(box);
    tsri_cuda_operand operand = {0};
    for (int i = 0; i <= box->task->input_count; i++) {
        if (!shares_previous_strides(box, i)) {
            operand.strides_at = (uint32_t)end;
            for (int loop = 0; loop < box->depth; loop++, end += sizeof(int64_t)) {
                const int64_t stride = tsri_cuda_box_stride(box, i, loop);
                memcpy(record + end, &stride, sizeof stride);
            }
        }
        operand.data = tsri_cuda_box_data(box, i);
        operand.alignment = (uint16_t)tsri_cuda_box_alignment(box, i, 0);
        if (i > 0)
            place_in_levels(box->task, i - 1, &operand);
        memcpy(record + operands_at(box) + (size_t)i * sizeof operand, &operand, sizeof operand);
    }
}

static void write_pattern(const tsri_task *task, char *out)
{
    const tsri_scalar identity = tsri_scalar_identity(task->fill, task->out_dtype);
    for (int at = 0; at < TSRI_CUDA_VECTOR_BYTES; at += tsri_dtype_size(task->out_dtype))
        tsri_scalar_store(task->out_dtype, out + at, identity);
}

static void write_levels(const tsri_task *task, char *out)
{
    for (int i = 0; i < level_count(task); i++) {
        const tsri_cuda_level level = {task->reduction->levels[i].op,
                                       (uint32_t)task->reduction->levels[i].count};
        memcpy(out + (size_t)i * sizeof level, &level, sizeof level);
    }
}

tsr_status tsri_cuda_batch_append(tsri_cuda_batch *batch, const tsri_cuda_box *box)
{
    const size_t bytes = record_bytes(box);
    const uint32_t blocks = (uint32_t)tsri_ceil_div(
        tsri_cuda_box_units(box), units_per_thread(box) * TSRI_CUDA_BLOCK_THREADS);
    const size_t directory_bytes = (batch->box_count + 1) * sizeof(tsri_cuda_entry);
    if (batch->record_bytes + bytes + directory_bytes > TSRI_CUDA_TABLE_BYTES ||
        batch->block_count + blocks > INT32_MAX)
        TSRI_TRY(tsri_cuda_batch_flush(batch));

    char *table = (char *)batch->storage;
    char *record = table + batch->record_bytes;
    write_header(box, record);
    write_loops(box, record + sizeof(tsri_cuda_record));
    write_operands(box, record);
    if (box->path == TSRI_CUDA_FILL)
        write_pattern(box->task, record + extra_at(box));
    else
        write_levels(box->task, record + extra_at(box));

    const tsri_cuda_entry entry = {batch->block_count, batch->record_bytes};
    batch->box_count++;
    memcpy(table + TSRI_CUDA_TABLE_BYTES - batch->box_count * sizeof entry, &entry, sizeof entry);
    batch->block_count += blocks;
    batch->record_bytes += (uint32_t)bytes;
    batch->computes |= computes(box);
    return TSR_OK;
}
