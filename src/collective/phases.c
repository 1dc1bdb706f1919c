/* From actions to phases. Every part has buffers of its own, which start at its first element. So a
 * receiver need not know where in a peer's buffer its data lies. */
#include "collective/compiled.h"

static int compare_actions(const void *left, const void *right)
{
    const tsri_action *a = left;
    const tsri_action *b = right;
    return a->when != b->when ? (a->when > b->when) - (a->when < b->when)
                              : (a->order > b->order) - (a->order < b->order);
}

static size_t add_buffer(tsri_builder *builder, tsri_address address, tsr_dtype dtype)
{
    return tsri_builder_add_buffer(builder,
                                   &(tsri_buffer){.view.stride = {(int64_t)tsr_dtype_size(dtype)},
                                                  .argument = address.buffer,
                                                  .offset = (uint64_t)address.at});
}

/* `peers` has room for the action's terms. */
static void add_action(tsri_builder *builder, const tsri_action *action, int *peers)
{
    bool outbound = action->to.buffer == TSRI_AT_PEER;
    tsri_reduction *reduction =
        action->reduces ? tsri_builder_alloc(builder, sizeof *reduction) : NULL;
    if (reduction)
        *reduction = (tsri_reduction){1, {{action->op, action->term_count}}};
    tsri_part model = {.reduction = reduction,
                       .count = action->count,
                       .from_buffer = builder->schedule->buffer_count,
                       .repeat = 1,
                       .box_count = 1,
                       .ndim = 1,
                       .from_dtype = action->from_dtype,
                       .wire_dtype = action->from_dtype,
                       .result_dtype = action->from_dtype,
                       .to_dtype = action->to_dtype,
                       .expected_in_place = !action->in_reduction};
    for (int i = 0; i < action->term_count; i++) {
        bool local = action->terms[i].buffer != TSRI_AT_PEER;
        peers[i] = local ? builder->rank : (int)action->terms[i].at;
        if (local)
            add_buffer(builder, action->terms[i], action->from_dtype);
    }
    if (!outbound)
        model.to_buffer = add_buffer(builder, action->to, action->to_dtype);
    tsri_part *part = tsri_builder_new_row(builder, &model);
    if (outbound)
        tsri_builder_send(builder, part, (int)action->to.at);
    else
        tsri_builder_receive(builder, part, action->term_count, peers);
}

void tsri_add_action_stage(tsri_builder *builder, tsri_actions *actions, tsri_group *send_group)
{
    if (!actions->count)
        return;
    qsort(actions->items, actions->count, sizeof *actions->items, compare_actions);
    int most_terms = 0;
    for (size_t i = 0; i < actions->count; i++)
        most_terms = TSRI_MAX(most_terms, actions->items[i].term_count);
    int *peers = tsri_arena_alloc(&actions->arena, (size_t)most_terms * sizeof *peers);
    if (!peers) {
        tsri_builder_note(builder, TSR_ERR_NOMEM);
        return;
    }
    tsri_builder_begin_stage(builder, &(tsri_stage){.step = TSRI_PHASES_STEP,
                                                    .send_group = send_group,
                                                    .scratch_bytes = actions->scratch_bytes});
    for (size_t i = 0; i < actions->count && !tsri_builder_failed(builder); i++) {
        const tsri_action *action = &actions->items[i];
        if (i == 0 || action->when != action[-1].when)
            tsri_builder_begin_phase(builder, (uint32_t)tsri_hash(0, action->when),
                                     action->in_reduction);
        add_action(builder, action, peers);
    }
}
