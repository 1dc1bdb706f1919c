/* A native stage is at most one kernel that packs, one launch on each group, and one kernel that
 * unpacks. */
#include "exec/native.h"

#include <string.h>

#include "comm/shm/attach.h"
#include "exec/state.h"

enum {
    /* A reduction of contiguous buffers keeps this much staging at most, in case they come
     * misaligned. */
    SPARE_STAGING_BYTES = 4 << 20
};

static size_t block_bytes(const tsri_native_call *call)
{
    return call->args.count * tsr_dtype_size(call->args.dtype);
}

static const int64_t *block_extent(const tsri_native_call *call, const tsri_operand *operand, int i)
{
    return operand->blocks + (size_t)i * 2 * (size_t)call->ndim;
}

static bool is_contiguous(const tsri_native_call *call, const tsri_operand *operand,
                          const int64_t *stride)
{
    const int64_t *first_start = operand->blocks + call->ndim;
    bool contiguous = operand->dtype == call->args.dtype && !operand->aliased;
    for (int i = 0; contiguous && i < operand->block_count; i++) {
        const int64_t *extent = block_extent(call, operand, i);
        int64_t offset = 0;
        for (int d = 0; d < call->ndim; d++)
            offset += (extent[call->ndim + d] - first_start[d]) * stride[d];
        int outer;
        tsri_contiguous_bytes(call->ndim, extent, stride, tsr_dtype_size(operand->dtype), &outer);
        contiguous = outer == 0 && offset == i * (int64_t)block_bytes(call);
    }
    return contiguous;
}

static void find_contiguity(const tsri_native_call *call, tsri_operand *operand,
                            const tsri_operand *previous, const tsri_buffer *buffers)
{
    const int64_t *stride = buffers[operand->buffer].view.stride;
    if (previous && memcmp(stride, buffers[previous->buffer].view.stride,
                           (size_t)call->ndim * sizeof *stride) == 0)
        operand->contiguous = previous->contiguous;
    else
        operand->contiguous = !operand->blocks || is_contiguous(call, operand, stride);
}

static bool starts_its_buffer(const tsri_native_call *call, const tsri_operand *operand)
{
    bool starts = true;
    for (int d = 0; d < call->ndim; d++)
        starts &= operand->blocks[call->ndim + d] == 0;
    return starts;
}

/* The net works in place only if the shorter operand is this rank's block of the longer. */
static void separate_operands(tsri_native_call *call)
{
    tsri_operand *in = &call->input;
    tsri_operand *out = &call->output;
    if (in->unused || out->unused || !in->contiguous || !out->contiguous)
        return;
    if (call->args.kind == TSRI_NATIVE_ALL_TO_ALL || !starts_its_buffer(call, in) ||
        !starts_its_buffer(call, out))
        in->contiguous = false;
    else if (in->block_count != out->block_count)
        (in->block_count < out->block_count ? in : out)->nested = true;
}

void tsri_native_plan_staging(tsri_native_call *call, const tsri_native_call *previous,
                              const tsri_buffer *buffers)
{
    tsri_operand *in = &call->input;
    tsri_operand *out = &call->output;
    find_contiguity(call, in, previous ? &previous->input : NULL, buffers);
    find_contiguity(call, out, previous ? &previous->output : NULL, buffers);
    if (call->in_place)
        separate_operands(call);
    int in_staged = in->contiguous ? 0 : in->block_count;
    int out_staged = out->contiguous ? 0 : out->block_count;
    int staged = call->args.kind == TSRI_NATIVE_ALL_TO_ALL ? in_staged + out_staged
                                                           : TSRI_MAX(in_staged, out_staged);
    size_t whole = block_bytes(call) * (size_t)TSRI_MAX(in->block_count, out->block_count);
    bool spare = tsri_native_reduces(call->args.kind) && in->blocks && whole <= SPARE_STAGING_BYTES;
    call->staging_bytes = spare ? whole : block_bytes(call) * (size_t)staged;
}

tsr_status tsri_native_connect(tsr_context *context, const tsri_net *net, tsri_group *group)
{
    tsr_status status =
        group->communicator ? TSR_OK : net->native->connect(net->transport->user, group);
    return status == TSR_OK ? TSR_OK : tsri_context_fail(context, status, NULL);
}

tsr_status tsri_run_connect(const tsri_run *run, tsri_run_config config)
{
    const tsri_net *net = run->device->net;
    for (const tsri_stage *s = run->schedule.stages; s; s = s->next) {
        bool native = config.native_steps >> s->step & 1;
        for (const tsri_group_work *work = s->groups; native && work; work = work->next)
            if (work->first_call)
                TSRI_TRY(tsri_native_connect(run->context, net, work->group));
        if (!native && s->send_group && config.group_steps >> s->step & 1)
            TSRI_TRY(tsri_native_connect(run->context, net, s->send_group));
    }
    return TSR_OK;
}

static tsri_view block_view(const tsri_buffer *buffers, const tsri_native_call *call,
                            const tsri_operand *operand, int i)
{
    const tsri_view *tensor = &buffers[operand->buffer].view;
    tsri_view view;
    tsri_view_at(tensor->data, tensor->stride, call->ndim,
                 block_extent(call, operand, i) + call->ndim, &view);
    return view;
}

/* Where the net can use an operand as it lies; NULL if it must be staged. */
static char *address_in_place(const tsri_buffer *buffers, const tsri_native_call *call,
                              const tsri_operand *operand)
{
    if (!operand->blocks)
        return buffers[operand->buffer].view.data;
    if (!operand->contiguous || operand->nested)
        return NULL;
    char *data = block_view(buffers, call, operand, 0).data;
    bool aligned = !tsri_native_reduces(call->args.kind) ||
                   (uintptr_t)data % tsr_dtype_size(operand->dtype) == 0;
    return aligned ? data : NULL;
}

/* If both operands are staged, the call is in place: the shorter lies at this rank's block of the
 * longer. An all-to-all cannot be in place, so its output follows its input. */
static char *address(const tsri_run *run, const tsri_native_call *call, const tsri_operand *operand)
{
    const tsri_operand *other = operand == &call->input ? &call->output : &call->input;
    char *data = address_in_place(run->buffers, call, operand);
    if (data || !operand->blocks)
        return data;
    data = run->staging + call->staging_offset;
    const tsri_group *group = call->args.group;
    char *around = address_in_place(run->buffers, call, other);
    if (around && !operand->nested)
        return data;
    data = around ? around : data;
    if (call->args.kind == TSRI_NATIVE_ALL_TO_ALL && operand == &call->output)
        return data + block_bytes(call) * (size_t)group->size;
    if (other->block_count <= operand->block_count)
        return data;
    return data + block_bytes(call) *
                      (size_t)tsri_member_index(group->size, group->members, run->context->rank);
}

static tsr_status check_operand(const tsri_buffer *buffers, const tsri_native_call *call,
                                const tsri_operand *operand, size_t *argument)
{
    const tsri_buffer *buffer = &buffers[operand->buffer];
    if (buffer->argument == TSRI_IN_SCRATCH || operand->nested ||
        address_in_place(buffers, call, operand) ||
        block_bytes(call) * (size_t)operand->block_count <= call->staging_bytes)
        return TSR_OK;
    *argument = (size_t)buffer->argument;
    return tsri_fail(TSR_ERR_INVALID,
                     "NCCL cannot reduce %s at %p in place; align the buffer to its elements, or "
                     "set `reproducible`",
                     tsr_dtype_name(operand->dtype),
                     (void *)block_view(buffers, call, operand, 0).data);
}

tsr_status tsri_run_check_alignment(const tsri_run *run, size_t *argument)
{
    for (const tsri_stage *s = run->schedule.stages; s && run->config.native_steps; s = s->next) {
        const tsri_buffer *buffers = run->schedule.buffers + s->first_buffer;
        for (const tsri_group_work *w = s->groups; w && tsri_stage_is_native(run, s); w = w->next) {
            for (const tsri_native_call *call = w->first_call; call; call = call->next) {
                TSRI_TRY(check_operand(buffers, call, &call->input, argument));
                TSRI_TRY(check_operand(buffers, call, &call->output, argument));
            }
        }
    }
    return TSR_OK;
}

/* Packs the input into staging, or unpacks the output from it, unless it is used in place. */
static tsr_status copy_operand(tsri_run *run, const tsri_native_call *call, bool packs)
{
    const tsri_operand *operand = packs ? &call->input : &call->output;
    if (address_in_place(run->buffers, call, operand) || (!call->staging_bytes && !operand->nested))
        return TSR_OK;
    char *staged = address(run, call, operand);
    tsr_dtype wire_dtype = call->args.dtype;
    for (int i = 0; i < operand->block_count; i++, staged += block_bytes(call)) {
        const int64_t *extent = block_extent(call, operand, i);
        tsri_view tensor = block_view(run->buffers, call, operand, i);
        if (tensor.data == staged)
            continue;
        tsri_view packed;
        tsri_view_packed(staged, call->ndim, extent, tsr_dtype_size(wire_dtype), &packed);
        tsri_task task = {.ndim = call->ndim,
                          .input_count = 1,
                          .inputs = packs ? &tensor : &packed,
                          .out = packs ? packed : tensor,
                          .in_dtype = packs ? operand->dtype : wire_dtype,
                          .out_dtype = packs ? wire_dtype : operand->dtype};
        task.result_dtype = task.in_dtype;
        memcpy(task.extent, extent, (size_t)call->ndim * sizeof *extent);
        TSRI_TRY(tsri_run_add_task(run, &task));
    }
    return TSR_OK;
}

static tsr_status copy_operands(tsri_run *run, bool packs)
{
    for (const tsri_group_work *work = run->stage->groups; work; work = work->next)
        for (const tsri_native_call *call = work->first_call; call; call = call->next)
            TSRI_TRY(copy_operand(run, call, packs));
    return tsri_run_flush(run);
}

static tsr_status launch(const tsri_run *run, const tsri_native_call *call)
{
    const tsri_net *net = run->device->net;
    void *user = net->transport->user;
    TSRI_TRY(net->group_start(user, call->args.group, run->stream, false));
    tsr_status status = TSR_OK;
    for (; call && status == TSR_OK; call = call->next) {
        if (call->left_out && *call->left_out)
            continue;
        char *input = address(run, call, &call->input);
        char *output = address(run, call, &call->output);
        /* A rank that only sends or only receives gives its buffer twice: a net may check both. */
        status = net->native->post(user, &call->args, call->input.unused ? output : input,
                                   call->output.unused ? input : output);
    }
    tsr_status ended = net->group_end(user, false);
    return status != TSR_OK ? status : ended;
}

tsr_status tsri_native_enqueue(tsri_run *run)
{
    TSRI_TRY(copy_operands(run, true));
    for (const tsri_group_work *work = run->stage->groups; work; work = work->next)
        if (work->first_call)
            TSRI_TRY(launch(run, work->first_call));
    tsri_traffic_add(&run->traffic, &run->stage->traffic);
    return copy_operands(run, false);
}
