#include "comm/audit.h"

#include <stdio.h>
#include <time.h>

#include "base/clock.h"
#include "base/integer.h"
#include "base/memory.h"
#include "comm/context.h"

enum {
    DEPTH = 1024, /* The calls that a rank remembers. */
    /* A digest's low bits are the number of its call. Nothing limits a peer's lead, which must not
     * wrap round to a short one. */
    COUNT_BITS = 32
};

#define FINISH_PATIENCE_NS INT64_C(10000000000)

/* One direction of the digests that go over the transport. They complete in order. */
typedef struct transfers {
    uint64_t done;
    void *requests[DEPTH];
} transfers;

/* The arrays are rings, indexed by the number of the call. */
struct tsri_neighbour {
    tsri_neighbour *next;
    int rank;
    uint64_t calls;
    uint64_t own[DEPTH];
    /* The rest is unused for a peer, whose latest digest is in its FIFO. */
    uint64_t posted;
    uint64_t theirs[DEPTH];
    transfers sends;
    transfers receives;
};

/* Returns their number. */
static int list_neighbours(const tsr_context *context, int size, const int *members, int ranks[2])
{
    int own = tsri_member_index(size, members, context->rank);
    ranks[0] = members[(own + 1) % size];
    ranks[1] = members[(own + size - 1) % size];
    return TSRI_MIN(size - 1, 2);
}

static tsri_neighbour *find_neighbour(const tsr_context *context, int rank)
{
    tsri_neighbour *found = context->neighbours;
    while (found && found->rank != rank)
        found = found->next;
    return found;
}

/* A context over NCCL alone has no way to reach another node in the background. */
static bool is_reachable(const tsr_context *context, int rank)
{
    return tsri_context_peer(context, rank) || context->devices[TSR_MEMORY_HOST].net;
}

tsr_status tsri_audit_prepare(tsr_context *context, const tsri_group *group)
{
    int ranks[2];
    for (int i = list_neighbours(context, group->size, group->members, ranks); i-- > 0;) {
        if (!is_reachable(context, ranks[i]) || find_neighbour(context, ranks[i]))
            continue;
        tsri_neighbour *added = tsri_calloc(1, sizeof *added);
        if (!added)
            return TSR_ERR_NOMEM;
        added->next = context->neighbours;
        added->rank = ranks[i];
        context->neighbours = added;
    }
    return TSR_OK;
}

static uint32_t digest_with(const tsr_context *context, int rank)
{
    const tsri_neighbour *n = find_neighbour(context, rank);
    uint32_t digest = n ? (uint32_t)(n->own[n->calls % DEPTH] >> COUNT_BITS) : 0;
    /* Without this, a rank that is alone in missing a call would cancel itself out. */
    uint32_t weight = (uint32_t)tsri_hash(0, (uint64_t)TSRI_MIN(rank, context->rank) << 32 |
                                                 (uint64_t)TSRI_MAX(rank, context->rank));
    return (rank > context->rank ? digest : -digest) * (weight | 1);
}

uint32_t tsri_audit_balance(const tsr_context *context, int size, const int *members)
{
    int ranks[2];
    uint32_t balance = 0;
    for (int i = list_neighbours(context, size, members, ranks); i-- > 0;)
        balance += digest_with(context, ranks[i]);
    return balance;
}

static tsr_status differ(const tsr_context *context, const tsri_neighbour *n)
{
    return tsri_fail(TSR_ERR_MISMATCH,
                     "rank %d and rank %d made different calls with check_once; the results since "
                     "then are wrong",
                     context->rank, n->rank);
}

/* The rank that is ahead compares, since it remembers the other's call. */
static tsr_status compare_with_peer(const tsr_context *context, const tsri_neighbour *n,
                                    const tsri_peer *peer)
{
    uint64_t theirs = atomic_load_explicit(&peer->ordered.inbound->digest, memory_order_relaxed);
    uint64_t lead = (n->calls - theirs) % (UINT64_C(1) << COUNT_BITS);
    bool comparable = theirs && lead < TSRI_MIN(n->calls, DEPTH);
    return comparable && n->own[(n->calls - lead) % DEPTH] != theirs ? differ(context, n) : TSR_OK;
}

/* Gives up the request after a failure, as the transport does. */
static tsr_status test_oldest(const tsr_context *context, transfers *t, bool *done)
{
    const tsr_transport *transport = &context->transport;
    tsr_status status = transport->test(transport->user, t->requests[(t->done + 1) % DEPTH], done);
    t->done += *done || status != TSR_OK;
    return status;
}

static tsr_status compare_over_transport(const tsr_context *context, tsri_neighbour *n)
{
    for (bool done = true; done && n->sends.done < n->posted;)
        TSRI_TRY(test_oldest(context, &n->sends, &done));
    for (bool done = true; done && n->receives.done < n->posted;) {
        TSRI_TRY(test_oldest(context, &n->receives, &done));
        size_t index = n->receives.done % DEPTH;
        if (done && n->own[index] != n->theirs[index])
            return differ(context, n);
    }
    return TSR_OK;
}

static bool may_use_transport(const tsr_context *context)
{
    const tsr_transport *transport = &context->transport;
    return !context->checks_caller || transport->check_thread(transport->user) == TSR_OK;
}

static tsr_status compare(const tsr_context *context, tsri_neighbour *n)
{
    const tsri_peer *peer = tsri_context_peer(context, n->rank);
    if (peer)
        return compare_with_peer(context, n, peer);
    return may_use_transport(context) ? compare_over_transport(context, n) : TSR_OK;
}

tsr_status tsri_audit_poll(tsr_context *context)
{
    for (tsri_neighbour *n = context->neighbours; n && context->status == TSR_OK; n = n->next) {
        tsr_status status = compare(context, n);
        if (status != TSR_OK)
            return tsri_context_fail(context, status, NULL);
    }
    return tsri_context_check(context);
}

static bool has_room(const tsri_neighbour *n)
{
    return n->posted - TSRI_MIN(n->sends.done, n->receives.done) < DEPTH;
}

typedef struct room_wait {
    tsri_job job;
    const tsr_context *context;
    tsri_neighbour *neighbour;
} room_wait;

static tsr_status advance(tsri_job *job, bool *progressed)
{
    room_wait *wait = (room_wait *)job;
    TSRI_TRY(compare_over_transport(wait->context, wait->neighbour));
    *progressed = job->done = has_room(wait->neighbour);
    return TSR_OK;
}

static void list_awaited(const tsri_job *job, tsri_awaited *awaited)
{
    tsri_awaited_add(awaited, ((const room_wait *)job)->neighbour->rank, true);
}

static void describe(const tsri_job *job, char *text, size_t size)
{
    (void)job;
    (void)snprintf(text, size, "comparing earlier calls");
}

static void abandon(tsri_job *job)
{
    (void)job;
}

static tsr_status wait_for_room(tsr_context *context, tsri_neighbour *n)
{
    static const tsri_job_ops ops = {advance, list_awaited, describe, abandon};
    room_wait wait = {{.ops = &ops}, context, n};
    tsri_job_submit(context, &wait.job);
    return tsri_job_wait(context, &wait.job);
}

static tsr_status show(tsr_context *context, tsri_neighbour *n, uint64_t call)
{
    if (!has_room(n))
        TSRI_TRY(wait_for_room(context, n));
    uint64_t digest = tsri_hash(n->own[n->calls % DEPTH], call) | UINT64_C(1) << 63;
    size_t index = ++n->calls % DEPTH;
    n->own[index] = digest >> COUNT_BITS << COUNT_BITS | n->calls % (UINT64_C(1) << COUNT_BITS);
    const tsri_peer *peer = tsri_context_peer(context, n->rank);
    if (peer) {
        atomic_store_explicit(&peer->ordered.outbound->digest, n->own[index], memory_order_relaxed);
        return TSR_OK;
    }
    const tsr_transport *transport = &context->transport;
    TSRI_TRY(transport->send(transport->user, n->rank, TSRI_AUDIT_TAG, &n->own[index],
                             sizeof *n->own, &n->sends.requests[index]));
    TSRI_TRY(transport->receive(transport->user, n->rank, TSRI_AUDIT_TAG, &n->theirs[index],
                                sizeof *n->theirs, &n->receives.requests[index]));
    n->posted++;
    return TSR_OK;
}

tsr_status tsri_audit_note(tsr_context *context, const tsri_group *group, uint64_t call)
{
    int ranks[2];
    for (int i = list_neighbours(context, group->size, group->members, ranks); i-- > 0;) {
        tsri_neighbour *n = find_neighbour(context, ranks[i]);
        tsr_status status = n ? show(context, n, call) : TSR_OK;
        if (status != TSR_OK)
            return tsri_context_fail(context, status, NULL);
    }
    return tsri_audit_poll(context);
}

/* Returns whether the transport has let go of all their memory. */
static bool cancel(const tsr_context *context, transfers *t, uint64_t posted)
{
    const tsr_transport *transport = &context->transport;
    if (t->done < posted && !may_use_transport(context))
        return false;
    bool safe = true;
    while (t->done < posted) {
        void *request = t->requests[++t->done % DEPTH];
        safe &= transport->cancel && transport->cancel(transport->user, request);
    }
    return safe;
}

static bool has_transfers(const tsr_context *context)
{
    for (const tsri_neighbour *n = context->neighbours; n; n = n->next)
        if (TSRI_MIN(n->sends.done, n->receives.done) < n->posted)
            return true;
    return false;
}

/* Open MPI hands a digest that nobody took to the next communicator with the same number, which
 * then fails. So slower neighbours are given time to make their last calls. */
static void take_last_digests(tsr_context *context)
{
    int64_t start = tsri_now_ns();
    while (tsri_audit_poll(context) == TSR_OK && has_transfers(context) &&
           may_use_transport(context) &&
           tsri_now_ns() - start < TSRI_MIN(context->timeout_ns, FINISH_PATIENCE_NS))
        (void)nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}

void tsri_audit_finish(tsr_context *context)
{
    if (context->neighbours)
        take_last_digests(context);
    for (tsri_neighbour *n = context->neighbours, *next; n; n = next) {
        next = n->next;
        /* A failed post leaves a call that is not among the posted ones. */
        bool safe = n->calls == n->posted || tsri_context_peer(context, n->rank);
        safe &= cancel(context, &n->sends, n->posted);
        safe &= cancel(context, &n->receives, n->posted);
        if (safe)
            free(n);
    }
}
