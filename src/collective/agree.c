/* Before a new call moves data, the ranks check that none has failed and that all make that call.
 */
#include <string.h>

#include "collective/compiled.h"

static uint64_t hash_block(size_t request, int from, int to, int64_t count)
{
    return tsri_hash(tsri_hash(request, (uint64_t)from << 32 | (uint64_t)to), (uint64_t)count);
}

/* What uneven all-to-alls send, less what they receive, as hashes. Over all ranks it is 0. */
static uint64_t balance_of(const tsr_group *group, const tsri_call_key *key)
{
    uint64_t balance = 0;
    for (size_t i = 0; i < key->request_count; i++) {
        if (!tsri_request_is_ragged(&key->requests[i]))
            continue;
        const int64_t *counts = key->counts + key->requests[i].first_count;
        for (int peer = 0; peer < group->size; peer++)
            balance += hash_block(i, group->rank, peer, counts[peer]) -
                       hash_block(i, peer, group->rank, counts[group->size + peer]);
    }
    return balance;
}

static tsr_status explain_mismatch(const tsri_control *voters, const tsri_ballot *ballot,
                                   const tsri_compiled *compiled)
{
    char calls[2][sizeof compiled->description];
    TSRI_TRY(tsri_vote_compare(voters, ballot, compiled->description, sizeof *calls, calls));
    bool alike = strcmp(calls[0], calls[1]) == 0;
    return tsri_fail(TSR_ERR_MISMATCH, "rank %d called %s, and rank %d %s%s", ballot->odd_rank,
                     calls[0], ballot->usual_rank, alike ? "" : "called ",
                     alike ? "differs in its counts, options, group order or later coalesced calls"
                           : calls[1]);
}

tsr_status tsri_agree_on_calls(const tsr_group *group, const tsri_compiled *compiled,
                               tsr_status status)
{
    const tsri_call_key *key = &group->calls.key;
    tsri_control voters =
        tsri_control_over(group->context, group->registered,
                          compiled ? compiled->description : tsri_request_name(key->requests));
    tsri_ballot ballot = {.topic = TSRI_TOPIC_COLLECTIVE,
                          .hash = compiled ? compiled->signature ^ compiled->choices : 0,
                          .sum = balance_of(group, key)};
    status = tsri_vote(&voters, status, &ballot);
    if (!compiled || group->context->status != TSR_OK)
        return status;
    if (status == TSR_ERR_MISMATCH)
        return explain_mismatch(&voters, &ballot, compiled);
    if (status == TSR_OK && ballot.sum)
        return tsri_fail(TSR_ERR_MISMATCH,
                         "%s: some rank's counts are not what its peers' receive_counts expect",
                         compiled->description);
    return status;
}
