#include "comm/control.h"

#include <stdio.h>
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "comm/context.h"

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
    uint64_t stamp;   /* What every message must start with; 0 for no check. */
    bool memory_lost; /* The transport may still touch the messages. */
    int count;
    message messages[2 * TSRI_CONTROL_FAN];
} exchange;

static tsr_status advance_by_mailbox(message *m, tsri_peer *peer, bool *progressed)
{
    size_t bytes = TSRI_MIN(m->bytes - m->moved, peer->slot_bytes);
    char *payload;
    if (m->outbound) {
        tsri_slot *slot = tsri_peer_reserve(peer, &payload);
        if (!slot)
            return TSR_OK;
        memcpy(payload, m->data + m->moved, bytes);
        slot->tag = TSRI_CONTROL_TAG;
        slot->bytes = (uint32_t)bytes;
        slot->loan_count = 0;
        tsri_peer_post(peer, slot);
    } else {
        const tsri_slot *slot = tsri_peer_peek(peer, &payload);
        if (!slot)
            return TSR_OK;
        if (slot->tag != TSRI_CONTROL_TAG || slot->bytes != bytes)
            return tsri_out_of_step(m->rank);
        memcpy(m->data + m->moved, payload, bytes);
        tsri_peer_release(peer);
    }
    m->moved += bytes;
    m->done = m->moved == m->bytes;
    *progressed = true;
    return TSR_OK;
}

static tsr_status advance_by_wire(message *m, const tsr_transport *wire, bool *progressed)
{
    if (!wire->send)
        return tsri_unreachable(m->rank);
    if (!m->posted) {
        TSRI_TRY(m->outbound ? wire->send(wire->user, m->rank, TSRI_CONTROL_TAG, m->data, m->bytes,
                                          &m->request)
                             : wire->receive(wire->user, m->rank, TSRI_CONTROL_TAG, m->data,
                                             m->bytes, &m->request));
        m->posted = *progressed = true;
        return TSR_OK; /* Post them all before testing any. */
    }
    tsr_status status = wire->test(wire->user, m->request, &m->done);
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
            TSRI_TRY(peer ? advance_by_mailbox(m, peer, progressed)
                          : advance_by_wire(m, &e->context->transport, progressed));
        done &= m->done;
    }
    /* Only once its own have gone, so that the others find out too. */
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
    const tsr_transport *wire = &e->context->transport;
    for (message *m = e->messages; m < e->messages + e->count; m++)
        if (m->posted && !(wire->cancel && wire->cancel(wire->user, m->request)))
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
    e->stamp = 0;
    e->memory_lost = false;
    e->count = 0;
}

/* Moves the messages added since the last call. */
static tsr_status complete(exchange *e)
{
    TSRI_TRY(tsri_context_check(e->context));
    tsri_job_submit(e->context, &e->job);
    tsr_status status = tsri_job_wait(e->context, &e->job);
    e->count = 0;
    return status;
}

/* A record travels behind a stamp, its length, and padded to a cache line. A barrier and a vote
 * thus make messages of one size, and a rank that is in the wrong one is found out: a transport
 * might pass a short message off as a long one, and leave the last vote in the rest of the slot. */
enum {
    STAMP_BYTES = sizeof(uint64_t),
    PADDED_BYTES = STAMP_BYTES + TSRI_CONTROL_SHORT_BYTES
};

typedef struct reduction {
    exchange exchange;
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

/* Members whose index is a multiple of `stride` are still in. The record is in slot 0. */
static tsr_status reduce_from(reduction *r, int stride)
{
    exchange *e = &r->exchange;
    int span = stride * TSRI_CONTROL_FAN;
    int leader = r->own / span * span;
    int count = (int)TSRI_MIN(tsri_ceil_div(r->size - leader, stride), TSRI_CONTROL_FAN);
    int own = (r->own - leader) / stride;
    bool top = r->size <= span;
    if (!top && own > 0) {
        add_message(e, true, r->members[leader], slot(r, 0), r->bytes);
        TSRI_TRY(complete(e));
        add_message(e, false, r->members[leader], slot(r, 0), r->bytes);
        return complete(e);
    }
    memmove(slot(r, own), slot(r, 0), r->bytes);
    for (int i = 0; i < count; i++) {
        if (i != own && top)
            add_message(e, true, r->members[leader + i * stride], slot(r, own), r->bytes);
        if (i != own)
            add_message(e, false, r->members[leader + i * stride], slot(r, i), r->bytes);
    }
    TSRI_TRY(complete(e));
    for (int i = 1; i < count && r->merge; i++)
        r->merge(slot(r, 0) + STAMP_BYTES, slot(r, i) + STAMP_BYTES);
    if (top)
        return TSR_OK;
    TSRI_TRY(reduce_from(r, span));
    for (int i = 1; i < count; i++)
        add_message(e, true, r->members[leader + i * stride], slot(r, 0), r->bytes);
    return complete(e);
}

tsr_status tsri_control_reduce(tsr_context *context, const char *purpose, int size,
                               const int *members, void *record, size_t bytes, tsri_merge merge)
{
    TSRI_TRY(tsri_context_check(context));
    reduction r;
    begin(&r.exchange, context, purpose);
    r.members = members;
    r.size = size;
    r.own = tsri_member_index(size, members, context->rank);
    r.slots = context->control_buffer;
    r.bytes = tsri_round_up(STAMP_BYTES + bytes, PADDED_BYTES);
    r.exchange.stamp = bytes;
    r.merge = merge;
    memcpy(r.slots, &r.exchange.stamp, STAMP_BYTES);
    memcpy(r.slots + STAMP_BYTES, record, bytes);
    tsr_status status = reduce_from(&r, 1);
    if (status == TSR_OK)
        memcpy(record, r.slots + STAMP_BYTES, bytes);
    if (r.exchange.memory_lost)
        context->control_buffer = NULL;
    return status;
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

tsr_status tsri_control_all_gather(tsr_context *context, const void *mine, size_t bytes, void **all)
{
    const tsr_transport *transport = &context->transport;
    *all = NULL;
    TSRI_TRY(tsri_context_check(context));
    char *records = tsri_calloc((size_t)context->size, bytes);
    if (!records)
        return tsri_context_fail(context, TSR_ERR_NOMEM, NULL);
    memcpy(records, mine, bytes);
    exchange e;
    begin(&e, context, "set-up");
    tsr_status status = transport->all_gather && !transport->send
                            ? transport->all_gather(transport->user, mine, bytes, records)
                            : gather_by_doubling(&e, bytes, records);
    if (status == TSR_OK) {
        *all = records;
        return TSR_OK;
    }
    if (!e.memory_lost)
        free(records);
    return tsri_context_fail(context, status, NULL);
}

tsr_status tsri_group_barrier(tsr_context *context, tsri_group *group)
{
    TSRI_TRY(tsri_context_check(context));
    tsri_ticket ticket = tsri_record_collective(&context->recorder, &group->trace, 0, TSRI_NO_STEP,
                                                (tsri_trace_collective){.op = TSRI_TRACE_BARRIER});
    char token = 0;
    TSRI_TRY(tsri_control_reduce(context, "barrier", group->size, group->members, &token, 1, NULL));
    tsri_record_completed(&context->recorder, &ticket);
    return TSR_OK;
}

tsr_status tsr_context_barrier(tsr_context *context)
{
    TSRI_REQUIRE(context);
    return tsri_group_barrier(context, context->world);
}
