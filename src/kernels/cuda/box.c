/* Cuts a task into boxes that suit the device. It widens the accesses, then tiles a
 * transposition, then halves any box that is too large for a record. */
#include "kernels/cuda/box.h"

#include "base/dtype.h"
#include "base/integer.h"
#include "base/status.h"
#include "kernels/nest.h"
#include "kernels/scalar.h"

enum {
    SECTOR_BYTES = 32,    /* The least that the device's memory moves. */
    MIN_PEELED_UNITS = 8, /* A shorter run does not repay two more records for its ragged ends. */
    MIN_VECTOR_ALIGNMENT = 2, /* The narrowest pieces in which a vector is moved. */
    MIN_TILED_UNITS = 4096,
    TILE_WIDTH = 16, /* Units along the output's rows; the height is along the input's. */
    TILE_HEIGHT = 64
};

static tsri_cuda_box slice(const tsri_cuda_box *box, int loop, int64_t first, int64_t extent)
{
    tsri_cuda_box part = *box;
    part.origin[box->loops[loop].dim] += first * box->loops[loop].step;
    part.loops[loop].extent = extent;
    return part;
}

/* Drops loops of extent 1, but keeps one loop even for a single unit. */
static void drop_trivial_loops(tsri_cuda_box *box)
{
    int depth = 0;
    for (int loop = 0; loop < box->depth; loop++)
        if (box->loops[loop].extent > 1)
            box->loops[depth++] = box->loops[loop];
    box->depth = TSRI_MAX(depth, 1);
}

/* Halves the box until it fits a record. The recursion ends because a box with one loop has room
 * for the strides of TSRI_CUDA_MAX_INPUTS inputs. */
static tsr_status add_halves(tsri_cuda_batch *batch, tsri_cuda_box box)
{
    drop_trivial_loops(&box);
    if (tsri_cuda_box_fits(&box))
        return tsri_cuda_batch_append(batch, &box);
    const int outer = box.depth - 1;
    const int64_t half = box.loops[outer].extent / 2;
    TSRI_TRY(add_halves(batch, slice(&box, outer, 0, half)));
    return add_halves(batch, slice(&box, outer, half, box.loops[outer].extent - half));
}

/* If an input is strided along loop 0 and dense along another loop, returns that loop; else 0. */
static int transposed_loop(const tsri_cuda_box *box)
{
    for (int operand = 1; operand <= box->task->input_count; operand++) {
        int best = 0;
        int64_t shortest = SECTOR_BYTES;
        if (tsri_stride_length(tsri_cuda_box_stride(box, operand, 0)) < SECTOR_BYTES)
            continue;
        for (int loop = 1; loop < box->depth; loop++) {
            const int64_t length = tsri_stride_length(tsri_cuda_box_stride(box, operand, loop));
            if (length != 0 && length < shortest) {
                best = loop;
                shortest = length;
            }
        }
        if (best != 0)
            return best;
    }
    return 0;
}

/* Walks loops 0 and `across` in tiles, so that a block uses all of each sector that it touches.
 * The cache does the work of the usual shared-memory tile, with no barrier. */
static tsr_status add_tiles(tsri_cuda_batch *batch, tsri_cuda_box box, int across)
{
    const int tiled_loops[2] = {0, across};
    const int64_t sides[2] = {TILE_WIDTH, TILE_HEIGHT};
    tsri_cuda_box tiles = box;
    for (int i = 0; i < 2; i++) {
        tsri_cuda_range *range = &box.loops[tiled_loops[i]];
        const int64_t side = TSRI_MIN(range->extent, sides[i]);
        const int64_t edge = range->extent % side;
        range->extent -= edge;
        if (edge > 0)
            TSRI_TRY(add_tiles(batch, slice(&box, tiled_loops[i], range->extent, edge), across));
        tiles.loops[i] = (tsri_cuda_range){range->dim, range->step, side};
        tiles.loops[i + 2] =
            (tsri_cuda_range){range->dim, range->step * side, range->extent / side};
    }
    tiles.depth = 4;
    for (int loop = 1; loop < box.depth; loop++)
        if (loop != across)
            tiles.loops[tiles.depth++] = box.loops[loop];
    return add_halves(batch, tiles);
}

/* Makes each `lanes` steps of loop 0 one unit. */
static tsr_status add_units(tsri_cuda_batch *batch, tsri_cuda_box box, int lanes)
{
    box.unit_bytes = lanes;
    box.loops[0].step *= lanes;
    box.loops[0].extent /= lanes;
    drop_trivial_loops(&box);
    const int across = tsri_cuda_box_units(&box) >= MIN_TILED_UNITS ? transposed_loop(&box) : 0;
    return across ? add_tiles(batch, box, across) : add_halves(batch, box);
}

/* Whether, in every operand, every run of loop 0 starts with this alignment. */
static bool is_aligned(const tsri_cuda_box *box, int alignment)
{
    for (int operand = 0; operand <= box->task->input_count; operand++)
        if (tsri_cuda_box_alignment(box, operand, 1) < alignment)
            return false;
    return true;
}

/* The whole units of loop 0, from the first place at which the output is aligned for one. */
static tsri_cuda_box whole_units(const tsri_cuda_box *box, int lanes, int64_t *head)
{
    const uintptr_t size = (uintptr_t)tsri_cuda_box_stride(box, 0, 0);
    const uintptr_t alignment = TSRI_MIN(lanes * size, TSRI_CUDA_VECTOR_BYTES);
    *head = (int64_t)(((0 - (uintptr_t)tsri_cuda_box_data(box, 0)) & (alignment - 1)) / size);
    return slice(box, 0, *head, (box->loops[0].extent - *head) / lanes * lanes);
}

static bool worth_peeling(const tsri_cuda_box *box, const tsri_cuda_box *body, int lanes)
{
    const int64_t extent = body->loops[0].extent;
    return extent == box->loops[0].extent || extent >= MIN_PEELED_UNITS * lanes;
}

/* Loop 0 counts contiguous bytes. Covers it with the widest units that every operand's alignment
 * allows, and a long run's ragged ends with narrower ones. */
static tsr_status add_byte_runs(tsri_cuda_batch *batch, tsri_cuda_box box)
{
    for (int width = TSRI_CUDA_VECTOR_BYTES; width > 1; width /= 2) {
        int64_t head;
        const tsri_cuda_box body = whole_units(&box, width, &head);
        const int64_t end = head + body.loops[0].extent;
        if (!worth_peeling(&box, &body, width) || !is_aligned(&body, width))
            continue;
        if (head > 0)
            TSRI_TRY(add_byte_runs(batch, slice(&box, 0, 0, head)));
        if (end < box.loops[0].extent)
            TSRI_TRY(add_byte_runs(batch, slice(&box, 0, end, box.loops[0].extent - end)));
        return add_units(batch, body, width);
    }
    return add_units(batch, box, 1);
}

static bool sums_in_f64(const tsri_task *task)
{
    const tsr_dtype accumulator = tsri_dtype_accumulator(task->in_dtype);
    for (int i = 0; i < task->reduction->level_count; i++)
        if (tsri_total_dtype(task->reduction->levels[i].op, accumulator) != accumulator)
            return true;
    return false;
}

static int lanes_of(tsri_cuda_path path, tsr_dtype dtype)
{
    if (path == TSRI_CUDA_MEANS)
        return TSRI_CUDA_MEAN_LANES / (tsri_dtype_is_complex(dtype) ? 2 : 1);
    return TSRI_CUDA_LANES(tsri_dtype_size(dtype), tsri_dtype_is_narrow(dtype));
}

/* Loop 0 counts contiguous elements. Covers it with vectors, aligned in the output if its rows
 * allow that, and its ragged ends with single elements. */
static tsr_status add_element_runs(tsri_cuda_batch *batch, tsri_cuda_box box)
{
    const tsri_cuda_path path = sums_in_f64(box.task) ? TSRI_CUDA_MEANS : TSRI_CUDA_VECTORS;
    const int lanes = lanes_of(path, box.task->in_dtype);
    int64_t head;
    tsri_cuda_box body = whole_units(&box, lanes, &head);
    const int64_t end = head + body.loops[0].extent;
    if (!worth_peeling(&box, &body, lanes) || !is_aligned(&body, MIN_VECTOR_ALIGNMENT))
        return add_units(batch, box, 1);
    if (head > 0)
        TSRI_TRY(add_units(batch, slice(&box, 0, 0, head), 1));
    if (end < box.loops[0].extent)
        TSRI_TRY(add_units(batch, slice(&box, 0, end, box.loops[0].extent - end), 1));
    body.path = path;
    return add_units(batch, body, lanes);
}

static bool is_contiguous(const tsri_task *task, const tsri_nest *nest)
{
    if (nest->depth == 0 || task->out.stride[nest->dim[0]] != tsri_dtype_size(task->out_dtype))
        return false;
    for (int i = 0; i < task->input_count; i++)
        if (task->inputs[i].stride[nest->dim[0]] != tsri_dtype_size(task->in_dtype))
            return false;
    return true;
}

/* Appends the nest's loops from `first` up. */
static void take_loops(tsri_cuda_box *box, const tsri_nest *nest, int first)
{
    for (int i = first; i < nest->depth; i++)
        box->loops[box->depth++] = (tsri_cuda_range){nest->dim[i], 1, nest->extent[i]};
}

/* Copies and fills see only bytes. */
static tsr_status add_bytes(tsri_cuda_batch *batch, const tsri_task *task, const tsri_nest *nest)
{
    const int size = tsri_dtype_size(task->out_dtype);
    const bool contiguous = is_contiguous(task, nest);
    tsri_cuda_box box = {.task = task, .path = TSRI_CUDA_COPY, .depth = 1};
    box.loops[0] =
        (tsri_cuda_range){TSRI_CUDA_BYTE_DIM, 1, size * (contiguous ? nest->extent[0] : 1)};
    take_loops(&box, nest, contiguous ? 1 : 0);
    if (task->input_count == 1)
        return add_byte_runs(batch, box);

    /* The pattern may start at any multiple of the element size. Take the nearest. */
    const tsri_view pattern = {.data =
                                   task->out.data - (uintptr_t)task->out.data % (uintptr_t)size};
    tsri_task fill = *task;
    fill.input_count = 1;
    fill.inputs = &pattern;
    box.task = &fill;
    box.path = TSRI_CUDA_FILL;
    return add_byte_runs(batch, box);
}

static bool is_f16_bf16_or_f32(tsr_dtype dtype)
{
    return dtype == TSR_F16 || dtype == TSR_BF16 || dtype == TSR_F32;
}

/* Whether compute_vectors() handles the type. Any other goes one element to a thread. */
static bool has_vector_code(tsr_dtype dtype)
{
    const uint32_t floats = 1U << TSR_F8E4M3 | 1U << TSR_F8E5M2 | 1U << TSR_F16 | 1U << TSR_BF16 |
                            1U << TSR_F32 | 1U << TSR_F64;
    return !tsri_dtype_is_inexact(dtype) || tsri_dtype_is_in(tsri_dtype_part(dtype), floats);
}

/* Whether the vector code can do the task's conversions. It rounds to fp8 only as it stores. */
static bool has_vector_types(const tsri_task *task)
{
    if (!has_vector_code(task->in_dtype) || !has_vector_code(task->out_dtype))
        return false;
    if (tsri_dtype_accumulator(task->in_dtype) != TSR_F32)
        return task->out_dtype == task->in_dtype;
    return tsri_dtype_accumulator(task->out_dtype) == TSR_F32 &&
           (!task->reduction || task->result_dtype == task->out_dtype ||
            is_f16_bf16_or_f32(task->result_dtype));
}

/* Vectors treat bool as u8, where a maximum is nonzero if any term is, and a minimum if all are. */
static tsr_op vector_op(tsr_op op, tsr_dtype dtype)
{
    if (dtype != TSR_BOOL)
        return op;
    return op == TSR_ANY || op == TSR_SUM || op == TSR_MAX ? TSR_MAX : TSR_MIN;
}

/* Restates the reduction as the two levels that the vector code runs. Returns false if more than
 * two levels have several terms, or for any, all and complex products. */
static bool to_vector_levels(const tsri_task *task, tsri_reduction *out)
{
    *out = (tsri_reduction){2, {{TSR_SUM, 1}, {TSR_SUM, 1}}};
    int used = 0;
    for (int i = 0; task->reduction && i < task->reduction->level_count; i++) {
        const tsr_op op = vector_op(task->reduction->levels[i].op, task->in_dtype);
        if (op == TSR_ANY || op == TSR_ALL ||
            (op == TSR_PROD && tsri_dtype_is_complex(task->in_dtype)))
            return false;
        if (task->reduction->levels[i].count == 1)
            continue;
        if (used == out->level_count)
            return false;
        out->levels[used] = task->reduction->levels[i];
        out->levels[used++].op = op;
    }
    return true;
}

static tsr_status add_arithmetic(tsri_cuda_batch *batch, const tsri_task *given,
                                 const tsri_nest *nest)
{
    tsri_task task = *given;
    if (!task.reduction)
        task.result_dtype = task.in_dtype;
    tsri_cuda_box box = {.task = &task, .path = TSRI_CUDA_ELEMENTS};
    take_loops(&box, nest, 0);
    if (box.depth == 0)
        box.loops[box.depth++] = (tsri_cuda_range){TSRI_CUDA_BYTE_DIM, 0, 1};

    tsri_reduction levels;
    if (!is_contiguous(&task, nest) || !has_vector_types(&task) ||
        !to_vector_levels(&task, &levels))
        return add_units(batch, box, 1);
    task.reduction = &levels;
    return add_element_runs(batch, box);
}

tsr_status tsri_cuda_batch_add(tsri_cuda_batch *batch, const tsri_task *task)
{
    if (task->input_count > TSRI_CUDA_MAX_INPUTS)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "a GPU reduces at most %d terms at once, not %d",
                         TSRI_CUDA_MAX_INPUTS, task->input_count);
    tsri_nest nest;
    tsri_task_simplify(task, &nest);
    if (task->input_count == 0 || (!task->reduction && task->in_dtype == task->out_dtype))
        return add_bytes(batch, task, &nest);
    return add_arithmetic(batch, task, &nest);
}
