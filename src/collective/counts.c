#include "collective/counts.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct header {
    int64_t count; /* For the rank that gets the header. */
    /* The rest is the same for all. */
    int64_t most; /* That the sender has for any one rank. */
    int64_t capacity;
    uint64_t balance;
    bool sliced;
} header;

/* A message has one for each call. One is as long as a vote, so a net with no tags can tell. */
typedef struct record {
    uint64_t stamp;
    union {
        header header;
        tsri_count_fault report; /* The first fault in what the sender would receive. */
        char padding[TSRI_CONTROL_SHORT_BYTES];
    };
} record;

size_t tsri_count_exchange_bytes(const tsri_count_exchange *exchange)
{
    return 2 * (size_t)exchange->group->size * exchange->call_count * sizeof(record);
}

/* The message to or from a rank. A rank's message to itself is written where it is read. */
static record *message(const tsri_count_exchange *e, char *scratch, int rank, bool outbound)
{
    size_t index = 2 * (size_t)rank + (outbound && rank != e->group->rank);
    return (record *)scratch + index * e->call_count;
}

static void post_messages(const tsri_count_exchange *e, tsri_refill *refill)
{
    size_t bytes = e->call_count * sizeof(record);
    for (int distance = 1; distance < e->group->size; distance++) {
        int to = tsri_group_rank_after(e->group, distance);
        int from = tsri_group_rank_after(e->group, e->group->size - distance);
        tsri_variable_send(refill->phase, to, (char *)message(e, refill->scratch, to, true), bytes);
        tsri_variable_receive(refill->phase, from, (char *)message(e, refill->scratch, from, false),
                              bytes);
    }
    refill->serial = (uint32_t)tsri_hash(e->stamp, (uint64_t)e->rounds);
}

static tsr_status check_stamps(const tsri_count_exchange *e, char *scratch)
{
    for (int rank = 0; rank < e->group->size; rank++)
        if (message(e, scratch, rank, false)->stamp != e->stamp)
            return tsri_out_of_step(e->group->ranks[rank]);
    return TSR_OK;
}

static void write_headers(const tsri_count_exchange *e, size_t call, char *scratch)
{
    const tsri_counts *c = &e->calls[call];
    uint64_t size = (uint64_t)e->group->size;
    uint64_t own = (uint64_t)e->group->rank;
    record r;
    memset(&r, 0, sizeof r);
    r.stamp = e->stamp;
    r.header.capacity = c->capacity;
    r.header.sliced = c->sliced[own];
    for (uint64_t rank = 0; rank < size; rank++) {
        r.header.most = TSRI_MAX(r.header.most, c->sent[rank]);
        if (!c->discovered && rank != own)
            r.header.balance += tsri_block_balance(own * size + rank, c->sent[rank], true) +
                                tsri_block_balance(rank * size + own, c->received[rank], false);
    }
    for (int rank = 0; rank < e->group->size; rank++) {
        r.header.count = c->sent[rank];
        message(e, scratch, rank, true)[call] = r;
    }
}

/* Returns whether no rank can have a fault. No rank receives more than the sum of the longest
 * blocks, so a capacity with some slack needs no reports. */
static bool read_headers(const tsri_count_exchange *e, size_t call, char *scratch)
{
    const tsri_counts *c = &e->calls[call];
    uint64_t balance = 0;
    uint64_t most = 0;
    int64_t least_capacity = INT64_MAX;
    for (int rank = 0; rank < e->group->size; rank++) {
        const header *h = &message(e, scratch, rank, false)[call].header;
        balance += h->balance;
        most = tsri_saturating_add(most, (uint64_t)h->most);
        least_capacity = TSRI_MIN(least_capacity, h->capacity);
        c->sliced[rank] = h->sliced;
        if (c->discovered)
            c->discovered[rank] = c->received[rank] = h->count;
    }
    return c->discovered ? most <= (uint64_t)least_capacity : !balance;
}

static tsri_count_fault find_own_fault(const tsri_count_exchange *e, size_t call, char *scratch)
{
    const tsri_counts *c = &e->calls[call];
    int own = e->group->rank;
    uint64_t total = 0;
    for (int rank = 0; rank < e->group->size; rank++) {
        int64_t sent = message(e, scratch, rank, false)[call].header.count;
        if (sent != c->received[rank])
            return (tsri_count_fault){TSRI_WRONG_COUNT, rank, own,
                                      c->batch_index,   sent, c->received[rank]};
        total = TSRI_MIN(total + (uint64_t)sent, INT64_MAX);
    }
    bool overflows = c->discovered && (int64_t)total > c->capacity;
    return (tsri_count_fault){overflows ? TSRI_OUTPUT_TOO_SHORT : TSRI_NO_FAULT,
                              0,
                              own,
                              c->batch_index,
                              (int64_t)total,
                              c->capacity};
}

static void write_reports(const tsri_count_exchange *e, size_t call, char *scratch)
{
    tsri_count_fault fault = find_own_fault(e, call, scratch);
    for (int rank = 0; rank < e->group->size; rank++)
        message(e, scratch, rank, true)[call].report = fault;
}

/* The first fault is that of the earliest call, then the lowest sender, then the lowest receiver.
 */
static void read_reports(tsri_count_exchange *e, char *scratch)
{
    for (size_t call = 0; call < e->call_count && !e->fault.kind; call++) {
        for (int rank = 0; rank < e->group->size; rank++) {
            const tsri_count_fault *report = &message(e, scratch, rank, false)[call].report;
            if (report->kind && (!e->fault.kind || report->from < e->fault.from))
                e->fault = *report;
        }
    }
}

tsr_status tsri_exchange_counts(void *exchange, tsri_refill *refill)
{
    tsri_count_exchange *e = exchange;
    int round = e->rounds++;
    bool settled = round > 0;
    if (round > 0)
        TSRI_TRY(check_stamps(e, refill->scratch));
    for (size_t call = 0; round == 0 && call < e->call_count; call++)
        write_headers(e, call, refill->scratch);
    for (size_t call = 0; round == 1 && call < e->call_count; call++)
        settled &= read_headers(e, call, refill->scratch);
    for (size_t call = 0; round == 1 && !settled && call < e->call_count; call++)
        write_reports(e, call, refill->scratch);
    if (round == 2)
        read_reports(e, refill->scratch);
    if (settled)
        refill->result = e->fault.kind ? TSRI_END_RUN : TSRI_END_STAGE;
    else
        post_messages(e, refill);
    return TSR_OK;
}

tsr_status tsri_explain_count_fault(const tsr_group *group, const char *description,
                                    size_t noted_count, const tsri_count_fault *fault)
{
    char call[64] = "";
    if (noted_count > 1)
        (void)snprintf(call, sizeof call, "in coalesced call %zu of %zu, ", fault->batch_index + 1,
                       noted_count);
    if (fault->kind == TSRI_OUTPUT_TOO_SHORT)
        return tsri_fail(TSR_ERR_MISMATCH,
                         "%s: %srank %d would receive %" PRId64
                         " element(s), and its capacity is %" PRId64,
                         description, call, group->ranks[fault->to], fault->sent, fault->expected);
    return tsri_fail(TSR_ERR_MISMATCH,
                     "%s: %srank %d sends %" PRId64 " to rank %d (counts[%d]), which expects "
                     "%" PRId64 " (receive_counts[%d])",
                     description, call, group->ranks[fault->from], fault->sent,
                     group->ranks[fault->to], fault->to, fault->expected, fault->from);
}
