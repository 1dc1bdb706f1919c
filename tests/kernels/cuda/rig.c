#include "kernels/cuda/rig.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/integer.h"
#include "kernels/scalar.h"

enum {
    ARENA_BYTES = 16 << 20,
    GUARD_BYTES = 32
};

bool rig_find_device(void)
{
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess || count == 0)
        printf("skipped: no GPU (%s)\n", cudaGetErrorString(error));
    return error == cudaSuccess && count > 0;
}

int rig_set_up(void **state)
{
    test_rig *rig = calloc(1, sizeof *rig);
    *state = rig;
    if (!rig)
        return -1;
    rig->host = aligned_alloc(256, ARENA_BYTES);
    rig->result = malloc(ARENA_BYTES);
    return !rig->host || !rig->result ||
           cudaMalloc((void **)&rig->device, ARENA_BYTES) != cudaSuccess ||
           cudaStreamCreateWithFlags(&rig->stream, cudaStreamNonBlocking) != cudaSuccess ||
           tsri_cuda_preload_kernels() != TSR_OK;
}

int rig_tear_down(void **state)
{
    test_rig *rig = *state;
    const bool failed =
        cudaStreamDestroy(rig->stream) != cudaSuccess || cudaFree(rig->device) != cudaSuccess;
    free(rig->host);
    free(rig->result);
    free(rig);
    return failed;
}

static uint64_t random_bits(test_rig *rig)
{
    return tsri_hash(0, rig->random++);
}

int rig_random(test_rig *rig, int limit)
{
    return (int)(random_bits(rig) % (uint64_t)limit);
}

/* Mostly values of like size, whose sums must round; `wildness` in 16 are edge cases or noise. */
static tsri_scalar random_value(test_rig *rig, tsr_dtype dtype, int wildness)
{
    static const double edges[] = {0.0,   -0.0,  1,     -1,     INFINITY, -INFINITY, NAN,    448,
                                   65504, 65520, 1e-40, 5e-324, 6e-8,     0x1p31,    0x1p63, 3e38};
    if (dtype == TSR_BOOL)
        return tsri_scalar_of(
            rig_random(rig, 2) << (rig_random(rig, 16) < wildness ? rig_random(rig, 8) : 0), 0);
    const uint64_t bits = random_bits(rig);
    const double scale = tsri_dtype_is_inexact(dtype) ? 0x1p-62 : 0x1p-56;
    if (rig_random(rig, 16) >= wildness)
        return tsri_scalar_from_f64(dtype, (double)(int64_t)bits * scale,
                                    (double)(int64_t)(bits << 7) * scale);
    if (bits & 1)
        return tsri_scalar_from_f64(dtype, edges[bits >> 4 & 15], edges[bits >> 8 & 15]);
    return tsri_scalar_of(random_bits(rig), random_bits(rig));
}

static void order_dims(test_rig *rig, int ndim, rig_layout layout, int *inner_first)
{
    for (int i = 0; i < ndim; i++) {
        inner_first[i] = layout == RIG_TRANSPOSED ? i : ndim - 1 - i;
        const int other = layout >= RIG_SCATTERED ? rig_random(rig, i + 1) : i;
        const int dim = inner_first[i];
        inner_first[i] = inner_first[other];
        inner_first[other] = dim;
    }
}

/* Takes room for a view, with guard bytes, and fills it with values of its type. */
static tsri_view place(test_rig *rig, const tsri_task *task, rig_layout layout, bool is_input)
{
    const tsr_dtype dtype = is_input ? task->in_dtype : task->out_dtype;
    const int size = tsri_dtype_size(dtype);
    const int grain = layout == RIG_UNALIGNED ? 1 : size;
    const bool wild = layout >= RIG_SCATTERED;
    int order[TSR_MAX_DIMS] = {0};
    order_dims(rig, task->ndim, layout, order);

    tsri_view view = {0};
    int64_t span = size;
    int64_t origin = 0;
    for (int i = 0; i < task->ndim; i++) {
        const int dim = order[i];
        if (wild && is_input && rig_random(rig, 8) == 0)
            continue;
        if (wild && rig_random(rig, 3) == 0)
            span += grain * rig_random(rig, 4);
        if (i == 1 && (layout == RIG_PITCHED || layout == RIG_SHIFTED))
            span = (int64_t)tsri_round_up((uint64_t)span + 1, 16);
        view.stride[dim] = wild && rig_random(rig, 4) == 0 ? -span : span;
        origin += view.stride[dim] < 0 ? (task->extent[dim] - 1) * span : 0;
        span *= task->extent[dim];
    }

    const int shift = wild ? grain * rig_random(rig, 16) : layout == RIG_SHIFTED ? size : 0;
    const size_t bytes = tsri_round_up((uint64_t)(shift + span) + 2 * GUARD_BYTES, 16);
    assert_in_range(rig->used + bytes, 0, ARENA_BYTES);
    memset(rig->host + rig->used, dtype == TSR_BOOL && is_input ? 1 : 0xa5, bytes);
    char *first = rig->host + rig->used + GUARD_BYTES + shift;
    const int wildness = task->input_count > 32 ? 0 : 8 / TSRI_MAX(task->input_count / 2, 1) + 1;
    for (int64_t at = 0; is_input && at + size <= span; at += size)
        tsri_scalar_store(dtype, first + at, random_value(rig, dtype, wildness));
    rig->used += bytes;
    view.data = first + origin;
    return view;
}

tsri_view rig_input(test_rig *rig, const tsri_task *task, rig_layout layout)
{
    return place(rig, task, layout, true);
}

tsri_task *rig_add(test_rig *rig, const tsri_task *shape, rig_layout out, rig_layout in)
{
    assert_in_range(rig->task_count, 0, RIG_MAX_TASKS - 1);
    assert_in_range(rig->view_count + shape->input_count, 0, RIG_MAX_VIEWS);
    tsri_task *task = &rig->tasks[rig->task_count];
    *task = *shape;
    if (shape->reduction) {
        rig->reductions[rig->task_count] = *shape->reduction;
        task->reduction = &rig->reductions[rig->task_count];
    }
    rig->task_count++;
    task->out = place(rig, task, out, false);
    task->inputs = &rig->views[rig->view_count];
    for (int i = 0; i < task->input_count; i++)
        rig->views[rig->view_count++] = rig_input(rig, task, in);
    return task;
}

void rig_upload(test_rig *rig)
{
    assert_cuda(
        cudaMemcpyAsync(rig->device, rig->host, rig->used, cudaMemcpyHostToDevice, rig->stream));
    assert_cuda(cudaStreamSynchronize(rig->stream));
}

void rig_enqueue(test_rig *rig, char *arena)
{
    static tsri_view inputs[RIG_MAX_VIEWS];
    arena = arena ? arena : rig->device;
    tsri_cuda_batch_begin(&rig->batch, rig->stream);
    for (int i = 0; i < rig->task_count; i++) {
        tsri_task task = rig->tasks[i];
        for (int k = 0; k < task.input_count; k++) {
            inputs[k] = task.inputs[k];
            inputs[k].data = arena + (inputs[k].data - rig->host);
        }
        task.inputs = inputs;
        task.out.data = arena + (task.out.data - rig->host);
        assert_ok(tsri_cuda_batch_add(&rig->batch, &task));
    }
    assert_ok(tsri_cuda_batch_flush(&rig->batch));
}

static void report_difference(const test_rig *rig)
{
    size_t at = 0;
    while (rig->host[at] == rig->result[at])
        at++;
    const tsri_task *task = rig->tasks;
    for (const tsri_task *next = task; next < rig->tasks + rig->task_count; next++)
        if (labs(next->out.data - (rig->host + at)) < labs(task->out.data - (rig->host + at)))
            task = next;
    fail_msg("the device has %02x for %02x at %+td bytes from the output of a task with %d %s "
             "inputs, %d dimensions and %s output",
             (uint8_t)rig->result[at], (uint8_t)rig->host[at], rig->host + at - task->out.data,
             task->input_count, tsr_dtype_name(task->in_dtype), task->ndim,
             tsr_dtype_name(task->out_dtype));
}

void rig_compare(test_rig *rig)
{
    for (int i = 0; i < rig->task_count; i++)
        tsri_host_run(tsri_host_kernels_best(), &rig->tasks[i]);
    assert_cuda(
        cudaMemcpyAsync(rig->result, rig->device, rig->used, cudaMemcpyDeviceToHost, rig->stream));
    assert_cuda(cudaStreamSynchronize(rig->stream));
    if (memcmp(rig->host, rig->result, rig->used) != 0)
        report_difference(rig);
    rig->used = 0;
    rig->task_count = rig->view_count = 0;
}

int64_t rig_check(test_rig *rig)
{
    rig_upload(rig);
    rig_enqueue(rig, NULL);
    rig_compare(rig);
    return rig->batch.launch_count;
}
