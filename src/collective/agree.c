/* Before a new shape of call moves data, ranks vote: has any failed, and do all mean the same? */
#include <stdio.h>
#include <string.h>

#include "collective/program.h"

typedef struct vote {
    uint64_t call;
    uint64_t balance; /* What uneven all-to-alls send, less what they receive, as hashes. */
    uint32_t divided;
    uint32_t failed;
} vote;

typedef struct witness {
    uint64_t call;
    int rank;
    char text[TSRI_DESCRIPTION_BYTES];
} witness;

/* What is exchanged after a vote is lost, to say why. */
typedef struct inquiry {
    witness first;
    witness odd; /* The first that differs; its rank is -1 if none does. */
    int failed_rank;
    char failure[512];
} inquiry;

static void merge_votes(void *earlier, const void *later)
{
    vote *a = earlier;
    const vote *b = later;
    a->balance += b->balance;
    a->divided |= b->divided || a->call != b->call;
    a->failed |= b->failed;
}

static void merge_inquiries(void *earlier, const void *later)
{
    inquiry *a = earlier;
    const inquiry *b = later;
    if (a->odd.rank < 0)
        a->odd = a->first.call != b->first.call ? b->first : b->odd;
    if (a->failed_rank < 0) {
        a->failed_rank = b->failed_rank;
        memcpy(a->failure, b->failure, sizeof a->failure);
    }
}

static uint64_t hash_block(size_t request, int from, int to, int64_t count)
{
    return tsri_hash(tsri_hash(request, (uint64_t)from << 32 | (uint64_t)to), (uint64_t)count);
}

static uint64_t balance_of(const tsr_group *group, const tsri_shape *shape)
{
    uint64_t balance = 0;
    for (size_t i = 0; i < shape->request_count; i++) {
        if (!tsri_request_is_ragged(&shape->requests[i]))
            continue;
        const int64_t *counts = shape->counts + shape->requests[i].first_count;
        for (int peer = 0; peer < group->size; peer++)
            balance += hash_block(i, group->rank, peer, counts[peer]) -
                       hash_block(i, peer, group->rank, counts[group->size + peer]);
    }
    return balance;
}

static tsr_status explain(const tsr_group *group, inquiry *found, tsr_status status)
{
    char own[sizeof found->failure];
    memcpy(own, found->failure, sizeof own);
    TSRI_TRY(tsri_control_reduce(group->context, "agreement on a collective", group->size,
                                 group->registered->members, found, sizeof *found,
                                 merge_inquiries));
    if (status != TSR_OK)
        return tsri_fail(status, "%s", own);
    if (found->failed_rank >= 0)
        return tsri_fail(TSR_ERR_PEER, "rank %d failed: %s", found->failed_rank, found->failure);
    if (found->odd.rank < 0)
        return tsri_fail(TSR_ERR_MISMATCH,
                         "%s: some rank's counts are not what its peers' receive_counts expect",
                         found->first.text);
    bool alike = strcmp(found->odd.text, found->first.text) == 0;
    return tsri_fail(TSR_ERR_MISMATCH, "rank %d called %s, and rank %d %s%s", found->odd.rank,
                     found->odd.text, found->first.rank, alike ? "" : "called ",
                     alike ? "differs in its counts, options, group order or later coalesced calls"
                           : found->first.text);
}

tsr_status tsri_program_agree(const tsr_group *group, const tsri_program *program,
                              tsr_status status)
{
    tsr_context *context = group->context;
    uint64_t call = program ? program->signature ^ program->choices : 0;
    inquiry found = {.first = {call, context->rank, ""}, .odd.rank = -1, .failed_rank = -1};
    if (program) {
        memcpy(found.first.text, program->description, sizeof found.first.text);
    } else {
        found.failed_rank = context->rank;
        (void)snprintf(found.failure, sizeof found.failure, "%.*s", (int)sizeof found.failure - 1,
                       tsr_last_error());
    }
    vote result = {call, balance_of(group, &group->calls.shape), 0, !program};
    TSRI_TRY(tsri_control_reduce(
        context, program ? program->description : tsri_request_name(group->calls.shape.requests),
        group->size, group->registered->members, &result, sizeof result, merge_votes));
    return result.failed || result.divided || result.balance ? explain(group, &found, status)
                                                             : TSR_OK;
}
