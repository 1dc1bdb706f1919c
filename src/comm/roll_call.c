#include "comm/roll_call.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/integer.h"
#include "comm/context.h"

enum {
    LONGEST_PATIENCE_NS = 2000000000,
    LISTENING_NS = 2000000 /* Between two looks for notices. */
};

typedef enum notice_kind {
    NOTICE_FAILURE,
    NOTICE_QUESTION,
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

/* What a roll call knows of a rank. */
enum {
    CALLED = 1,
    AWAITED = 2, /* By a host. A device may or may not be waiting for a member of its group. */
    ASKED = 4,
    ANSWERED = 8
};

const char *tsri_list_ranks(const tsri_awaited *ranks, char text[TSRI_RANK_LIST_BYTES])
{
    int length = snprintf(text, TSRI_RANK_LIST_BYTES, ranks->count == 1 ? "rank" : "ranks");
    for (int i = 0; i < ranks->count; i++)
        length += snprintf(text + length, TSRI_RANK_LIST_BYTES - (size_t)length, "%s %d",
                           i ? "," : "", ranks->ranks[i]);
    return text;
}

bool tsri_has_notices(const tsr_context *context)
{
    return context->transport.send_notice && context->transport.take_notice;
}

static bool is_rank(const tsr_context *context, int rank)
{
    return rank >= 0 && rank < context->size;
}

static int64_t patience_ns(const tsr_context *context)
{
    return TSRI_MIN(context->timeout_ns / 2, LONGEST_PATIENCE_NS);
}

static void post_wait(tsri_posted_wait *wait, int count, const int *ranks)
{
    count = TSRI_MIN(count, TSRI_TRACE_MAX_AWAITED);
    for (int i = 0; i < count; i++)
        atomic_store_explicit(&wait->ranks[i], ranks[i], memory_order_relaxed);
    atomic_store_explicit(&wait->count, count, memory_order_release);
    atomic_store_explicit(&wait->seen_ns, tsri_now_ns(), memory_order_release);
}

void tsri_show_wait(tsr_context *context, const tsri_awaited *awaited)
{
    if (context->segment && awaited->count)
        post_wait(&context->segment->board.on_host, awaited->count, awaited->ranks);
    if (context->last_idle_ns - context->health.listened_ns < LISTENING_NS)
        return;
    context->health.listened_ns = context->last_idle_ns;
    tsri_take_notices(context, awaited->count ? awaited : NULL);
}

void tsri_show_device_wait(tsr_context *context, const tsri_group *group)
{
    if (context->segment)
        post_wait(&context->segment->board.on_device, group->size, group->members);
}

static void send_notice(const tsr_context *context, int rank, notice_kind kind, notice *n)
{
    n->job = context->recorder.job;
    n->kind = kind;
    n->sender = context->rank;
    context->transport.send_notice(context->transport.user, rank, n);
}

/* A rank whose device is busy with other work is holding up the run, and says nothing. */
static void answer(const tsr_context *context, int rank, const tsri_awaited *awaited)
{
    notice n = {{0}};
    const tsri_group *running = atomic_load(&context->health.running);
    if (awaited)
        n.awaited = *awaited;
    else if (!running)
        return;
    for (int i = 0; !awaited && i < running->size; i++)
        tsri_awaited_add(&n.awaited, running->members[i], false);
    send_notice(context, rank, awaited ? NOTICE_HOST_WAIT : NOTICE_DEVICE_WAIT, &n);
}

static void call(const tsr_context *context, uint8_t *marks, int rank, bool on_host)
{
    if (is_rank(context, rank))
        marks[rank] |= CALLED | (on_host ? AWAITED : 0);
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
    while (tsri_has_notices(context) &&
           context->transport.take_notice(context->transport.user, &n)) {
        if (n.job != context->recorder.job || !is_rank(context, n.sender))
            continue;
        if (n.kind == NOTICE_FAILURE) {
            note_failure(context, &n);
        } else if (n.kind == NOTICE_QUESTION) {
            if (context->status == TSR_OK) /* Otherwise the announcement is the answer. */
                answer(context, n.sender, awaited);
        } else {
            marks[n.sender] |= ANSWERED;
            for (int i = 0; i < TSRI_MIN(n.awaited.count, TSRI_TRACE_MAX_AWAITED); i++)
                call(context, marks, n.awaited.ranks[i], n.kind == NOTICE_HOST_WAIT);
        }
    }
}

void tsri_announce_failure(tsr_context *context)
{
    notice n = {{0}};
    n.cause = context->health.cause;
    for (int rank = 0; tsri_has_notices(context) && rank < context->size; rank++)
        if (rank != context->rank && !tsri_context_peer(context, rank))
            send_notice(context, rank, NOTICE_FAILURE, &n);
}

typedef struct roll {
    tsr_context *context;
    uint8_t *marks;
    bool asks;      /* Notices may be used. */
    bool on_device; /* A peer that is innocent may need a moment to show it. */
    tsri_findings *findings;
} roll;

static bool read_wait(const roll *r, const tsri_posted_wait *wait, bool on_host)
{
    if (tsri_now_ns() - atomic_load(&wait->seen_ns) > patience_ns(r->context))
        return false;
    int count = atomic_load(&wait->count);
    for (int i = 0; i < TSRI_MIN(count, TSRI_TRACE_MAX_AWAITED); i++)
        call(r->context, r->marks, atomic_load(&wait->ranks[i]), on_host);
    return true;
}

/* A rank whose own device run was stuck is not the cause, and does not know it. */
static bool has_answered(const roll *r, int rank)
{
    const tsri_peer *peer = tsri_context_peer(r->context, rank);
    tsri_findings *findings = r->findings;
    if ((peer || r->asks) && tsri_find_cause(r->context, rank, &findings->cause)) {
        findings->failed = !findings->cause.stuck_group;
        return true;
    }
    if (peer) {
        bool on_host = read_wait(r, &peer->segment->board.on_host, true);
        return read_wait(r, &peer->segment->board.on_device, false) || on_host;
    }
    if (r->asks && !(r->marks[rank] & ASKED))
        send_notice(r->context, rank, NOTICE_QUESTION, &(notice){{0}});
    r->marks[rank] |= ASKED;
    return false;
}

/* Lists the ranks that are silent so far. Returns whether waiting could change that. */
static bool call_each(const roll *r)
{
    bool open = false;
    for (bool again = true; again && !r->findings->failed;) {
        again = open = false;
        r->findings->silent.count = 0;
        for (int rank = 0; rank < r->context->size && !r->findings->failed; rank++) {
            if ((r->marks[rank] & (CALLED | ANSWERED)) != CALLED)
                continue;
            bool is_peer = tsri_context_peer(r->context, rank) != NULL;
            if (has_answered(r, rank)) {
                r->marks[rank] |= ANSWERED;
                again = true;
            } else if (is_peer || r->asks || r->marks[rank] & AWAITED) {
                tsri_awaited_add(&r->findings->silent, rank, false);
                open |= r->asks && (!is_peer || r->on_device);
            }
        }
    }
    return open && !r->findings->failed;
}

static void call_roll(const roll *r, int count, const int *ranks, const tsri_awaited *awaited)
{
    *r->findings = (tsri_findings){0};
    memset(r->marks, 0, (size_t)r->context->size);
    r->marks[r->context->rank] = ANSWERED;
    for (int i = 0; i < count; i++)
        call(r->context, r->marks, ranks[i], !r->on_device);
    int64_t deadline = tsri_now_ns() + patience_ns(r->context);
    while (call_each(r) && tsri_now_ns() < deadline) {
        (void)nanosleep(&(struct timespec){.tv_nsec = LISTENING_NS}, NULL);
        if (awaited && r->context->segment)
            post_wait(&r->context->segment->board.on_host, count, ranks);
        tsri_take_notices(r->context, awaited);
    }
}

void tsri_call_roll(tsr_context *context, const tsri_awaited *awaited, tsri_findings *findings)
{
    roll r = {context, context->health.marks[0], tsri_has_notices(context), false, findings};
    call_roll(&r, awaited->count, awaited->ranks, awaited);
}

void tsri_call_roll_of_group(tsr_context *context, const tsri_group *group, tsri_findings *findings)
{
    roll r = {context, context->health.marks[0], tsri_has_notices(context), true, findings};
    call_roll(&r, group->size, group->members, NULL);
}

void tsri_call_roll_on_node(tsr_context *context, const tsri_group *group, tsri_findings *findings)
{
    roll r = {context, context->health.marks[1], false, true, findings};
    call_roll(&r, group->size, group->members, NULL);
}
