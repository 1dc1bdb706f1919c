#include "comm/failure.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "comm/context.h"
#include "comm/diagnosis.h"
#include "comm/notice.h"
#include "trace/dump.h"

void tsri_awaited_add(tsri_awaited *awaited, int rank, bool polling)
{
    awaited->polling |= polling;
    for (int i = 0; i < awaited->count; i++)
        if (awaited->ranks[i] == rank)
            return;
    if (rank < 0 || awaited->count == TSRI_TRACE_MAX_AWAITED)
        return;
    int at = awaited->count++;
    for (; at > 0 && awaited->ranks[at - 1] > rank; at--)
        awaited->ranks[at] = awaited->ranks[at - 1];
    awaited->ranks[at] = rank;
}

tsr_status tsri_health_init(tsri_health *health, int size)
{
    health->relayed_rank = -1;
    health->failed = tsri_calloc(3, (size_t)size);
    if (!health->failed)
        return TSR_ERR_NOMEM;
    health->marks[0] = health->failed + size;
    health->marks[1] = health->marks[0] + size;
    return TSR_OK;
}

bool tsri_find_cause(const tsr_context *context, int rank, tsri_cause *cause)
{
    const tsri_peer *peer = tsri_context_peer(context, rank);
    if (peer && atomic_load(&peer->segment->state) == TSRI_PEER_FAILED) {
        *cause = (tsri_cause){peer->segment->stuck_group, peer->segment->origin, ""};
        memcpy(cause->reason, peer->segment->reason, sizeof cause->reason - 1);
        return true;
    }
    if (peer || !tsri_is_known_to_have_failed(context, rank))
        return false;
    *cause = context->health.notified;
    return true;
}

tsr_status tsri_cause_status(const tsri_cause *cause)
{
    return tsri_fail(TSR_ERR_PEER, "rank %d failed: %s", cause->origin, cause->reason);
}

/* A rank that has destroyed its context may have done its part, so it does not count. */
static const tsri_peer *find_lost_member(const tsr_context *context, const tsri_group *group,
                                         bool ask_system)
{
    for (int i = 0; i < context->peer_count; i++) {
        const tsri_peer *peer = &context->peers[i];
        if (peer->rank == context->rank || (!ask_system && !tsri_peer_is_gone(peer, false)))
            continue;
        if (tsri_member_index(group->size, group->members, peer->rank) >= 0 &&
            tsri_peer_is_gone(peer, ask_system) &&
            atomic_load(&peer->segment->state) != TSRI_PEER_LEFT)
            return peer;
    }
    return NULL;
}

tsr_status tsri_check_node(const tsr_context *context, const tsri_group *group, bool ask_system)
{
    const tsri_peer *lost = find_lost_member(context, group, ask_system);
    return lost ? tsri_peer_check(lost) : TSR_OK;
}

static bool find_notified_member(const tsr_context *context, const tsri_group *group,
                                 tsri_cause *cause)
{
    for (int i = 0; context->health.heard_of_failure && i < group->size; i++)
        if (tsri_find_cause(context, group->members[i], cause))
            return true;
    return false;
}

tsr_status tsri_check_members(tsr_context *context, const tsri_group *group)
{
    tsri_cause cause;
    TSRI_TRY(tsri_check_node(context, group, false));
    tsri_take_notices(context, NULL);
    return find_notified_member(context, group, &cause) ? tsri_cause_status(&cause) : TSR_OK;
}

tsr_status tsri_context_report(tsr_context *context, tsr_status status, const tsri_awaited *awaited)
{
    char message[TSRI_MESSAGE_BYTES];
    (void)snprintf(message, sizeof message, "%s", tsr_last_error());
    tsri_record_failure(&context->recorder, status, message, awaited ? awaited->count : 0,
                        awaited ? awaited->ranks : NULL);
    if (context->opts.trace_dir)
        (void)tsri_recorder_dump(&context->recorder, context->opts.trace_dir);
    return tsr_fail(status, "%s", message);
}

/* Returns whether this is the first failure. If so, publish() must follow. */
static bool claim(tsr_context *context, tsr_status status, bool on_device)
{
    tsri_health *health = &context->health;
    if (!atomic_compare_exchange_strong(&health->state, &(int){TSRI_HEALTHY}, TSRI_RAISING)) {
        while (atomic_load(&health->state) != TSRI_RAISED)
            sched_yield();
        return false;
    }
    health->status = status;
    health->on_device = on_device;
    (void)snprintf(context->failure, sizeof context->failure, "%s", tsr_last_error());
    return true;
}

/* `relayed` is NULL for a failure that begins here. */
static void publish(tsr_context *context, const tsri_cause *relayed, uint64_t stuck_group)
{
    tsri_cause *cause = &context->health.cause;
    *cause = relayed ? *relayed : (tsri_cause){stuck_group, context->rank, ""};
    if (!relayed)
        memcpy(cause->reason, context->failure, sizeof cause->reason);
    if (context->segment)
        context->segment->stuck_group = cause->stuck_group;
    tsri_peers_leave(context->segment, context->peer_count, context->peers, cause->origin,
                     cause->reason);
    atomic_store(&context->health.state, TSRI_RAISED);
}

/* Adds this thread's message to the failure's, unless that has it already. */
static void add_to_failure(tsr_context *context)
{
    size_t length = strlen(context->failure);
    if (!strstr(context->failure, tsr_last_error()))
        (void)snprintf(context->failure + length, sizeof context->failure - length, "; %s",
                       tsr_last_error());
}

static void add_diagnosis(tsr_context *context, const tsri_diagnosis *diagnosis)
{
    char ranks[TSRI_RANK_LIST_BYTES];
    if (diagnosis->failed)
        (void)tsri_cause_status(&diagnosis->cause);
    else if (diagnosis->unresponsive.count)
        (void)tsr_fail(TSR_OK, "no answer from %s",
                       tsri_list_ranks(&diagnosis->unresponsive, ranks));
    else
        return;
    add_to_failure(context);
}

static bool reaches_other_nodes(const tsr_context *context, const tsri_group *group)
{
    for (int i = 0; tsri_has_notices(context) && i < group->size; i++)
        if (group->members[i] != context->rank && !tsri_context_peer(context, group->members[i]))
            return true;
    return false;
}

void tsri_context_raise(tsr_context *context, tsr_status status, const tsri_group *group)
{
    if (!claim(context, status, true))
        return;
    /* A run that has yet to begin is behind the caller's own work, which is no other rank's fault.
     */
    const tsri_group *running = atomic_load(&context->health.running);
    const tsri_group *stuck = status == TSR_ERR_TIMEOUT ? running
                              : status == TSR_ERR_PEER  ? group
                                                        : NULL;
    const tsri_peer *lost = stuck ? find_lost_member(context, stuck, true) : NULL;
    tsri_diagnosis diagnosis = {0};
    if (lost) {
        (void)tsri_peer_check(lost);
        add_to_failure(context);
        publish(context,
                tsri_find_cause(context, lost->rank, &diagnosis.cause) ? &diagnosis.cause : NULL,
                0);
        return;
    }
    if (stuck && status == TSR_ERR_TIMEOUT)
        tsri_diagnose_run_on_node(context, stuck, &diagnosis);
    add_diagnosis(context, &diagnosis);
    publish(context, NULL, stuck && reaches_other_nodes(context, stuck) ? stuck->hash : 0);
}

static void find_stuck_ranks(tsr_context *context)
{
    const tsri_group *group = context->groups;
    while (group && group->hash != context->health.cause.stuck_group)
        group = group->next;
    if (!group)
        return;
    tsri_diagnosis diagnosis;
    tsri_diagnose_run(context, group, &diagnosis);
    add_diagnosis(context, &diagnosis);
}

/* The other nodes are told before the devices abort, which can release their streams on garbage. */
static tsr_status handle_failure(tsr_context *context, const tsri_awaited *awaited)
{
    tsri_health *health = &context->health;
    context->status = health->status;
    health->relayed_rank = health->cause.origin == context->rank ? -1 : health->cause.origin;
    health->must_announce = true;
    tsri_announce_failure(context, awaited);
    if (health->on_device)
        tsri_record_stuck(&context->recorder);
    (void)tsri_context_report(context, tsr_fail(context->status, "%s", context->failure), awaited);
    for (tsri_job *job = context->first_job; job; job = job->next)
        job->ops->abandon(job);
    context->first_job = context->last_job = NULL;
    for (size_t i = 0; i < TSRI_COUNT(context->devices); i++)
        if (context->devices[i].abort)
            context->devices[i].abort(context->devices[i].self);
    if (health->cause.stuck_group)
        find_stuck_ranks(context);
    return tsr_fail(context->status, "%s", context->failure);
}

tsr_status tsri_context_check(const tsr_context *context)
{
    if (context->status != TSR_OK) {
        tsri_announce_failure((tsr_context *)context, NULL);
        return tsr_fail(context->status, "%s", context->failure);
    }
    if (atomic_load_explicit(&context->health.state, memory_order_acquire) == TSRI_HEALTHY)
        return TSR_OK;
    while (atomic_load(&context->health.state) != TSRI_RAISED)
        sched_yield();
    return handle_failure((tsr_context *)context, NULL);
}

static tsr_status fail(tsr_context *context, tsr_status status, const tsri_cause *relayed,
                       const tsri_awaited *awaited)
{
    if (context->status != TSR_OK || !claim(context, status, false))
        return tsri_context_check(context);
    publish(context, relayed, 0);
    return handle_failure(context, awaited);
}

tsr_status tsri_context_relay(tsr_context *context, const tsri_cause *cause,
                              const tsri_awaited *awaited)
{
    return fail(context, TSR_ERR_PEER, cause, awaited);
}

tsr_status tsri_context_fail(tsr_context *context, tsr_status status, const tsri_awaited *awaited)
{
    return fail(context, status, NULL, awaited);
}

tsr_status tsri_context_fail_on_device(tsr_context *context, tsr_status status,
                                       const tsri_group *group)
{
    tsri_cause cause;
    if (context->status != TSR_OK)
        return tsri_context_check(context);
    if (status != TSR_ERR_PEER || !find_notified_member(context, group, &cause)) {
        tsri_context_raise(context, status, group);
    } else if (claim(context, status, true)) {
        (void)tsri_cause_status(&cause);
        add_to_failure(context);
        publish(context, &cause, 0);
    }
    return tsri_context_check(context);
}
