/* Choosing a call's algorithm, from nothing but what all ranks see alike. */
#include "base/dtype.h"
#include "base/integer.h"
#include "collective/registry.h"

/* The defaults' thresholds. */
enum {
    ONE_SHOT_BYTES = 16 << 10, /* That a rank receives: beyond this a second round pays. */
    FEW_RANKS = 16,
    SMALL_BLOCK_BYTES = 4 << 10, /* A message between nodes that is mostly overhead. */
    RING_BLOCK_BYTES = 1 << 20
};

typedef struct choice {
    const tsr_group *group;
    const tsr_call *call;
    bool native_reductions;
} choice;

/* Why the algorithm cannot carry out the call; NULL if it can. */
static const char *refusal(const choice *c, const tsri_algorithm_entry *entry)
{
    const tsr_call *call = c->call;
    const tsr_algorithm *algorithm = &entry->algorithm;
    if (algorithm->regroups && tsri_collective_reduces(call->collective)) {
        if (call->reproducible && tsri_dtype_is_inexact(call->dtype))
            return "regroups terms, so it is not reproducible";
        if (call->op == TSR_AVG && !entry->averages)
            return "regroups terms, so it cannot average them";
    }
    if (tsri_algorithm_is_native(entry) &&
        !tsri_native_accepts(c->group, call, c->native_reductions))
        return "needs NCCL, even blocks in ascending rank order, and a reduction that NCCL has";
    if (algorithm->accepts && !algorithm->accepts(algorithm->user, call))
        return "does not accept this call";
    return NULL;
}

static const tsri_algorithm_entry *if_able(const choice *c, const char *name)
{
    const tsri_algorithm_entry *entry =
        name ? tsri_algorithm_named(c->group->state, c->call->collective, name) : NULL;
    return entry && !refusal(c, entry) ? entry : NULL;
}

static const tsri_algorithm_entry *newest_added(const choice *c)
{
    const tsr_group *group = c->group;
    const tsr_call *call = c->call;
    const tsri_algorithm_entry *newest = NULL;
    for (const tsri_algorithm_entry *entry = group->state->added; entry; entry = entry->next) {
        const tsr_algorithm *algorithm = &entry->algorithm;
        if (algorithm->collective == call->collective && algorithm->max_bytes &&
            call->bytes >= algorithm->min_bytes && call->bytes <= algorithm->max_bytes &&
            !refusal(c, entry))
            newest = entry;
    }
    return newest;
}

/* Peers read a root's buffer side by side, so only links gain from splitting a broadcast. The root
 * of a reduce on two ranks receives as much either way. */
static bool gains_from_splitting(const tsr_call *call)
{
    if (call->collective == TSR_BROADCAST)
        return call->node_count > 2;
    return call->size > (call->collective == TSR_REDUCE ? 2 : 1);
}

static const tsri_algorithm_entry *by_default(const choice *c)
{
    const tsr_group *group = c->group;
    const tsr_call *call = c->call;
    uint64_t size = (uint64_t)call->size;
    bool whole = tsri_collective_is_whole(call->collective);
    uint64_t block = call->bytes / size;
    uint64_t message = whole ? call->bytes : block;
    bool small = message <= ONE_SHOT_BYTES / size && size <= FEW_RANKS;
    bool clustered = call->node_count > 1 && call->node_count < call->size;
    bool rooted_blocks = call->collective == TSR_GATHER || call->collective == TSR_SCATTER;
    /* Each block has one source and one target, so a detour can save messages but no bytes. */
    bool personal = call->collective == TSR_ALL_TO_ALL || rooted_blocks;
    bool aggregates = !personal || (block < SMALL_BLOCK_BYTES && size > FEW_RANKS);
    bool splits = whole && !small && gains_from_splitting(call);
    const char *const preferences[] = {
        size > 1 && !(group->context->devices[call->memory].uses_peers && call->node_count == 1)
            ? "native"
            : NULL,
        clustered && !small && aggregates ? "two_level" : NULL,
        call->node_count > FEW_RANKS && block >= RING_BLOCK_BYTES && !rooted_blocks ? "ring" : NULL,
        splits ? "two_phase" : NULL,
        "one_shot",
    };
    const tsri_algorithm_entry *entry = NULL;
    for (size_t i = 0; !entry && i < TSRI_COUNT(preferences); i++)
        entry = if_able(c, preferences[i]);
    return entry;
}

/* A selector that was written for the first five collectives may answer for a later one with the
 * name of another's algorithm. That leaves the choice to Tessera. */
static bool is_meant_for_another(const tsri_coll_state *state, tsr_collective collective,
                                 const char *name)
{
    if (collective <= TSR_BROADCAST || tsri_algorithm_named(state, collective, name))
        return false;
    for (tsr_collective other = TSR_ALL_GATHER; other <= TSR_BROADCAST; other++)
        if (tsri_algorithm_named(state, other, name))
            return true;
    return false;
}

tsr_status tsri_algorithm_choose(const tsr_group *group, const tsr_call *call,
                                 const tsri_noted_call *noted, const tsri_algorithm_entry **out)
{
    const choice c = {group, call, noted->native_reductions};
    const tsri_algorithm_entry *named = noted->entry;
    const tsri_coll_state *state = group->state;
    const char *selected =
        !named && state->selector ? state->selector(state->selector_user, call) : NULL;
    if (selected && !is_meant_for_another(state, call->collective, selected))
        TSRI_TRY(tsri_algorithm_find(state, call->collective, selected, &named));
    const char *reason = named ? refusal(&c, named) : NULL;
    if (reason)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "algorithm \"%s\" %s", named->algorithm.name, reason);
    *out = named;
    if (!*out)
        *out =
            if_able(&c, tsri_tuning_choice(&state->tuning, group->topologies[call->memory], call));
    if (!*out)
        *out = newest_added(&c);
    if (!*out)
        *out = by_default(&c);
    return TSR_OK;
}
