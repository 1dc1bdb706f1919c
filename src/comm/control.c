#include "comm/control.h"

#include <stdio.h>
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "comm/caller.h"
#include "comm/lock.h"

typedef struct message {
    char *data;
    size_t bytes;
    size_t moved;
    void *request;
    int rank;
    bool outbound;
    bool posted;
    bool done;
} message;

typedef struct exchange {
    tsri_job job;
    tsr_context *context;
    const char *purpose;
    uint64_t lane;
    uint64_t stamp;   /* What every message must start with; 0 for no check. */
    bool memory_lost; /* The transport may still touch the messages. */
    int count;
    message messages[2 * TSRI_CONTROL_FAN];
} exchange;

static tsr_status advance_by_mailbox(message *m, tsri_peer *peer, uint64_t lane, bool *progressed)
{
    tsri_mailbox *mailbox;
    if (m->outbound)
        mailbox = tsri_peer_outbox(peer, lane);
    else
        TSRI_TRY(tsri_peer_inbox(peer, lane, &mailbox));
    if (!mailbox)
        return TSR_OK;
    size_t bytes = TSRI_MIN(m->bytes - m->moved, mailbox->slot_bytes);
    char *payload;
    if (m->outbound) {
        tsri_slot *slot = tsri_mailbox_reserve(mailbox, bytes, &payload);
        if (!slot)
            return TSR_OK;
        memcpy(payload, m->data + m->moved, bytes);
        slot->tag = TSRI_CONTROL_TAG;
        slot->bytes = (uint32_t)bytes;
        slot->view_count = 0;
        tsri_peer_post(peer, mailbox, slot);
    } else {
        const tsri_slot *slot = tsri_mailbox_peek(mailbox, &payload);
        if (!slot)
            return TSR_OK;
        if (slot->tag != TSRI_CONTROL_TAG || slot->bytes != bytes)
            return tsri_out_of_step(m->rank);
        memcpy(m->data + m->moved, payload, bytes);
        tsri_peer_release(peer, mailbox);
    }
    m->moved += bytes;
    m->done = m->moved == m->bytes;
    *progressed = true;
    return TSR_OK;
}

static tsr_status advance_by_transport(message *m, tsr_context *context, uint64_t lane,
                                       bool *progressed)
{
    const tsr_transport *transport = &context->transport;
    int tag = lane == TSRI_NO_LANE ? TSRI_CONTROL_TAG : TSRI_LANE_TAG;
    if (!transport->send)
        return tsri_unreachable(m->rank);
    if (lane != TSRI_NO_LANE && !m->outbound) {
        TSRI_TRY(tsri_inbox_take(&context->inbox, transport, m->rank, lane, m->data, &m->done));
        *progressed |= m->done;
        return TSR_OK;
    }
    if (!m->posted) {
        TSRI_TRY(m->outbound ? transport->send(transport->user, m->rank, tag, m->data, m->bytes,
                                               &m->request)
                             : transport->receive(transport->user, m->rank, tag, m->data, m->bytes,
                                                  &m->request));
        m->posted = *progressed = true;
        return TSR_OK; /* Post them all before testing any. */
    }
    tsr_status status = transport->test(transport->user, m->request, &m->done);
    m->posted = status == TSR_OK && !m->done;
    *progressed |= m->done;
    return status;
}

static tsr_status advance(tsri_job *job, bool *progressed)
{
    exchange *e = (exchange *)job;
    bool done = true;
    for (message *m = e->messages; m < e->messages + e->count; m++) {
        tsri_peer *peer = tsri_context_peer(e->context, m->rank);
        if (!m->done)
            TSRI_TRY(peer ? advance_by_mailbox(m, peer, e->lane, progressed)
                          : advance_by_transport(m, e->context, e->lane, progressed));
        done &= m->done;
    }
    /* Stamps are checked only once this rank's messages have gone, so that the others find out too.
     */
    for (const message *m = e->messages; done && e->stamp && m < e->messages + e->count; m++)
        if (memcmp(m->data, &e->stamp, sizeof e->stamp) != 0)
            return tsri_out_of_step(m->rank);
    job->done = done;
    return TSR_OK;
}

static void list_awaited(const tsri_job *job, tsri_awaited *awaited)
{
    const exchange *e = (const exchange *)job;
    for (const message *m = e->messages; m < e->messages + e->count; m++)
        if (!m->done)
            tsri_awaited_add(awaited, m->rank, !tsri_context_peer(e->context, m->rank));
}

static void describe(const tsri_job *job, char *text, size_t size)
{
    (void)snprintf(text, size, "%s", ((const exchange *)job)->purpose);
}

static void abandon(tsri_job *job)
{
    exchange *e = (exchange *)job;
    const tsr_transport *transport = &e->context->transport;
    for (message *m = e->messages; m < e->messages + e->count; m++)
        if (m->posted && !(transport->cancel && transport->cancel(transport->user, m->request)))
            e->memory_lost = true;
}

static const tsri_job_ops exchange_ops = {advance, list_awaited, describe, abandon};

static void add_message(exchange *e, bool outbound, int rank, void *data, size_t bytes)
{
    e->messages[e->count++] =
        (message){.data = data, .bytes = bytes, .rank = rank, .outbound = outbound};
}

static void begin(exchange *e, tsr_context *context, const char *purpose)
{
    e->job = (tsri_job){.ops = &exchange_ops};
    e->context = context;
    e->purpose = purpose;
    e->lane = TSRI_NO_LANE;
    e->stamp = 0;
    e->memory_lost = false;
    e->count = 0;
}

/* Waits for the job, whose first messages have been added. */
static tsr_status complete(exchange *e)
{
    TSRI_TRY(tsri_context_check(e->context));
    tsri_job_submit(e->context, &e->job);
    tsr_status status = tsri_job_wait(e->context, &e->job);
    e->count = 0;
    return status;
}

/* A record follows a stamp, which is its length, and is padded to a cache line. A barrier and a
 * vote thus make messages of one size, and the stamp shows a rank that is in the wrong one. Without
 * padding, a transport might pass a short message off as a long one. */
enum {
    STAMP_BYTES = sizeof(uint64_t),
    PADDED_BYTES = STAMP_BYTES + TSRI_CONTROL_SHORT_BYTES
};

/* What a member of the tree does next. */
typedef enum reduction_step {
    ASCEND, /* Sends its record to its leader, or gathers those of its followers. */
    MERGE,  /* It has gathered them. */
    HEAR,   /* Receives the result from its leader. */
    DESCEND /* Sends the result to its followers, a level at a time. */
} reduction_step;

typedef struct reduction {
    exchange exchange;
    reduction_step step;
    int stride; /* Members whose index is a multiple of this are still in. */
    const int *members;
    int size;
    int own;     /* This rank's index. */
    char *slots; /* The context's: they must outlive an abandoned transfer. */
    size_t bytes;
    tsri_merge merge;
} reduction;

static char *slot(const reduction *r, int i)
{
    return r->slots + (size_t)i * r->bytes;
}

/* The members that meet this one at the current stride. */
typedef struct level {
    const int *members; /* The first leads, and the others follow at that stride. */
    int count;
    int own;
    bool top; /* They all talk to each other, and none leads. */
} level;

static level current_level(const reduction *r)
{
    int span = r->stride * TSRI_CONTROL_FAN;
    int leader = r->own / span * span;
    return (level){r->members + leader,
                   (int)TSRI_MIN(tsri_ceil_div(r->size - leader, r->stride), TSRI_CONTROL_FAN),
                   (r->own - leader) / r->stride, r->size <= span};
}

static void ascend(reduction *r)
{
    level l = current_level(r);
    if (!l.top && l.own > 0) {
        add_message(&r->exchange, true, l.members[0], slot(r, 0), r->bytes);
        r->step = HEAR;
        return;
    }
    memmove(slot(r, l.own), slot(r, 0), r->bytes);
    for (int i = 0, at = 0; i < l.count; i++, at += r->stride) {
        if (i != l.own && l.top)
            add_message(&r->exchange, true, l.members[at], slot(r, l.own), r->bytes);
        if (i != l.own)
            add_message(&r->exchange, false, l.members[at], slot(r, i), r->bytes);
    }
    r->step = MERGE;
}

static bool descend(reduction *r)
{
    if (r->stride == 1)
        return false;
    r->stride /= TSRI_CONTROL_FAN;
    level l = current_level(r);
    for (int i = 1, at = r->stride; i < l.count; i++, at += r->stride)
        add_message(&r->exchange, true, l.members[at], slot(r, 0), r->bytes);
    return true;
}

/* Adds the messages of the next round, if there is one. The record is in slot 0. */
static bool add_round(reduction *r)
{
    if (r->step == MERGE) {
        level l = current_level(r);
        for (int i = 1; i < l.count && r->merge; i++)
            r->merge(slot(r, 0) + STAMP_BYTES, slot(r, i) + STAMP_BYTES);
        r->step = l.top ? DESCEND : ASCEND;
        r->stride *= l.top ? 1 : TSRI_CONTROL_FAN;
    }
    if (r->step == DESCEND)
        return descend(r);
    if (r->step == ASCEND) {
        ascend(r);
    } else {
        add_message(&r->exchange, false, current_level(r).members[0], slot(r, 0), r->bytes);
        r->step = DESCEND;
    }
    return true;
}

static tsr_status advance_reduction(tsri_job *job, bool *progressed)
{
    reduction *r = (reduction *)job;
    TSRI_TRY(advance(job, progressed));
    if (job->done) {
        r->exchange.count = 0;
        job->done = !add_round(r);
        *progressed = true;
    }
    return TSR_OK;
}

/* The caller has set the slots, their length and the merge. */
static void begin_reduction(reduction *r, const tsri_control *control, uint64_t stamp,
                            const void *record, size_t bytes)
{
    static const tsri_job_ops ops = {advance_reduction, list_awaited, describe, abandon};
    begin(&r->exchange, control->context, control->purpose);
    r->exchange.job.ops = &ops;
    r->exchange.stamp = stamp;
    r->stride = 1;
    r->members = control->members;
    r->size = control->size;
    r->own = tsri_member_index(r->size, r->members, control->context->rank);
    memcpy(r->slots, &stamp, STAMP_BYTES);
    memcpy(r->slots + STAMP_BYTES, record, bytes);
    ascend(r);
}

/* Until shared memory is set up, a transport with `all_gather` alone has no other way. */
static tsr_status reduce_by_gathering(const reduction *r)
{
    tsr_context *context = r->exchange.context;
    char own[TSRI_CONTROL_MESSAGE_BYTES];
    memcpy(own, r->slots, r->bytes);
    char *all = context->setup_buffer;
    tsr_status status = context->transport.all_gather(context->transport.user, own, r->bytes, all);
    if (status != TSR_OK)
        return tsri_context_fail(context, status, NULL);
    for (int i = 1; i < r->size && r->merge; i++)
        r->merge(all + STAMP_BYTES, all + (size_t)i * r->bytes + STAMP_BYTES);
    memcpy(r->slots, all, r->bytes);
    return TSR_OK;
}

tsr_status tsri_control_reduce(const tsri_control *control, void *record, size_t bytes,
                               tsri_merge merge)
{
    tsr_context *context = control->context;
    TSRI_TRY(tsri_context_check(context));
    reduction r;
    r.slots = context->control_buffer;
    r.bytes = tsri_round_up(STAMP_BYTES + bytes, PADDED_BYTES);
    r.merge = merge;
    begin_reduction(&r, control, bytes, record, bytes);
    tsr_status status = context->setup_buffer ? reduce_by_gathering(&r) : complete(&r.exchange);
    if (status == TSR_OK)
        memcpy(record, r.slots + STAMP_BYTES, bytes);
    if (r.exchange.memory_lost)
        context->control_buffer = NULL;
    return status;
}

struct tsri_reduction_job {
    reduction reduction;
    alignas(uint64_t) char slots[TSRI_CONTROL_FAN * TSRI_LANE_MESSAGE_BYTES];
};

tsr_status tsri_lane_reduce_prepare(tsri_group *group)
{
    if (!group->lane->reduction)
        group->lane->reduction = tsri_calloc(1, sizeof(tsri_reduction_job));
    return group->lane->reduction ? TSR_OK : TSR_ERR_NOMEM;
}

/* The stamp is the lane's id, by which the inbox sorts the messages. */
tsri_job *tsri_lane_reduce_begin(tsr_context *context, const tsri_group *group, const void *record,
                                 size_t bytes, tsri_merge merge)
{
    const tsri_group_lane *lane = group->lane;
    reduction *r = &lane->reduction->reduction;
    tsri_control members = tsri_control_over(context, group, "agreement");
    r->slots = lane->reduction->slots;
    r->bytes = TSRI_LANE_MESSAGE_BYTES;
    r->merge = merge;
    begin_reduction(r, &members, lane->id, record, bytes);
    r->exchange.lane = lane->id;
    return &r->exchange.job;
}

const void *tsri_lane_reduce_result(const tsri_group *group)
{
    return group->lane->reduction->slots + STAMP_BYTES;
}

void tsri_reduction_job_free(tsri_reduction_job *job)
{
    if (job && !job->reduction.exchange.memory_lost)
        free(job);
}

static void merge_bits(void *earlier, const void *later)
{
    for (size_t i = 0; i < TSRI_CONTROL_RECORD_BYTES; i++)
        ((unsigned char *)earlier)[i] |= ((const unsigned char *)later)[i];
}

tsr_status tsri_control_broadcast(const tsri_control *control, int root, void *data, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += TSRI_CONTROL_RECORD_BYTES) {
        char record[TSRI_CONTROL_RECORD_BYTES] = "";
        size_t length = TSRI_MIN(bytes - at, sizeof record);
        if (control->context->rank == root)
            memcpy(record, (char *)data + at, length);
        TSRI_TRY(tsri_control_reduce(control, record, sizeof record, merge_bits));
        memcpy((char *)data + at, record, length);
    }
    return TSR_OK;
}

static void reverse(char *begin, char *end)
{
    for (; begin + 1 < end; begin++) {
        char byte = *begin;
        *begin = *--end;
        *end = byte;
    }
}

/* Bruck's algorithm: each round doubles what a rank has, starting from its own record. */
static tsr_status gather_by_doubling(exchange *e, size_t bytes, char *all)
{
    int rank = e->context->rank;
    int size = e->context->size;
    for (int have = 1; have < size; have *= 2) {
        size_t length = (size_t)TSRI_MIN(have, size - have) * bytes;
        add_message(e, true, (rank - have + size) % size, all, length);
        add_message(e, false, (rank + have) % size, all + (size_t)have * bytes, length);
        TSRI_TRY(complete(e));
    }
    char *split = all + (size_t)(size - rank) * bytes;
    reverse(all, split);
    reverse(split, all + (size_t)size * bytes);
    reverse(all, all + (size_t)size * bytes);
    return TSR_OK;
}

tsr_status tsri_control_all_gather(const tsri_control *control, const void *mine, size_t bytes,
                                   void *all, bool *memory_lost)
{
    tsr_context *context = control->context;
    const tsr_transport *transport = &context->transport;
    TSRI_TRY(tsri_context_check(context));
    memcpy(all, mine, bytes);
    exchange e;
    begin(&e, context, control->purpose);
    tsr_status status = transport->all_gather && !transport->send
                            ? transport->all_gather(transport->user, mine, bytes, all)
                            : gather_by_doubling(&e, bytes, all);
    *memory_lost = e.memory_lost;
    return status == TSR_OK ? TSR_OK : tsri_context_fail(context, status, NULL);
}

tsr_status tsri_group_barrier(tsr_context *context, tsri_group *group)
{
    TSRI_LOCK(context);
    TSRI_TRY(tsri_context_check(context));
    TSRI_TRY(tsri_check_thread_for(context, group));
    tsri_ticket ticket = tsri_record_collective(&context->recorder, &group->trace, 0, TSRI_NO_STEP,
                                                (tsri_trace_collective){.op = TSRI_TRACE_BARRIER});
    char token = 0;
    tsri_control control = tsri_control_over(context, group, "barrier");
    TSRI_TRY(tsri_control_reduce(&control, &token, 1, NULL));
    tsri_record_completed(&context->recorder, &ticket);
    return tsri_audit_poll(context);
}

tsr_status tsr_context_barrier(tsr_context *context)
{
    TSRI_REQUIRE(context);
    return tsri_group_barrier(context, context->world);
}
