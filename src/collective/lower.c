/* From steps to actions. Calls in place, narrow floats and coalescing are handled here, so that no
 * algorithm need know of them. */
#include "base/dtype.h"
#include "collective/dynamic.h"
#include "collective/steps.h"

enum {
    SCRATCH_ALIGNMENT = 128
};

/* An action's time is its segment, then one of these or one more than its round. */
static const uint64_t before_rounds = 0;
static const uint64_t after_rounds = UINT32_MAX;

typedef struct lowering {
    const tsr_group *group;
    const tsri_compiled *compiled;
    tsri_actions *actions;
    tsri_action model;                         /* What the call's actions share. */
    tsri_address starts[TSR_AREA_SCRATCH + 1]; /* By area. */
} lowering;

static tsri_address *add_action(lowering *l, tsri_action action)
{
    tsri_actions *actions = l->actions;
    tsri_action *items =
        tsri_grow(actions->items, &actions->capacity, actions->count + 1, sizeof *items);
    if (!items)
        return NULL;
    actions->items = items;
    tsri_address *terms =
        tsri_arena_alloc(&actions->arena, (size_t)action.term_count * sizeof *terms);
    action.terms = terms;
    action.order = actions->count;
    items[actions->count] = action;
    actions->count += terms != NULL;
    return terms;
}

static tsr_status add_copy(lowering *l, tsri_action action, tsri_address to, tsri_address from)
{
    if (!action.count)
        return TSR_OK;
    action.to = to;
    action.term_count = 1;
    tsri_address *term = add_action(l, action);
    if (!term)
        return TSR_ERR_NOMEM;
    *term = from;
    return TSR_OK;
}

static tsri_address buffer_of(size_t index, tsr_area area)
{
    return (tsri_address){(int64_t)tsri_buffer_index(index, area), 0};
}

static tsri_address take_scratch(lowering *l, int64_t count)
{
    tsri_address start = {TSRI_IN_SCRATCH, (int64_t)l->actions->scratch_bytes};
    uint64_t bytes = (uint64_t)count * tsr_dtype_size(l->model.from_dtype);
    l->actions->scratch_bytes = TSRI_MIN(
        l->actions->scratch_bytes + tsri_round_up(bytes, SCRATCH_ALIGNMENT), INT64_MAX / 2);
    return start;
}

/* Has the steps use scratch for a buffer of the caller's, which is copied before or after them. */
static tsr_status use_scratch_for(lowering *l, const tsri_noted_call *noted, tsr_area area)
{
    tsri_address callers = l->starts[area];
    tsri_action copy = l->model;
    copy.count = noted->lengths[area];
    l->starts[area] = take_scratch(l, copy.count);
    if (area == TSR_AREA_INPUT) {
        copy.when += before_rounds;
        copy.from_dtype = noted->dtype;
        return add_copy(l, copy, l->starts[area], callers);
    }
    copy.when += after_rounds;
    copy.to_dtype = noted->dtype;
    return add_copy(l, copy, callers, l->starts[area]);
}

static tsri_address locate(const lowering *l, tsr_place place)
{
    if (place.area == TSR_AREA_PEER)
        return (tsri_address){TSRI_AT_PEER, l->group->ranks[place.at]};
    tsri_address address = l->starts[place.area];
    address.at += place.at * (int64_t)tsr_dtype_size(l->model.from_dtype);
    return address;
}

static tsr_status lower_steps(lowering *l, const tsri_noted_call *noted, const tsr_steps *steps,
                              bool widens)
{
    bool in_place = noted->in_place && !widens && tsri_steps_work_in_place(steps);
    if (widens || noted->in_place != in_place)
        TSRI_TRY(use_scratch_for(l, noted, TSR_AREA_INPUT));
    if (widens)
        TSRI_TRY(use_scratch_for(l, noted, TSR_AREA_OUTPUT));
    l->starts[TSR_AREA_SCRATCH] = take_scratch(l, steps->scratch_length);
    for (const tsri_step *step = steps->items; step < steps->items + steps->count; step++) {
        if (in_place && tsri_step_is_idle_in_place(steps, step))
            continue;
        tsri_action action = l->model;
        action.when += 1 + (uint64_t)step->round;
        action.to = locate(l, step->to);
        action.term_count = step->term_count;
        action.count = step->count;
        action.reduces = step->reduces;
        tsri_address *terms = add_action(l, action);
        if (!terms)
            return TSR_ERR_NOMEM;
        for (int i = 0; i < step->term_count; i++)
            terms[i] = locate(l, tsri_step_terms(steps, step)[i]);
    }
    return TSR_OK;
}

/* Calls of one built-in algorithm share their rounds, and so their messages. The rest take turns.
 */
static uint64_t segment_of(const tsri_compiled *compiled, size_t index)
{
    size_t first = compiled->entries[index]->built_in ? 0 : index;
    while (compiled->entries[first] != compiled->entries[index])
        first++;
    return (uint64_t)first << 32;
}

static tsr_status lower_collective(lowering *l, size_t index)
{
    const tsri_call_key *key = &l->compiled->key;
    const tsri_noted_call *noted = &key->noted[index];
    const tsri_algorithm_entry *entry = l->compiled->entries[index];
    tsr_call call;
    TSRI_TRY(tsri_noted_to_call(l->group, noted, key->counts, &call));
    /* Totals on their way must not be rounded to a narrow type. */
    bool rounds = call.op == TSR_SUM || call.op == TSR_PROD || call.op == TSR_AVG;
    bool reduces = tsri_collective_reduces(call.collective);
    if (reduces && rounds && entry->algorithm.regroups)
        call.dtype = tsri_dtype_accumulator(call.dtype);
    l->model = (tsri_action){.when = segment_of(l->compiled, index),
                             .from_dtype = call.dtype,
                             .to_dtype = call.dtype,
                             .op = call.op,
                             .in_reduction = reduces};
    for (tsr_area area = TSR_AREA_INPUT; area <= TSR_AREA_OUTPUT; area++)
        l->starts[area] = buffer_of(index, area);
    tsr_steps steps;
    tsr_status status = tsri_steps_list(&entry->algorithm, &call, l->group->on_wire, &steps);
    if (status == TSR_OK)
        status = lower_steps(l, noted, &steps, call.dtype != noted->dtype);
    tsri_steps_finish(&steps);
    return status;
}

/* Moves `*index` to this rank's next transfer of a kind with itself. False if there is none. */
static bool find_own(const lowering *l, int kind, size_t *index)
{
    const tsri_call_key *key = &l->compiled->key;
    while (*index < key->noted_count &&
           (key->noted[*index].kind != kind || key->noted[*index].peer != l->group->rank))
        ++*index;
    return *index < key->noted_count;
}

static tsri_action transfer_of(const tsri_noted_call *noted)
{
    return (tsri_action){
        .count = noted->count, .from_dtype = noted->dtype, .to_dtype = noted->dtype};
}

static tsr_status lower_transfers(lowering *l)
{
    const tsri_noted_call *noted = l->compiled->key.noted;
    for (size_t i = 0; i < l->compiled->key.noted_count; i++) {
        tsri_address peer = locate(l, (tsr_place){TSR_AREA_PEER, noted[i].peer});
        bool sends = noted[i].kind == TSRI_SEND;
        if (noted[i].peer != l->group->rank)
            TSRI_TRY(add_copy(l, transfer_of(&noted[i]),
                              sends ? peer : buffer_of(i, TSR_AREA_OUTPUT),
                              sends ? buffer_of(i, TSR_AREA_INPUT) : peer));
    }
    for (size_t send = 0, receive = 0;; send++, receive++) {
        bool sent = find_own(l, TSRI_SEND, &send);
        bool received = find_own(l, TSRI_RECEIVE, &receive);
        if (!sent && !received)
            return TSR_OK;
        if (sent != received || noted[send].count != noted[receive].count ||
            noted[send].dtype != noted[receive].dtype)
            return tsri_fail(TSR_ERR_INVALID, "a rank's send to itself must be coalesced with a "
                                              "receive of the same count and type");
        TSRI_TRY(add_copy(l, transfer_of(&noted[send]), buffer_of(receive, TSR_AREA_OUTPUT),
                          buffer_of(send, TSR_AREA_INPUT)));
    }
}

tsr_status tsri_lower_calls(const tsr_group *group, const tsri_compiled *compiled,
                            tsri_actions *actions)
{
    lowering l = {.group = group, .compiled = compiled, .actions = actions};
    if (tsri_noted_is_transfer(compiled->key.noted))
        return lower_transfers(&l);
    for (size_t i = 0; i < compiled->key.noted_count; i++)
        if (!tsri_algorithm_is_native(compiled->entries[i]) && !tsri_is_dynamic(compiled, i))
            TSRI_TRY(lower_collective(&l, i));
    return TSR_OK;
}
