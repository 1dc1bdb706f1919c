#include "comm/notice.h"

#include <assert.h>
#include <string.h>

#include "base/integer.h"
#include "comm/context.h"

typedef enum notice_kind {
    NOTICE_FAILURE,
    NOTICE_QUERY,
    NOTICE_HOST_WAIT,
    NOTICE_DEVICE_WAIT
} notice_kind;

typedef union notice {
    char bytes[TSR_NOTICE_BYTES];
    struct {
        uint64_t job;
        int32_t kind;
        int32_t sender;
        tsri_awaited awaited;
        tsri_cause cause;
    };
} notice;

static_assert(sizeof(notice) == TSR_NOTICE_BYTES, "the transport carries no more");

bool tsri_has_notices(const tsr_context *context)
{
    bool all_are_peers = context->segment && context->peer_count == context->size;
    return context->transport.send_notice && context->transport.take_notice && !all_are_peers;
}

/* A refusal here is no failure, so it must not replace the thread's message. */
bool tsri_may_use_notices(const tsr_context *context)
{
    const tsr_transport *transport = &context->transport;
    if (!tsri_has_notices(context))
        return false;
    if (!transport->check_thread)
        return true;
    char message[TSRI_MESSAGE_BYTES];
    size_t length = strnlen(tsr_last_error(), sizeof message);
    memcpy(message, tsr_last_error(), length);
    if (transport->check_thread(transport->user) == TSR_OK)
        return true;
    (void)tsr_fail(TSR_OK, "%.*s", (int)length, message);
    return false;
}

bool tsri_context_is_large(const tsr_context *context)
{
    return context->size > TSRI_SMALL_CONTEXT;
}

bool tsri_is_known_to_have_failed(const tsr_context *context, int rank)
{
    const tsri_health *health = &context->health;
    bool revoked = health->heard_of_failure && tsri_context_is_large(context);
    return rank != context->rank && (revoked || health->failed[rank]);
}

static bool is_rank(const tsr_context *context, int rank)
{
    return rank >= 0 && rank < context->size;
}

void tsri_mark_neighbours(const tsr_context *context, const tsri_group *group, uint8_t *marks)
{
    int own = tsri_member_index(group->size, group->members, context->rank);
    for (int distance = 1; own >= 0 && distance < group->size; distance *= 2) {
        marks[group->members[(own + distance) % group->size]] |= TSRI_MARK_NEIGHBOUR;
        marks[group->members[(own + group->size - distance) % group->size]] |= TSRI_MARK_NEIGHBOUR;
    }
}

void tsri_mark_visited(const tsr_context *context, uint8_t *marks, int rank, bool on_host)
{
    if (is_rank(context, rank))
        marks[rank] |= TSRI_MARK_VISITED | (on_host ? TSRI_MARK_AWAITED : 0);
}

static void send_notice(const tsr_context *context, int rank, notice_kind kind, notice *n)
{
    n->job = context->recorder.job;
    n->kind = kind;
    n->sender = context->rank;
    context->transport.send_notice(context->transport.user, rank, n);
}

void tsri_send_query(const tsr_context *context, int rank)
{
    if (tsri_may_use_notices(context))
        send_notice(context, rank, NOTICE_QUERY, &(notice){{0}});
}

/* A rank whose device is busy with other work is holding up the run, and says nothing. */
static void reply(const tsr_context *context, int rank, const tsri_awaited *awaited)
{
    notice n = {{0}};
    const tsri_group *running = atomic_load(&context->health.running);
    if (awaited)
        n.awaited = *awaited;
    else if (!running)
        return;
    for (int i = 0; !awaited && i < TSRI_MIN(running->size, TSRI_TRACE_MAX_AWAITED); i++)
        tsri_awaited_add(&n.awaited, running->members[i], false);
    send_notice(context, rank, awaited ? NOTICE_HOST_WAIT : NOTICE_DEVICE_WAIT, &n);
}

/* The first cause that is complete is kept. */
static void note_failure(tsr_context *context, notice *n)
{
    tsri_cause *kept = &context->health.notified;
    n->cause.reason[sizeof n->cause.reason - 1] = 0;
    context->health.failed[n->sender] = true;
    if (context->health.heard_of_failure && (!kept->stuck_group || n->cause.stuck_group))
        return;
    *kept = n->cause;
    context->health.heard_of_failure = true;
}

void tsri_take_notices(tsr_context *context, const tsri_awaited *awaited)
{
    uint8_t *marks = context->health.marks[0];
    notice n;
    if (!tsri_may_use_notices(context))
        return;
    while (context->transport.take_notice(context->transport.user, &n)) {
        if (n.job != context->recorder.job || !is_rank(context, n.sender))
            continue;
        if (n.kind == NOTICE_FAILURE) {
            note_failure(context, &n);
        } else if (n.kind == NOTICE_QUERY) {
            if (context->status == TSR_OK) /* Otherwise the announcement is the reply. */
                reply(context, n.sender, awaited);
        } else {
            marks[n.sender] |= TSRI_MARK_REPLIED;
            for (int i = 0; i < TSRI_MIN(n.awaited.count, TSRI_TRACE_MAX_AWAITED); i++)
                tsri_mark_visited(context, marks, n.awaited.ranks[i], n.kind == NOTICE_HOST_WAIT);
        }
    }
}

/* Every group has a graph of its own, since the ranks outside it may be in no call. Peers count
 * too: one reads this rank's segment only if it waits for this rank. */
static void mark_recipients(const tsr_context *context, const tsri_awaited *awaited, uint8_t *marks)
{
    memset(marks, 0, (size_t)context->size);
    for (const tsri_group *group = context->groups; group; group = group->next)
        tsri_mark_neighbours(context, group, marks);
    for (int i = 0; awaited && i < awaited->count; i++)
        tsri_mark_visited(context, marks, awaited->ranks[i], true);
}

void tsri_announce_failure(tsr_context *context, const tsri_awaited *awaited)
{
    if (!context->health.must_announce || !tsri_may_use_notices(context))
        return;
    context->health.must_announce = false;
    uint8_t *marks = context->health.marks[0];
    bool large = tsri_context_is_large(context);
    if (large)
        mark_recipients(context, awaited, marks);
    notice n = {{0}};
    n.cause = context->health.cause;
    for (int rank = 0; rank < context->size; rank++)
        if (rank != context->rank && (large ? marks[rank] : !tsri_context_peer(context, rank)))
            send_notice(context, rank, NOTICE_FAILURE, &n);
}
