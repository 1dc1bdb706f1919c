#include "comm/diagnosis.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/integer.h"
#include "comm/context.h"
#include "comm/notice.h"

enum {
    LONGEST_REPLY_TIMEOUT_NS = 2000000000
};

const char *tsri_list_ranks(const tsri_awaited *ranks, char text[TSRI_RANK_LIST_BYTES])
{
    int length = snprintf(text, TSRI_RANK_LIST_BYTES, ranks->count == 1 ? "rank" : "ranks");
    for (int i = 0; i < ranks->count; i++)
        length += snprintf(text + length, TSRI_RANK_LIST_BYTES - (size_t)length, "%s %d",
                           i ? "," : "", ranks->ranks[i]);
    return text;
}

static int64_t reply_timeout_ns(const tsr_context *context)
{
    return TSRI_MIN(context->timeout_ns / 2, LONGEST_REPLY_TIMEOUT_NS);
}

static void write_list(tsri_wait_list *list, int count, const int *ranks)
{
    count = TSRI_MIN(count, TSRI_TRACE_MAX_AWAITED);
    for (int i = 0; i < count; i++)
        atomic_store_explicit(&list->ranks[i], ranks[i], memory_order_relaxed);
    atomic_store_explicit(&list->count, count, memory_order_release);
    atomic_store_explicit(&list->seen_ns, tsri_now_ns(), memory_order_release);
}

void tsri_publish_wait(tsr_context *context, const tsri_awaited *awaited)
{
    if (context->segment && awaited->count)
        write_list(&context->segment->host_wait, awaited->count, awaited->ranks);
    if (context->last_idle_ns - context->health.polled_ns < TSRI_NOTICE_POLL_NS)
        return;
    context->health.polled_ns = context->last_idle_ns;
    tsri_take_notices(context, awaited->count ? awaited : NULL);
}

void tsri_publish_device_wait(tsr_context *context, const tsri_group *group)
{
    if (context->segment)
        write_list(&context->segment->device_wait, group->size, group->members);
}

typedef struct search {
    tsr_context *context;
    uint8_t *marks;
    bool uses_notices;
    bool on_device; /* A peer that is not at fault may need a moment to publish its wait. */
    tsri_diagnosis *diagnosis;
    int queries;
} search;

static bool read_list(const search *s, const tsri_wait_list *list, bool on_host)
{
    if (tsri_now_ns() - atomic_load(&list->seen_ns) > reply_timeout_ns(s->context))
        return false;
    int count = atomic_load(&list->count);
    for (int i = 0; i < TSRI_MIN(count, TSRI_TRACE_MAX_AWAITED); i++)
        tsri_mark_visited(s->context, s->marks, atomic_load(&list->ranks[i]), on_host);
    return true;
}

/* A rank whose own device run was stuck is not the cause, and does not know it. If such a failure
 * has revoked the context, that ends a wait on the host, and says nothing about this rank. */
static bool has_replied(const search *s, int rank)
{
    const tsri_peer *peer = tsri_context_peer(s->context, rank);
    tsri_diagnosis *diagnosis = s->diagnosis;
    if ((peer || s->uses_notices) && tsri_find_cause(s->context, rank, &diagnosis->cause)) {
        bool said_so = peer || s->context->health.failed[rank];
        diagnosis->failed = !diagnosis->cause.stuck_group || (!said_so && !s->on_device);
        return said_so || diagnosis->failed;
    }
    if (!peer)
        return false;
    bool on_host = read_list(s, &peer->segment->host_wait, true);
    return read_list(s, &peer->segment->device_wait, false) || on_host;
}

/* Queries a rank that is not a peer, once. Returns whether its silence counts against it. */
static bool query(search *s, int rank)
{
    uint8_t *mark = &s->marks[rank];
    if (!s->uses_notices)
        return *mark & TSRI_MARK_AWAITED;
    if (*mark & TSRI_MARK_QUERIED)
        return true;
    bool may_ask =
        !s->on_device || !tsri_context_is_large(s->context) || *mark & TSRI_MARK_NEIGHBOUR;
    if (!may_ask || s->queries == TSRI_SMALL_CONTEXT)
        return false;
    s->queries++;
    *mark |= TSRI_MARK_QUERIED;
    tsri_send_query(s->context, rank);
    return true;
}

/* Lists the ranks that are unresponsive so far. Returns whether waiting could change that. */
static bool visit_ranks(search *s)
{
    bool open = false;
    for (bool again = true; again && !s->diagnosis->failed;) {
        again = open = false;
        s->diagnosis->unresponsive.count = 0;
        for (int rank = 0; rank < s->context->size && !s->diagnosis->failed; rank++) {
            if ((s->marks[rank] & (TSRI_MARK_VISITED | TSRI_MARK_REPLIED)) != TSRI_MARK_VISITED)
                continue;
            bool is_peer = tsri_context_peer(s->context, rank) != NULL;
            if (has_replied(s, rank)) {
                s->marks[rank] |= TSRI_MARK_REPLIED;
                again = true;
            } else if (is_peer || query(s, rank)) {
                tsri_awaited_add(&s->diagnosis->unresponsive, rank, false);
                open |= s->uses_notices && (!is_peer || s->on_device);
            }
        }
    }
    /* A search that was cut short leaves time for the ranks near the cause to report it. */
    return (open || s->queries == TSRI_SMALL_CONTEXT) && !s->diagnosis->failed;
}

static void begin(const search *s, int count, const int *ranks)
{
    *s->diagnosis = (tsri_diagnosis){0};
    memset(s->marks, 0, (size_t)s->context->size);
    s->marks[s->context->rank] = TSRI_MARK_REPLIED;
    for (int i = 0; i < count; i++)
        tsri_mark_visited(s->context, s->marks, ranks[i], !s->on_device);
}

static void collect_replies(search *s, const tsri_awaited *awaited)
{
    int64_t deadline = tsri_now_ns() + reply_timeout_ns(s->context);
    while (visit_ranks(s) && tsri_now_ns() < deadline) {
        (void)nanosleep(&(struct timespec){.tv_nsec = TSRI_NOTICE_POLL_NS}, NULL);
        if (awaited && s->context->segment)
            write_list(&s->context->segment->host_wait, awaited->count, awaited->ranks);
        tsri_take_notices(s->context, awaited);
    }
}

void tsri_diagnose_wait(tsr_context *context, const tsri_awaited *awaited,
                        tsri_diagnosis *diagnosis)
{
    search s = {context, context->health.marks[0], tsri_may_use_notices(context),
                .diagnosis = diagnosis};
    begin(&s, awaited->count, awaited->ranks);
    collect_replies(&s, awaited);
}

void tsri_diagnose_run(tsr_context *context, const tsri_group *group, tsri_diagnosis *diagnosis)
{
    search s = {context, context->health.marks[0], tsri_may_use_notices(context), .on_device = true,
                .diagnosis = diagnosis};
    begin(&s, group->size, group->members);
    tsri_mark_neighbours(context, group, s.marks);
    collect_replies(&s, NULL);
}

void tsri_diagnose_run_on_node(tsr_context *context, const tsri_group *group,
                               tsri_diagnosis *diagnosis)
{
    search s = {context, context->health.marks[1], .on_device = true, .diagnosis = diagnosis};
    begin(&s, group->size, group->members);
    (void)visit_ranks(&s);
}
