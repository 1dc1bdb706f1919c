#include "comm/vote.h"

#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "comm/context.h"

/* The ballots of consecutive voters. A vote that passes takes one round of these. */
typedef struct tally {
    uint64_t hash;         /* The first voter's. */
    uint64_t members_hash; /* The first voter's. */
    uint64_t sum;
    uint32_t most;
    uint32_t all_bits;
    uint32_t balance; /* Of the calls that held no vote. */
    int32_t first_rank;
    int32_t failed_rank;        /* The lowest, or INT_MAX. */
    int32_t other_members_rank; /* A rank that expects other voters, or -1. */
    int32_t other_topic_rank;   /* A rank that votes on another topic, or -1. */
    uint8_t topic;              /* The first voter's. */
    bool hashes_differ;
} tally;

static_assert(sizeof(tally) <= TSRI_CONTROL_SHORT_BYTES, "it may meet another rank's barrier");

static void merge_tallies(void *earlier, const void *later)
{
    tally *a = earlier;
    const tally *b = later;
    a->sum += b->sum;
    a->balance += b->balance;
    a->most = TSRI_MAX(a->most, b->most);
    a->all_bits &= b->all_bits;
    a->failed_rank = TSRI_MIN(a->failed_rank, b->failed_rank);
    if (a->other_members_rank < 0)
        a->other_members_rank =
            a->members_hash != b->members_hash ? b->first_rank : b->other_members_rank;
    if (a->other_topic_rank < 0)
        a->other_topic_rank = a->topic != b->topic ? b->first_rank : b->other_topic_rank;
    a->hashes_differ |= b->hashes_differ || a->hash != b->hash;
}

/* Some rank may never hear of this, and its messages would be taken for later ones. So the context
 * fails. */
static tsr_status fail_out_of_step(tsr_context *context, const tally *t, tsr_status status)
{
    if (status != TSR_OK)
        return tsri_context_fail(context, status, NULL);
    if (t->other_topic_rank >= 0)
        status = tsri_out_of_step(t->other_topic_rank == context->rank ? t->first_rank
                                                                       : t->other_topic_rank);
    else if (t->other_members_rank < 0)
        status = tsr_fail(TSR_ERR_MISMATCH, "the ranks made different calls with check_once before "
                                            "this one; the results since then are wrong");
    else if (t->failed_rank != INT_MAX)
        status = tsr_fail(TSR_ERR_PEER, "rank %d failed before it knew the plan's ranks",
                          t->failed_rank);
    else
        status =
            tsr_fail(TSR_ERR_MISMATCH, "rank %d and rank %d differ in the ranks of their meshes",
                     t->other_members_rank, t->first_rank);
    return tsri_context_fail(context, status, NULL);
}

typedef struct failure {
    tsr_status status;
    char message[TSRI_MESSAGE_BYTES];
} failure;

static tsr_status share_failure(const tsri_control *voters, int failed_rank, const failure *own,
                                tsri_ballot *ballot)
{
    failure first = {0};
    if (own && voters->context->rank == failed_rank)
        first = *own;
    TSRI_TRY(tsri_control_broadcast(voters, failed_rank, &first, sizeof first));
    ballot->first_failure = first.status;
    voters->context->health.relayed_rank = failed_rank;
    return tsri_fail(TSR_ERR_PEER, "rank %d failed: %s", failed_rank, first.message);
}

/* The ranks that voted one hash. */
typedef struct hash_count {
    uint64_t hash;
    int32_t first_rank;
    int32_t count;
} hash_count;

/* Counts the first two hashes, in rank order. */
static void merge_counts(void *earlier, const void *later)
{
    hash_count *a = earlier;
    const hash_count *b = later;
    for (int i = 0; i < 2 && b[i].count; i++) {
        hash_count *same = &a[a[0].hash != b[i].hash];
        if (!same->count)
            *same = b[i];
        else if (same->hash == b[i].hash)
            same->count += b[i].count;
    }
}

static tsr_status find_odd_rank(const tsri_control *voters, tsri_ballot *ballot)
{
    hash_count counts[2] = {{ballot->hash, voters->context->rank, 1}};
    TSRI_TRY(tsri_control_reduce(voters, counts, sizeof counts, merge_counts));
    int odd = counts[1].count <= counts[0].count;
    ballot->odd_rank = counts[odd].first_rank;
    ballot->usual_rank = counts[!odd].first_rank;
    return tsri_fail(TSR_ERR_MISMATCH, "%s: rank %d differs from rank %d", voters->purpose,
                     ballot->odd_rank, ballot->usual_rank);
}

static tsr_status count_votes(const tsri_control *voters, const failure *own, tsri_ballot *ballot)
{
    tsr_context *context = voters->context;
    tally t = {.hash = ballot->hash,
               .members_hash = voters->members_hash,
               .sum = ballot->sum,
               .most = ballot->most,
               .all_bits = ballot->all_bits,
               .first_rank = context->rank,
               .failed_rank = own ? context->rank : INT_MAX,
               .other_members_rank = -1,
               .other_topic_rank = -1,
               .topic = (uint8_t)ballot->topic};
    if (context->neighbours)
        t.balance = tsri_audit_balance(context, voters->size, voters->members);
    ballot->first_failure = TSR_OK;
    ballot->odd_rank = ballot->usual_rank = -1;
    TSRI_TRY(tsri_control_reduce(voters, &t, sizeof t, merge_tallies));
    if (ballot->ticket)
        tsri_record_completed(&context->recorder, ballot->ticket);
    ballot->sum = t.sum;
    ballot->most = t.most;
    ballot->all_bits = t.all_bits;
    if (t.other_members_rank >= 0 || t.other_topic_rank >= 0 || t.balance)
        return fail_out_of_step(context, &t,
                                own ? tsr_fail(own->status, "%s", own->message) : TSR_OK);
    if (t.failed_rank != INT_MAX)
        return share_failure(voters, t.failed_rank, own, ballot);
    if (t.hashes_differ)
        return find_odd_rank(voters, ballot);
    return context->neighbours ? tsri_audit_poll(context) : TSR_OK;
}

tsr_status tsri_vote(const tsri_control *voters, tsr_status status, tsri_ballot *ballot)
{
    tsri_ballot blank = {.topic = TSRI_TOPIC_SETUP};
    if (!ballot)
        ballot = &blank;
    if (status == TSR_OK)
        return count_votes(voters, NULL, ballot);
    failure own = {.status = status};
    (void)snprintf(own.message, sizeof own.message, "%s", tsr_last_error());
    (void)count_votes(voters, &own, ballot);
    return tsri_fail(status, "%s", own.message);
}

tsr_status tsri_vote_compare(const tsri_control *voters, const tsri_ballot *ballot, const void *own,
                             size_t bytes, void *pair)
{
    char *usual = (char *)pair + bytes;
    memcpy(pair, own, bytes);
    memcpy(usual, own, bytes);
    TSRI_TRY(tsri_control_broadcast(voters, ballot->odd_rank, pair, bytes));
    return tsri_control_broadcast(voters, ballot->usual_rank, usual, bytes);
}

/* The first vote of a context comes through here. A later release keeps its tally as it is, so that
 * it and this one can tell that their other messages and their plans differ. */
static tsr_status vote_on_release(const tsri_control *voters, tsr_status status)
{
    const int version = tsr_version();
    tsri_ballot ballot = {.topic = TSRI_TOPIC_SETUP, .hash = (uint64_t)version / 100};
    status = tsri_vote(voters, status, &ballot);
    if (ballot.odd_rank < 0)
        return status;
    return tsri_fail(status,
                     "rank %d and rank %d run different releases of Tessera; this rank has %d.%d",
                     ballot.odd_rank, ballot.usual_rank, version / 10000, version / 100 % 100);
}

tsr_status tsri_vote_and_gather(const tsri_control *voters, tsr_status status, const void *own,
                                size_t bytes, void **all)
{
    *all = status == TSR_OK ? tsri_calloc((size_t)voters->size, bytes) : NULL;
    if (status == TSR_OK && !*all)
        status = TSR_ERR_NOMEM;
    status = vote_on_release(voters, status);
    bool memory_lost = false;
    if (status == TSR_OK)
        status = tsri_control_all_gather(voters, own, bytes, *all, &memory_lost);
    if (status == TSR_OK)
        return TSR_OK;
    if (!memory_lost)
        free(*all);
    *all = NULL;
    return status;
}
