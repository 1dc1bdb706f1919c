/* A request as a job: the vote on a new shape, then the run.
 *
 * One reduction both compares the calls and settles their tag, and nothing here waits. */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "collective/dynamic.h"
#include "collective/started.h"

enum {
    MOST_VOTES = 256 /* Each tries another tag. */
};

/* What a rank votes, and then the tally of all. */
typedef struct ballot {
    uint64_t hash;
    uint64_t block_sum;
    int32_t rank;       /* The first voter. */
    int32_t other_rank; /* The first with another hash, or -1. */
    bool tag_is_free;   /* On every voter. */
    char call[TSRI_RUN_NAME_BYTES];
    char other_call[TSRI_RUN_NAME_BYTES];
} ballot;

static_assert(sizeof(ballot) <= TSRI_LANE_RECORD_BYTES, "a lane carries no more");

static void merge_ballots(void *earlier, const void *later)
{
    ballot *a = earlier;
    const ballot *b = later;
    a->block_sum += b->block_sum;
    a->tag_is_free &= b->tag_is_free;
    if (a->other_rank >= 0)
        return;
    bool differs = a->hash != b->hash;
    a->other_rank = differs ? b->rank : b->other_rank;
    memcpy(a->other_call, differs ? b->call : b->other_call, sizeof a->other_call);
}

static const char *name_of(const tsr_request *request)
{
    return request->compiled ? request->compiled->description : "barrier";
}

/* It covers the algorithms, so a new choice of them is voted on again. */
static uint64_t hash_of(const tsr_request *request)
{
    const tsri_compiled *compiled = request->compiled;
    return compiled ? (compiled->signature ^ compiled->choices) | UINT64_C(1) << 63 : 0;
}

static tsri_agreed_call *agreement_of(const tsr_request *request)
{
    return &request->group->agreed_in_lane[hash_of(request) % TSRI_AGREED_CALLS];
}

static bool is_agreed(const tsr_request *request)
{
    return request->compiled && agreement_of(request)->signature == hash_of(request);
}

/* Members try the same tag, which a hash selects so that lanes seldom compete for one. */
static void begin_vote(tsr_request *request)
{
    const tsr_group *group = request->group;
    tsr_context *context = group->context;
    bool needs_tag = request->compiled && !is_agreed(request) && context->transport.send;
    uint64_t choice = tsri_hash(hash_of(request), (uint64_t)request->votes++);
    request->tried_tag = needs_tag ? tsri_tag_try(context, choice) : TSRI_NO_TAG;
    ballot own;
    memset(&own, 0, sizeof own); /* Its padding travels too. */
    own.hash = hash_of(request);
    own.block_sum = request->block_sum;
    own.rank = context->rank;
    own.other_rank = -1;
    own.tag_is_free = !needs_tag || request->tried_tag != TSRI_NO_TAG;
    (void)snprintf(own.call, sizeof own.call, "%s", name_of(request));
    request->inner =
        tsri_lane_reduce_begin(context, group->registered, &own, sizeof own, merge_ballots);
    request->voting = true;
}

static void begin_run(tsr_request *request)
{
    tsri_run *run = request->compiled->cached.run;
    tsri_run_id id = {request->group->hash, TSRI_NO_TAG};
    if (!tsri_noted_is_transfer(request->compiled->key.noted))
        id = (tsri_run_id){hash_of(request) + request->group->collectives_run_in_lane++,
                           agreement_of(request)->tag};
    tsri_dynamic_arguments given = {request->buffers, request->counts, request->discoveries,
                                    request->unchecked};
    if (request->compiled->dynamic) /* On the host this only copies, and cannot fail. */
        (void)tsri_dynamic_bind(request->compiled->dynamic, given, id);
    tsri_run_bind(run, request->buffers);
    request->inner = tsri_run_begin(run, id);
    request->voting = false;
}

static void finish(tsr_request *request)
{
    tsri_record_completed(&request->group->context->recorder, &request->ticket);
    request->job.done = true;
}

static void finish_run(tsr_request *request)
{
    if (request->compiled->dynamic)
        request->status = tsri_dynamic_outcome(request->compiled->dynamic);
    if (request->status != TSR_OK)
        (void)snprintf(request->refusal, sizeof request->refusal, "%s", tsr_last_error());
    finish(request);
}

/* Returns whether the ranks differ. */
static bool explain_mismatch(tsr_request *request, const ballot *tally)
{
    bool alike = strcmp(tally->call, tally->other_call) == 0;
    if (tally->other_rank >= 0)
        (void)snprintf(
            request->refusal, sizeof request->refusal, "rank %d started %s, and rank %d %s%s",
            tally->rank, tally->call, tally->other_rank, alike ? "" : "started ",
            alike ? "differs in its counts, options, group order or later coalesced calls"
                  : tally->other_call);
    else if (tally->block_sum)
        (void)snprintf(request->refusal, sizeof request->refusal,
                       "%s: some rank's counts are not its peers' receive_counts; without a "
                       "request, the call says whose",
                       tally->call);
    return tally->other_rank >= 0 || tally->block_sum;
}

static void count_votes(tsr_request *request)
{
    tsr_context *context = request->group->context;
    const ballot *tally = tsri_lane_reduce_result(request->group->registered);
    if (explain_mismatch(request, tally)) {
        request->status = TSR_ERR_MISMATCH;
    } else if (!tally->tag_is_free && request->votes == MOST_VOTES) {
        request->status = TSR_ERR_NOMEM;
        (void)snprintf(request->refusal, sizeof request->refusal,
                       "%s: the ranks have no tag left for it", tally->call);
    }
    if (request->status != TSR_OK || !tally->tag_is_free)
        tsri_tag_release(context, request->tried_tag);
    if (request->status != TSR_OK || !request->compiled) {
        finish(request);
    } else if (!tally->tag_is_free) {
        begin_vote(request);
    } else {
        if (!is_agreed(request)) {
            tsri_tag_release(context, agreement_of(request)->tag);
            *agreement_of(request) = (tsri_agreed_call){hash_of(request), request->tried_tag};
        }
        begin_run(request);
    }
}

static bool needs_vote(const tsr_request *request)
{
    if (request->compiled && tsri_noted_is_transfer(request->compiled->key.noted))
        return false;
    return !is_agreed(request) || request->votes_each_time;
}

static tsr_status advance(tsri_job *job, bool *progressed)
{
    tsr_request *request = (tsr_request *)job;
    if (!request->inner && needs_vote(request))
        begin_vote(request);
    else if (!request->inner)
        begin_run(request);
    TSRI_TRY(request->inner->ops->advance(request->inner, progressed));
    if (!request->inner->done)
        return TSR_OK;
    *progressed = true;
    if (request->voting)
        count_votes(request);
    else
        finish_run(request);
    return TSR_OK;
}

static void list_awaited(const tsri_job *job, tsri_awaited *awaited)
{
    const tsri_job *inner = ((const tsr_request *)job)->inner;
    if (inner)
        inner->ops->list_awaited(inner, awaited);
}

static void describe(const tsri_job *job, char *text, size_t size)
{
    (void)snprintf(text, size, "%s", name_of((const tsr_request *)job));
}

static void abandon(tsri_job *job)
{
    tsri_job *inner = ((tsr_request *)job)->inner;
    if (inner)
        inner->ops->abandon(inner);
}

const tsri_job_ops tsri_started_ops = {advance, list_awaited, describe, abandon};
