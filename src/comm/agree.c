#include "comm/agree.h"

#include "base/status.h"
#include "comm/caller.h"
#include "comm/lock.h"
#include "comm/vote.h"

tsr_status tsri_context_agree(tsr_context *context, const char *purpose, tsr_status status,
                              uint64_t hash, const char *hashed)
{
    TSRI_TRY(tsri_check_thread_for(context, context->world));
    tsri_control voters = tsri_control_over(context, context->world, purpose);
    tsri_ballot ballot = {.topic = TSRI_TOPIC_SETUP, .hash = hash};
    tsr_status result = tsri_vote(&voters, status, &ballot);
    if (status == TSR_OK && result == TSR_ERR_MISMATCH && ballot.odd_rank >= 0)
        return tsri_fail(TSR_ERR_MISMATCH, "rank %d and rank %d differ in %s", ballot.odd_rank,
                         ballot.usual_rank, hashed);
    return result;
}

tsr_status tsr_context_decline(tsr_context *context, tsr_status failure)
{
    TSRI_REQUIRE(context);
    if (failure == TSR_OK)
        return tsri_fail(TSR_ERR_INVALID, "%s: the failure is TSR_OK", __func__);
    TSRI_LOCK(context);
    if (context->status != TSR_OK)
        return failure;
    TSRI_TRY(tsri_context_check(context));
    return tsri_context_agree(context, "a declined call", failure, 0, "");
}
