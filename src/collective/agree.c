/* Before a new call moves data, the ranks check that none has failed and that all make that call.
 */
#include <string.h>

#include "collective/compiled.h"
#include "collective/counts.h"

enum {
    BUCKETS = TSRI_CONTROL_RECORD_BYTES / sizeof(uint64_t)
};

/* Some consecutive blocks of a batch. Blocks are numbered by call, then sender, then receiver.
 */
typedef struct block_range {
    uint64_t first;
    uint64_t bucket_length;
    size_t bucket_count;
} block_range;

static void add_block(block_range range, uint64_t block, int64_t count, bool sent, uint64_t *sums)
{
    uint64_t bucket = (block - range.first) / range.bucket_length;
    if (block >= range.first && bucket < range.bucket_count)
        sums[bucket] += tsri_block_balance(block, count, sent);
}

/* Adds to each bucket what uneven all-to-alls send, less what they receive, as hashes. Over all
 * ranks a bucket's sum is 0 if the two ends of each of its blocks agree. A dynamic call checks its
 * own. */
static void sum_blocks(const tsr_group *group, block_range range, uint64_t *sums)
{
    const tsri_call_key *key = &group->calls.key;
    uint64_t size = (uint64_t)group->size;
    uint64_t own = (uint64_t)group->rank;
    for (size_t i = 0; i < key->noted_count; i++) {
        if (!tsri_noted_is_ragged(&key->noted[i]) || key->noted[i].dynamic)
            continue;
        const int64_t *counts = key->counts + key->noted[i].first_count;
        for (uint64_t peer = 0; peer < size; peer++) {
            add_block(range, (i * size + own) * size + peer, counts[peer], true, sums);
            add_block(range, (i * size + peer) * size + own, counts[size + peer], false, sums);
        }
    }
}

uint64_t tsri_block_sum(const tsr_group *group)
{
    uint64_t sum = 0;
    sum_blocks(group, (block_range){0, UINT64_MAX, 1}, &sum);
    return sum;
}

static void merge_sums(void *earlier, const void *later)
{
    for (size_t i = 0; i < BUCKETS; i++)
        ((uint64_t *)earlier)[i] += ((const uint64_t *)later)[i];
}

/* Collective: finds the first block whose two ends disagree. Each round keeps one bucket, so one
 * call on 16,384 ranks takes five rounds. Nothing is allocated. */
static tsr_status find_wrong_block(const tsri_control *voters, const tsr_group *group,
                                   uint64_t *block)
{
    uint64_t size = (uint64_t)group->size;
    block_range range = {0, group->calls.key.noted_count * size * size, BUCKETS};
    while (range.bucket_length > 1) {
        uint64_t sums[BUCKETS] = {0};
        range.bucket_length = (range.bucket_length + BUCKETS - 1) / BUCKETS;
        sum_blocks(group, range, sums);
        TSRI_TRY(tsri_control_reduce(voters, sums, sizeof sums, merge_sums));
        for (size_t i = 0; i < BUCKETS - 1 && !sums[i]; i++)
            range.first += range.bucket_length;
    }
    *block = range.first;
    return TSR_OK;
}

static tsr_status explain_counts(const tsri_control *voters, const tsr_group *group,
                                 const tsri_compiled *compiled)
{
    uint64_t block;
    TSRI_TRY(find_wrong_block(voters, group, &block));
    const tsri_call_key *key = &group->calls.key;
    uint64_t size = (uint64_t)group->size;
    size_t batch_index = block / size / size;
    int from = (int)(block / size % size);
    int to = (int)(block % size);
    const int64_t *counts = key->counts + key->noted[batch_index].first_count;
    int64_t sent = counts[to];
    int64_t expected = counts[group->size + from];
    TSRI_TRY(tsri_control_broadcast(voters, group->ranks[from], &sent, sizeof sent));
    TSRI_TRY(tsri_control_broadcast(voters, group->ranks[to], &expected, sizeof expected));
    tsri_count_fault fault = {TSRI_WRONG_COUNT, from, to, batch_index, sent, expected};
    return tsri_explain_count_fault(group, compiled->description, key->noted_count, &fault);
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
                          compiled ? compiled->description : tsri_noted_name(key->noted));
    tsri_ballot ballot = {.topic = TSRI_TOPIC_COLLECTIVE,
                          .hash = compiled ? compiled->signature ^ compiled->choices : 0};
    ballot.sum = tsri_block_sum(group);
    status = tsri_vote(&voters, status, &ballot);
    if (!compiled || group->context->status != TSR_OK)
        return status;
    if (status == TSR_ERR_MISMATCH)
        return explain_mismatch(&voters, &ballot, compiled);
    return status == TSR_OK && ballot.sum ? explain_counts(&voters, group, compiled) : status;
}
