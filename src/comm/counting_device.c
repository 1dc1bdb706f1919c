#include "comm/counting_device.h"

#include "base/integer.h"
#include "comm/nccl_rules.h"
#include "kernels/schemes.h"

static tsr_status add(void *self, const tsri_task *task, void *stream)
{
    (void)stream;
    tsri_counting_device *counter = self;
    uint64_t bytes = (uint64_t)task->input_count * tsr_dtype_size(task->in_dtype) +
                     tsr_dtype_size(task->out_dtype);
    for (int d = 0; d < task->ndim; d++)
        bytes = tsri_saturating_mul(bytes, (uint64_t)task->extent[d]);
    counter->kernel_bytes = tsri_saturating_add(counter->kernel_bytes, bytes);
    counter->has_tasks = true;
    return TSR_OK;
}

/* Counts the elements and the values, beside which scales and maxima are few. */
static tsr_status add_blocks(void *self, const tsri_block_task *task, void *stream)
{
    (void)stream;
    tsri_counting_device *counter = self;
    const tsri_code code = tsri_code_of(task->scheme.kind);
    const uint64_t count =
        tsri_saturating_mul((uint64_t)task->extent[0], (uint64_t)task->extent[1]);
    uint64_t bytes =
        tsri_saturating_mul(count, task->op == TSRI_RESCALE ? 2 : tsr_dtype_size(task->wide_dtype));
    if (task->op == TSRI_QUANTIZE || task->op == TSRI_DEQUANTIZE)
        bytes = tsri_saturating_add(
            bytes, code == TSRI_CODE_E2M1 || code == TSRI_CODE_INT4 ? count / 2 : count);
    counter->kernel_bytes = tsri_saturating_add(counter->kernel_bytes, bytes);
    counter->has_tasks = true;
    return TSR_OK;
}

static tsr_status flush(void *self, void *stream)
{
    (void)stream;
    tsri_counting_device *counter = self;
    counter->kernels += counter->has_tasks;
    counter->has_tasks = false;
    return TSR_OK;
}

static tsr_status event_create(void *self, void **event)
{
    *event = self;
    return TSR_OK;
}

static void event_destroy(void *self, void *event)
{
    (void)self, (void)event;
}

static tsr_status event_query(void *self, void *event, bool *finished)
{
    (void)self, (void)event;
    *finished = true;
    return TSR_OK;
}

static tsr_status begin_run(void *self, void *stream, bool captured, const tsri_group *group,
                            const char *name)
{
    (void)self, (void)stream, (void)captured, (void)group, (void)name;
    return TSR_OK;
}

static tsr_status end_run(void *self, void *stream, void *event)
{
    (void)self, (void)stream, (void)event;
    return TSR_OK;
}

static tsr_status group_start(void *user, const tsri_group *group, void *stream, bool overlap)
{
    (void)group, (void)stream;
    tsri_counting_device *counter = user;
    counter->groups++;
    counter->overlaps = overlap;
    return TSR_OK;
}

static tsr_status group_end(void *user, bool more)
{
    tsri_counting_device *counter = user;
    counter->finished_groups = counter->groups - (counter->overlaps && more);
    return TSR_OK;
}

static tsr_status send(void *user, int peer, int tag, const void *data, size_t bytes,
                       void **request)
{
    (void)peer, (void)tag, (void)data, (void)bytes;
    tsri_counting_device *counter = user;
    counter->sends++;
    *request = (void *)(uintptr_t)counter->groups;
    return TSR_OK;
}

static tsr_status receive(void *user, int peer, int tag, void *data, size_t bytes, void **request)
{
    (void)peer, (void)tag, (void)data, (void)bytes;
    tsri_counting_device *counter = user;
    counter->receives++;
    *request = (void *)(uintptr_t)counter->groups;
    return TSR_OK;
}

static tsr_status test(void *user, void *request, bool *done)
{
    *done = (uintptr_t)request <= ((const tsri_counting_device *)user)->finished_groups;
    return TSR_OK;
}

static bool supports(void *user, const tsri_native_args *args, bool any_arithmetic)
{
    (void)user;
    return !tsri_native_reduces(args->kind) ||
           tsri_nccl_reduces(args->dtype, args->op, any_arithmetic);
}

static bool has_room(void *user, const tsri_group *group)
{
    (void)user, (void)group;
    return true;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the table gives the type. */
static tsr_status post(void *user, const tsri_native_args *args, const char *input, char *output)
{
    (void)args, (void)input, (void)output;
    ((tsri_counting_device *)user)->collectives++;
    return TSR_OK;
}

tsri_device tsri_counting_device_init(tsri_counting_device *counter)
{
    static const tsri_native_ops native = {
        .supports = supports, .has_room = has_room, .post = post};
    static const tsri_stream_ops streams = {.event_create = event_create,
                                            .event_destroy = event_destroy,
                                            .event_query = event_query,
                                            .begin_run = begin_run,
                                            .end_run = end_run,
                                            .flush = flush};
    *counter = (tsri_counting_device){
        .transport = {.user = counter, .send = send, .receive = receive, .test = test},
        .net = {.transport = &counter->transport,
                .memory = TSR_MEMORY_CUDA,
                .chunk_bytes = TSRI_NCCL_CHUNK_BYTES,
                .large_bytes = TSRI_NCCL_LARGE_BYTES,
                .group_start = group_start,
                .group_end = group_end,
                .native = &native}};
    return (tsri_device){.self = counter,
                         .memory = TSR_MEMORY_CUDA,
                         .streams = &streams,
                         .net = &counter->net,
                         .quantum = SIZE_MAX,
                         .add = add,
                         .add_blocks = add_blocks};
}
