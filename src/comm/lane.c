#include "comm/lane.h"

#include "base/integer.h"
#include "base/memory.h"
#include "comm/context.h"
#include "comm/shm/backlog.h"

static tsr_status open_mailboxes(tsr_context *context)
{
    if (context->lane_mailboxes || !context->peer_count)
        return TSR_OK;
    tsri_mailbox *all = tsri_calloc((size_t)context->peer_count * TSRI_LANE_MAILBOXES, sizeof *all);
    if (!all)
        return TSR_ERR_NOMEM;
    tsr_status status =
        tsri_peers_connect_lanes(context->peer_count, context->peers, context->rank, all);
    if (status == TSR_OK)
        context->lane_mailboxes = all;
    else
        free(all);
    return status;
}

tsr_status tsri_group_lane_open(tsr_context *context, tsri_group *group, tsri_group_lane **out)
{
    *out = group->lane;
    if (*out)
        return TSR_OK;
    /* A transport that is not the host's net, as NCCL's is not, may have no tags. */
    for (int i = 0; i < group->size && !context->devices[TSR_MEMORY_HOST].net; i++)
        if (group->members[i] != context->rank && !tsri_context_peer(context, group->members[i]))
            return tsri_unreachable(group->members[i]);
    TSRI_TRY(open_mailboxes(context));
    tsri_group_lane *lane = tsri_calloc(1, sizeof *lane);
    if (!lane)
        return TSR_ERR_NOMEM;
    lane->id = tsri_hash(group->hash, (uint64_t)group->size) | UINT64_C(1) << 63;
    tsri_recorder_add_group(&context->recorder, group->size, group->members, &lane->trace);
    lane->trace.name = lane->id;
    *out = group->lane = lane;
    return TSR_OK;
}

tsr_status tsri_transfer_lanes_open(tsr_context *context)
{
    TSRI_TRY(open_mailboxes(context));
    if (!context->transfer_lanes)
        context->transfer_lanes = tsri_calloc(2 * (size_t)context->size, sizeof(tsri_lane));
    return context->transfer_lanes ? TSR_OK : TSR_ERR_NOMEM;
}

tsri_lane *tsri_transfer_lane(const tsr_context *context, int peer, bool outbound)
{
    return &context->transfer_lanes[2 * peer + outbound];
}

void tsri_lanes_finish(tsr_context *context)
{
    for (tsri_group *group = context->groups; group; group = group->next) {
        if (group->lane)
            tsri_reduction_job_free(group->lane->reduction);
        free(group->lane);
    }
    for (int i = 0; context->lane_mailboxes && i < context->peer_count; i++)
        tsri_backlogs_finish(&context->peers[i]);
    tsri_inbox_finish(&context->inbox);
    free(context->transfer_lanes);
    free(context->lane_mailboxes);
}
