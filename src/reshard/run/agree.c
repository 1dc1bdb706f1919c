/* Before data moves, the ranks of a plan vote: has any failed, and do all have the same plan? */
#include <assert.h>
#include <limits.h>
#include <stdio.h>

#include "comm/control.h"
#include "reshard/run/dissent.h"

/* A plan, and who has it. */
typedef struct party {
    uint64_t hash;
    int32_t first_rank;
    int32_t count;
} party;

typedef struct vote {
    party parties[2]; /* The first two plans met, in rank order; `count` is 0 for none. */
    uint64_t members_hash;
    int32_t other_members; /* A rank that expects other voters, or -1. */
    int32_t failed_rank;   /* The lowest, or INT_MAX. */
    int32_t wire_links;    /* The most. */
    bool preparing;        /* Some rank has still to equip its executor. */
    /* Native steps: those that all ranks can run, that all are equipped for, and that any is. */
    uint8_t native;
    uint8_t native_in_all;
    uint8_t native_in_any;
} vote;

static_assert(sizeof(vote) <= TSRI_CONTROL_SHORT_BYTES, "it may meet another rank's barrier");

static void merge_votes(void *earlier, const void *later)
{
    vote *a = earlier;
    const vote *b = later;
    for (const party *p = b->parties; p < b->parties + 2 && p->count; p++) {
        party *same = &a->parties[a->parties[0].hash != p->hash];
        if (!same->count)
            *same = *p;
        else if (same->hash == p->hash)
            same->count += p->count;
    }
    if (a->other_members < 0)
        a->other_members =
            a->members_hash != b->members_hash ? b->parties[0].first_rank : b->other_members;
    a->failed_rank = TSRI_MIN(a->failed_rank, b->failed_rank);
    a->wire_links = TSRI_MAX(a->wire_links, b->wire_links);
    a->preparing |= b->preparing;
    a->native &= b->native;
    a->native_in_all &= b->native_in_all;
    a->native_in_any |= b->native_in_any;
}

static tsr_status judge(const tsri_voters *voters, const tsr_executor *executor, tsr_status status,
                        const vote *result)
{
    tsr_context *context = voters->context;
    if (result->other_members >= 0) {
        /* Some rank may never hear of this, and its messages would be taken for later ones. */
        if (status == TSR_OK && result->failed_rank != INT_MAX)
            status = tsr_fail(TSR_ERR_PEER, "rank %d failed before it knew the plan's ranks",
                              result->failed_rank);
        else if (status == TSR_OK)
            status = tsr_fail(TSR_ERR_MISMATCH,
                              "rank %d and rank %d differ in the ranks of their meshes",
                              result->other_members, result->parties[0].first_rank);
        return tsri_context_fail(context, status, NULL);
    }
    if (result->failed_rank != INT_MAX)
        status = tsri_explain_failure(voters, result->failed_rank, status);
    else if (result->parties[1].count) {
        int odd = result->parties[1].count <= result->parties[0].count;
        status = tsri_explain_mismatch(voters, executor, result->parties[odd].first_rank,
                                       result->parties[!odd].first_rank);
    }
    return status == TSR_OK || context->status != TSR_OK
               ? status
               : tsri_context_report(context, status, NULL);
}

static tsr_status hold_vote(const tsri_voters *voters, tsri_group *group,
                            const tsr_executor *executor, tsr_status status, vote *result)
{
    tsr_context *context = voters->context;
    bool sound = status == TSR_OK;
    uint64_t hash = executor ? executor->plan->hash : 0;
    *result = (vote){
        .parties = {{sound ? hash + executor->flow.device->memory : 0, context->rank, 1}},
        .members_hash = group ? group->hash : tsri_members_hash(voters->size, voters->members),
        .other_members = -1,
        .failed_rank = sound ? INT_MAX : context->rank,
        .wire_links = sound ? executor->wire_links : 0,
        .preparing = sound && !tsri_executor_is_equipped(executor),
        .native = sound ? tsri_native_offer(executor) : 0,
        .native_in_all = sound ? executor->native_steps : 0,
        .native_in_any = sound ? executor->native_steps : 0};
    tsri_ticket ticket = {0};
    if (group)
        ticket = tsri_record_collective(&context->recorder, &group->trace, hash, TSRI_NO_STEP,
                                        (tsri_trace_collective){.op = TSRI_TRACE_AGREE});
    if (!sound) /* If the vote itself fails, this is still the first cause. */
        tsri_record_failure(&context->recorder, status, tsr_last_error(), 0, NULL);
    char own[TSRI_MESSAGE_BYTES];
    if (!sound)
        (void)snprintf(own, sizeof own, "%s", tsr_last_error());
    tsr_status voted = tsri_control_reduce(context, "agreement on a plan", voters->size,
                                           voters->members, result, sizeof *result, merge_votes);
    if (!sound)
        tsr_fail(status, "%s", own);
    if (voted != TSR_OK)
        return sound ? voted : status;
    tsri_record_completed(&context->recorder, &ticket);
    return judge(voters, executor, status, result);
}

/* Works with no memory and with bad arguments, since those are among the things voted on. */
static tsri_voters find_voters(tsr_context *context, size_t count, const tsr_move *moves)
{
    bool known = moves != NULL;
    for (size_t i = 0; known && i < count; i++)
        known = moves[i].from && moves[i].to;
    if (!known)
        return (tsri_voters){context, context->size, context->world->members};
    return (tsri_voters){context,
                         tsri_moves_members(count, moves, context->size, context->member_buffer),
                         context->member_buffer};
}

/* Without the group the vote would go unrecorded here, and this rank's numbers would trail the
 * others' for good. NULL if there is no memory even for that. */
static tsri_group *group_after_failure(const tsri_voters *voters, tsr_status status)
{
    char own[TSRI_MESSAGE_BYTES];
    tsri_group *group;
    (void)snprintf(own, sizeof own, "%s", tsr_last_error());
    (void)tsri_group_find(voters->context, voters->size, voters->members, &group);
    tsr_fail(status, "%s", own);
    return group;
}

tsr_status tsri_executor_agree(tsr_context *context, tsr_executor *executor, tsr_status status,
                               size_t count, const tsr_move *moves)
{
    tsri_group *group = executor ? executor->group : NULL;
    if (status == TSR_OK && !group)
        return TSR_OK;
    tsri_voters voters = group ? (tsri_voters){context, group->size, group->members}
                               : find_voters(context, count, moves);
    if (!group) {
        if (tsri_member_index(voters.size, voters.members, context->rank) < 0)
            return status;
        group = group_after_failure(&voters, status);
    }
    vote result;
    TSRI_TRY(hold_vote(&voters, group, executor, status, &result));
    /* A cached executor may now meet ranks whose strides rule out a native step, or allow one. */
    bool settled = result.native_in_all == result.native && result.native_in_any == result.native;
    if ((!result.preparing && settled) || !executor)
        return status;
    TSRI_TRY(tsri_native_connect(executor, result.native));
    if (!tsri_executor_is_equipped(executor) || executor->native_steps != result.native)
        status = tsri_executor_equip(executor, result.wire_links, result.native);
    if (status == TSR_OK && executor->tensors.checked)
        status = tsri_native_check(executor);
    return hold_vote(&voters, group, executor, status, &result);
}

tsr_status tsr_reshard_decline(tsr_context *context, size_t count, const tsr_move *moves,
                               tsr_status failure)
{
    TSRI_REQUIRE(context);
    if (failure == TSR_OK)
        return tsri_fail(TSR_ERR_INVALID, "%s: the failure is TSR_OK", __func__);
    return context->status == TSR_OK ? tsri_executor_agree(context, NULL, failure, count, moves)
                                     : failure;
}
