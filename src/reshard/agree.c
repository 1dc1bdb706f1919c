/* Before data moves, the ranks of a plan check that none has failed and that all have the same
 * plan, and settle on one configuration for their runs. */
#include <stdio.h>

#include "comm/caller.h"
#include "comm/lock.h"
#include "reshard/executor.h"

static const char purpose[] = "agreement on a plan";

static uint64_t hash_config(tsri_run_config config)
{
    return tsri_hash(config.chunk_bytes, tsri_run_config_flags(config)) | 1;
}

/* The sum shows whether every rank is already prepared with the configuration that wins. */
static tsri_ballot fill_ballot(const tsr_executor *executor)
{
    const tsri_run *run = executor->run;
    tsri_run_config proposal = tsri_run_propose(run);
    return (tsri_ballot){.topic = TSRI_TOPIC_PLAN,
                         .hash = tsri_executor_hash(executor),
                         .sum = tsri_run_is_ready(run) ? hash_config(tsri_run_get_config(run)) : 0,
                         .most = UINT32_MAX - proposal.chunk_bytes,
                         .all_bits = tsri_run_config_flags(proposal)};
}

/* `group` is NULL only on a rank that has failed. */
static tsr_status hold_vote(const tsri_control *voters, tsri_group *group,
                            const tsr_executor *executor, tsr_status status, tsri_ballot *ballot)
{
    tsr_context *context = voters->context;
    bool sound = status == TSR_OK;
    *ballot = sound ? fill_ballot(executor) : (tsri_ballot){.topic = TSRI_TOPIC_PLAN};
    tsri_ticket ticket = {0};
    if (group)
        ticket = tsri_record_collective(&context->recorder, &group->trace,
                                        executor ? executor->plan->hash : 0, TSRI_NO_STEP,
                                        (tsri_trace_collective){.op = TSRI_TRACE_AGREE});
    if (!sound) /* If the vote itself fails, this is still the first cause. */
        tsri_record_failure(&context->recorder, status, tsr_last_error(), 0, NULL);
    ballot->ticket = &ticket;
    status = tsri_vote(voters, status, ballot);
    ballot->ticket = NULL;
    if (sound && status == TSR_ERR_MISMATCH && context->status == TSR_OK)
        status = tsri_executor_explain_mismatch(executor, voters, ballot);
    return status == TSR_OK || context->status != TSR_OK
               ? status
               : tsri_context_report(context, status, NULL);
}

/* A rank that failed before it knew its group votes all the same. This works with no memory and
 * with bad arguments, since those are among the things voted on. */
static tsr_status vote_without_group(tsr_context *context, const tsr_executor *executor,
                                     tsr_status status, size_t count, const tsr_move *moves)
{
    bool known = moves != NULL;
    for (size_t i = 0; known && i < count; i++)
        known = moves[i].from && moves[i].to;
    tsri_control voters = tsri_control_over(context, context->world, purpose);
    if (known) {
        voters.size = tsri_moves_members(count, moves, context->size, context->member_buffer);
        voters.members = context->member_buffer;
        voters.members_hash = tsri_members_hash(voters.size, voters.members);
    }
    if (tsri_member_index(voters.size, voters.members, context->rank) < 0)
        return status;
    TSRI_TRY(tsri_check_thread(context, voters.size, voters.members));
    /* Without the group the vote would go unrecorded here, and this rank's sequence numbers would
     * trail the others' for good. */
    char own[TSRI_MESSAGE_BYTES];
    tsri_group *group;
    (void)snprintf(own, sizeof own, "%s", tsr_last_error());
    (void)tsri_group_find(context, voters.size, voters.members, &group);
    tsri_ballot ballot;
    (void)tsr_fail(status, "%s", own);
    return hold_vote(&voters, group, executor, status, &ballot);
}

tsr_status tsri_executor_prepare(tsr_executor *executor, tsri_run_config config)
{
    tsri_run *run = executor->run;
    size_t limit = executor->plan->opts.scratch_limit;
    if (!tsri_run_has_config(run, config)) {
        TSRI_TRY(tsri_run_configure(run, config));
        if (executor->cache && limit)
            tsri_cache_make_room(executor->cache, executor->context, run, limit);
        TSRI_TRY(tsri_run_get_scratch(run));
    }
    return tsri_executor_check_alignment(executor);
}

tsr_status tsri_executor_agree(tsr_context *context, tsr_executor *executor, tsr_status status,
                               size_t count, const tsr_move *moves)
{
    tsri_group *group = executor ? executor->group : NULL;
    if (!group)
        return status == TSR_OK ? TSR_OK
                                : vote_without_group(context, executor, status, count, moves);
    TSRI_TRY(tsri_check_thread_for(context, group));
    tsri_control voters = tsri_control_over(context, group, purpose);
    tsri_ballot ballot;
    TSRI_TRY(hold_vote(&voters, group, executor, status, &ballot));
    /* A cached executor may now meet ranks whose strides call for another configuration. */
    tsri_run_config config = tsri_run_config_from(UINT32_MAX - ballot.most, ballot.all_bits);
    if (ballot.sum == hash_config(config) * (uint64_t)group->size)
        return TSR_OK;
    TSRI_TRY(tsri_run_connect(executor->run, config));
    return hold_vote(&voters, group, executor, tsri_executor_prepare(executor, config), &ballot);
}

tsr_status tsr_reshard_decline(tsr_context *context, size_t count, const tsr_move *moves,
                               tsr_status failure)
{
    TSRI_REQUIRE(context);
    if (failure == TSR_OK)
        return tsri_fail(TSR_ERR_INVALID, "%s: the failure is TSR_OK", __func__);
    TSRI_LOCK(context);
    return context->status == TSR_OK ? tsri_executor_agree(context, NULL, failure, count, moves)
                                     : failure;
}
