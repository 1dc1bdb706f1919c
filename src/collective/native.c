/* Handing calls to a net's own collectives. */
#include "exec/native.h"
#include "collective/compiled.h"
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

bool tsri_native_accepts(const tsr_group *group, const tsr_call *call)
{
    const tsri_net *net = net_of(group, call->memory);
    return net && group->has_native && !call->uneven &&
           (group->ascends || call->collective == TSR_ALL_REDUCE) &&
           (call->collective == TSR_ALL_GATHER || net->native->reduces(call->dtype, call->op));
}

static tsri_operand add_operand(tsri_builder *builder, size_t request, tsr_area area)
{
    tsri_buffer buffer = {.argument = (int64_t)tsri_buffer_index(request, area)};
    return (tsri_operand){.buffer = tsri_builder_add_buffer(builder, &buffer)};
}

void tsri_add_native_stage(tsri_builder *builder, const tsr_group *group,
                           const tsri_compiled *compiled)
{
    static const tsri_native_kind kinds[] = {[TSR_ALL_GATHER] = TSRI_NATIVE_ALL_GATHER,
                                             [TSR_REDUCE_SCATTER] = TSRI_NATIVE_REDUCE_SCATTER,
                                             [TSR_ALL_REDUCE] = TSRI_NATIVE_ALL_REDUCE};
    for (size_t i = 0; i < compiled->key.request_count; i++) {
        const tsri_request *r = &compiled->key.requests[i];
        if (!compiled->entries[i] || !tsri_algorithm_is_native(compiled->entries[i]) || !r->count)
            continue;
        if (!builder->stage)
            tsri_builder_begin_stage(builder, &(tsri_stage){.step = TSRI_NATIVE_STEP});
        builder->schedule->native_steps = 1U << TSRI_NATIVE_STEP;
        tsri_native_call call = {
            .args = {kinds[r->kind], group->registered, (size_t)r->count, r->dtype, r->op}};
        call.input = add_operand(builder, i, TSR_AREA_INPUT);
        call.output = add_operand(builder, i, TSR_AREA_OUTPUT);
        tsri_builder_add_calls(builder, &call, 1);
    }
}
