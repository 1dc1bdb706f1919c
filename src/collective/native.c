/* Handing calls to a net's own collectives. */
#include "exec/native.h"
#include "collective/dynamic.h"
#include "comm/caller.h"

static const tsri_net *net_of(const tsr_group *group, tsr_memory memory)
{
    const tsri_net *net = group->context->devices[memory].net;
    return net && net->native ? net : NULL;
}

tsr_status tsri_native_settle(tsr_group *group, tsr_memory memory)
{
    const tsri_net *net = net_of(group, memory);
    if (!net || group->native_settled)
        return TSR_OK;
    TSRI_TRY(tsri_check_thread_for(group->context, group->registered));
    tsri_control voters =
        tsri_control_over(group->context, group->registered, "setting up a communicator");
    tsri_ballot ballot = {.topic = TSRI_TOPIC_SETUP,
                          .all_bits =
                              net->native->has_room(net->transport->user, group->registered)};
    TSRI_TRY(tsri_vote(&voters, TSR_OK, &ballot));
    group->native_settled = true;
    group->has_native = ballot.all_bits != 0;
    return group->has_native ? tsri_native_connect(group->context, net, group->registered) : TSR_OK;
}

static tsri_native_kind native_kind(tsr_collective collective)
{
    static const tsri_native_kind kinds[] = {[TSR_ALL_GATHER] = TSRI_NATIVE_ALL_GATHER,
                                             [TSR_REDUCE_SCATTER] = TSRI_NATIVE_REDUCE_SCATTER,
                                             [TSR_ALL_REDUCE] = TSRI_NATIVE_ALL_REDUCE,
                                             [TSR_ALL_TO_ALL] = TSRI_NATIVE_ALL_TO_ALL,
                                             [TSR_BROADCAST] = TSRI_NATIVE_BROADCAST,
                                             [TSR_REDUCE] = TSRI_NATIVE_REDUCE,
                                             [TSR_GATHER] = TSRI_NATIVE_GATHER,
                                             [TSR_SCATTER] = TSRI_NATIVE_SCATTER};
    return kinds[collective];
}

bool tsri_native_accepts(const tsr_group *group, const tsr_call *call, bool any_arithmetic)
{
    const tsri_net *net = net_of(group, call->memory);
    tsri_native_args args = {
        .kind = native_kind(call->collective), .dtype = call->dtype, .op = call->op};
    return net && group->has_native && !call->uneven &&
           (group->ascends || tsri_collective_is_whole(call->collective)) &&
           net->native->supports(net->transport->user, &args, any_arithmetic);
}

static tsri_operand add_operand(tsri_builder *builder, size_t index, tsr_area area, tsr_dtype dtype)
{
    tsri_buffer buffer = {.view.stride = {(int64_t)tsr_dtype_size(dtype)},
                          .argument = (int64_t)tsri_buffer_index(index, area)};
    return (tsri_operand){.buffer = tsri_builder_add_buffer(builder, &buffer), .dtype = dtype};
}

/* The net's all-to-all does not work in place, so the input of a short one is copied first. */
static void stage_input(tsri_builder *builder, tsri_native_call *call)
{
    int size = call->args.group->size;
    int64_t *blocks = tsri_builder_alloc(builder, 2 * (size_t)size * sizeof *blocks);
    for (int64_t i = 0; blocks && i < size; i++) {
        blocks[2 * i] = (int64_t)call->args.count;
        blocks[2 * i + 1] = i * (int64_t)call->args.count;
    }
    call->input.blocks = blocks;
    call->input.block_count = size;
    call->input.aliased = true;
}

void tsri_add_native_stage(tsri_builder *builder, const tsr_group *group,
                           const tsri_compiled *compiled)
{
    tsri_group *members = group->registered;
    for (size_t i = 0; i < compiled->key.noted_count; i++) {
        const tsri_noted_call *r = &compiled->key.noted[i];
        if (!compiled->entries[i] || !tsri_algorithm_is_native(compiled->entries[i]) || !r->count)
            continue;
        if (!builder->schedule->native_steps)
            tsri_builder_begin_stage(builder, &(tsri_stage){.step = TSRI_NATIVE_STEP});
        builder->schedule->native_steps = 1U << TSRI_NATIVE_STEP;
        int root = tsri_member_index(members->size, members->members, group->ranks[r->peer]);
        tsri_native_call call = {
            .args = {native_kind(r->kind), members, (size_t)r->count, r->dtype, r->op, root},
            .ndim = 1};
        call.input = add_operand(builder, i, TSR_AREA_INPUT, r->dtype);
        call.output = add_operand(builder, i, TSR_AREA_OUTPUT, r->dtype);
        call.input.unused = !r->lengths[TSR_AREA_INPUT];
        call.output.unused = !r->lengths[TSR_AREA_OUTPUT];
        if (r->dynamic)
            call.left_out = tsri_dynamic_moves_blocks(compiled->dynamic, i);
        else if (r->kind == TSR_ALL_TO_ALL && r->in_place)
            stage_input(builder, &call);
        tsri_builder_add_calls(builder, &call, 1);
    }
}
