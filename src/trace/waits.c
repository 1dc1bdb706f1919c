/* Builds the graph of who waited for whom, and finds the ranks and cycles at its ends. A rank's
 * counters say whether it reached an operation, because its ring may have dropped the entry. */
#include <string.h>

#include "base/integer.h"
#include "trace/phrase.h"

/* Why one rank may be holding up another, from the weakest evidence to the strongest. */
typedef enum evidence {
    NO_EVIDENCE,
    FINISHED, /* It finished the operation that the other still waits in. */
    ENTERED,
    NO_DUMP,
    ENTERED_LATE, /* Only after the other had given up. */
    NEVER_ENTERED
} evidence;

typedef struct node {
    const tsri_dump *dump;
    const tsri_trace_entry *pending; /* The operation that it was waiting in. */
    tsri_ranks waits_for;
    evidence against;                /* The strongest that any waiter has. */
    const tsri_trace_entry *held_up; /* The operation of the waiter with that evidence. */
    bool explained;                  /* Its waits lead to a rank that waits for nobody. */
    bool in_cycle;
    int listed_by; /* One more than the last rank that considered it. */
} node;

/* The failure that the rank's record ends with, or NULL. */
static const tsri_trace_failure *final_failure(const tsri_dump *dump)
{
    return dump && dump->failure.status != TSR_OK && dump->failure.recorded == dump->recorded
               ? &dump->failure
               : NULL;
}

static bool was_stopped(const tsri_dump *dump)
{
    return final_failure(dump) && tsri_failure_is_secondary(&dump->failure);
}

static bool involves(const tsri_trace_entry *operation, int rank)
{
    tsri_ranks members = tsri_group_ranks(operation->group);
    for (size_t i = 0; i < members.count; i++)
        if (tsri_ranks_at(members, i) == rank)
            return true;
    return false;
}

/* The latest unfinished operation that `rank` is part of, or NULL. */
static const tsri_trace_entry *find_overtaken(const tsri_dump *dump, int rank)
{
    const tsri_trace_entry *closing = NULL;
    for (size_t i = dump->entry_count; i-- > 0;) {
        const tsri_trace_entry *entry = &dump->entries[i];
        closing = entry->is_member ? closing : entry;
        if (closing && !closing->completed &&
            (entry->is_p2p ? entry->peer == rank : involves(entry, rank)))
            return closing;
    }
    return NULL;
}

/* The operation that a rank was waiting in, or NULL. Ordered operations finish in order, so it is
 * the first after the last success, unless it is in a lane and others have overtaken it. A rank
 * that failed by itself was not waiting. */
static const tsri_trace_entry *find_pending(const tsri_dump *dump)
{
    if (final_failure(dump) && !was_stopped(dump) && !dump->failure.awaited_count)
        return NULL;
    const tsri_trace_entry *pending = NULL;
    for (size_t i = dump->entry_count; i-- > 0 && !dump->entries[i].completed;)
        if (!dump->entries[i].is_member)
            pending = &dump->entries[i];
    if (!pending && final_failure(dump) && dump->failure.awaited_count)
        return find_overtaken(dump, dump->failure.awaited[0]);
    return pending;
}

static bool never_entered(const tsri_dump *mine, const tsri_trace_entry *operation,
                          const tsri_dump *theirs)
{
    if (operation->is_p2p) {
        tsri_trace_pair here = tsri_dump_transfers(mine, theirs->rank);
        tsri_trace_pair there = tsri_dump_transfers(theirs, mine->rank);
        return here.sends > there.receives || here.receives > there.sends;
    }
    const tsri_trace_group *group = tsri_dump_group(theirs, operation->group->name);
    return !group || group->last_enqueued < operation->collective_seq_id;
}

/* The peer's entry that carries the state of its side of `operation`, if its ring still has it. */
static const tsri_trace_entry *
find_peer_entry(const tsri_dump *mine, const tsri_trace_entry *operation, const tsri_dump *theirs)
{
    const tsri_trace_entry *transfer = NULL;
    for (const tsri_trace_entry *at = operation; at > mine->entries && at[-1].is_member; at--)
        if (at[-1].peer == theirs->rank)
            transfer = at - 1;
    const tsri_trace_entry *closing = NULL;
    for (size_t i = theirs->entry_count; i-- > 0;) {
        const tsri_trace_entry *entry = &theirs->entries[i];
        closing = entry->is_member ? closing : entry;
        if (operation->is_p2p
                ? transfer && entry->peer == mine->rank && entry->op != transfer->op &&
                      entry->pair_seq_id == transfer->pair_seq_id
                : !entry->is_p2p && entry->group->name == operation->group->name &&
                      entry->collective_seq_id == operation->collective_seq_id)
            return closing;
    }
    return NULL;
}

/* Whether the peer had stopped before this rank's last wait began. If so, it is not the cause. */
static bool gave_up_first(const node *waiter, const tsri_dump *peer)
{
    const tsri_trace_failure *failure = final_failure(waiter->dump);
    double began = (double)TSRI_MAX(waiter->pending->created, waiter->pending->started);
    if (failure)
        began = TSRI_MAX(began, (double)failure->time - 1e6 * (double)waiter->dump->timeout_ms);
    return was_stopped(peer) && (double)peer->failure.time < began;
}

/* A step of several tensors may be several collectives, on different groups. */
static const tsri_trace_entry *pending_with(const node *waiter, int peer)
{
    const tsri_trace_entry *end = waiter->dump->entries + waiter->dump->entry_count;
    for (const tsri_trace_entry *at = waiter->pending; at < end; at++)
        if (!at->is_member && involves(at, peer))
            return at;
    return NULL;
}

/* `named` is whether the waiter's failure named this peer. */
static evidence find_evidence(const node *waiter, const tsri_trace_entry *operation,
                              const tsri_dump *peer, bool named)
{
    const tsri_trace_failure *failure = final_failure(waiter->dump);
    bool cleared = !named && failure && failure->awaited_count;
    if (!peer)
        return cleared ? NO_EVIDENCE : NO_DUMP;
    if (was_stopped(waiter->dump) && find_pending(peer) && gave_up_first(waiter, peer))
        return NO_EVIDENCE;
    if (never_entered(waiter->dump, operation, peer))
        return cleared && peer->dumped < operation->created ? NO_EVIDENCE : NEVER_ENTERED;
    if (!named || !failure || failure->status != TSR_ERR_TIMEOUT)
        return NO_EVIDENCE;
    const tsri_trace_entry *peer_entry = find_peer_entry(waiter->dump, operation, peer);
    if (peer_entry && TSRI_MAX(peer_entry->created, peer_entry->started) > failure->time)
        return ENTERED_LATE;
    return peer_entry && peer_entry->completed && peer_entry->completed < failure->time ? FINISHED
                                                                                        : ENTERED;
}

static void consider(node *nodes, int rank, int peer, bool named, int *list)
{
    node *waiter = &nodes[rank];
    if (peer == rank || nodes[peer].listed_by == rank + 1)
        return;
    nodes[peer].listed_by = rank + 1;
    const tsri_trace_entry *operation = named ? pending_with(waiter, peer) : NULL;
    operation = operation ? operation : waiter->pending;
    evidence found = find_evidence(waiter, operation, nodes[peer].dump, named);
    if (found != NO_EVIDENCE)
        list[waiter->waits_for.count++] = peer;
    if (found > nodes[peer].against) {
        nodes[peer].against = found;
        nodes[peer].held_up = operation;
    }
}

static void link_waiter(tsr_trace *trace, node *nodes, int rank, int *list)
{
    node *waiter = &nodes[rank];
    const tsri_dump *dump = waiter->dump;
    for (int i = 0; final_failure(dump) && i < dump->failure.awaited_count; i++)
        consider(nodes, rank, dump->failure.awaited[i], true, list);

    const tsri_trace_entry *at = waiter->pending;
    if (at->is_p2p) {
        for (; at > dump->entries && at[-1].is_member && at[-1].peer >= 0; at--)
            consider(nodes, rank, at[-1].peer, false, list);
        bool cut_short = at == dump->entries && dump->recorded > (int64_t)dump->entry_count;
        for (size_t i = 0; cut_short && i < dump->peer_count; i++)
            consider(nodes, rank, dump->peers[i].rank, false, list);
    } else {
        tsri_ranks members = tsri_group_ranks(at->group);
        for (size_t i = 0; i < members.count; i++)
            consider(nodes, rank, tsri_ranks_at(members, i), false, list);
    }
    waiter->waits_for = tsri_ranks_sorted_copy(&trace->arena, waiter->waits_for.count, list);
}

static bool waits_for_explained(const node *nodes, const node *waiter)
{
    for (size_t i = 0; i < waiter->waits_for.count; i++)
        if (nodes[waiter->waits_for.items[i]].explained)
            return true;
    return !waiter->waits_for.count;
}

/* Of the ranks whose waits lead nowhere, strips those that nobody waits for until none is left. */
static void find_cycles(node *nodes, int size, int *waiters)
{
    for (bool changed = true; changed;) {
        changed = false;
        for (int rank = 0; rank < size; rank++)
            if (!nodes[rank].explained && waits_for_explained(nodes, &nodes[rank]))
                changed = nodes[rank].explained = true;
    }
    for (int rank = 0; rank < size; rank++)
        nodes[rank].in_cycle = !nodes[rank].explained;
    for (bool changed = true; changed;) {
        memset(waiters, 0, (size_t)size * sizeof *waiters);
        for (int rank = 0; rank < size; rank++)
            for (size_t i = 0; nodes[rank].in_cycle && i < nodes[rank].waits_for.count; i++)
                waiters[nodes[rank].waits_for.items[i]]++;
        changed = false;
        for (int rank = 0; rank < size; rank++) {
            changed = changed || (nodes[rank].in_cycle && !waiters[rank]);
            nodes[rank].in_cycle = nodes[rank].in_cycle && waiters[rank];
        }
    }
}

static void note_missed(tsr_trace *trace, const tsri_dump *dump, bool is_cause,
                        const tsri_trace_entry *operation)
{
    const tsri_trace_entry *last = dump->entry_count ? &dump->entries[dump->entry_count - 1] : NULL;
    tsri_add_finding(trace, TSRI_FOUND_MISSED, is_cause, dump->rank, "never issued %s; %s%s",
                     tsri_phrase_operation(operation).text,
                     last ? "the last operation there was " : "nothing was recorded there",
                     last ? tsri_phrase_operation(last).text : "");
}

/* Reports a rank that waits for nobody. If others stopped it, it is a cause only if there is no
 * other. */
static void report_end(tsr_trace *trace, int rank, const node *end, bool other_cause)
{
    tsri_phrase operation = tsri_phrase_operation(end->held_up);
    bool is_cause = !other_cause || !was_stopped(end->dump);
    if (end->against == NO_DUMP)
        tsri_add_finding(trace, TSRI_FOUND_NO_DUMP, true, rank,
                         "held up %s and left no usable dump: killed, or busy outside Tessera",
                         operation.text);
    else if (end->against == NEVER_ENTERED)
        note_missed(trace, end->dump, is_cause, end->held_up);
    else if (end->against == ENTERED_LATE)
        tsri_add_finding(trace, TSRI_FOUND_LATE, true, rank,
                         "reached %s only after others had given up", operation.text);
    else if (end->against == ENTERED && is_cause)
        tsri_add_finding(trace, TSRI_FOUND_STALLED, true, rank,
                         "issued %s, then stopped driving it", operation.text);
    else if (end->against == FINISHED)
        tsri_add_finding(trace, TSRI_FOUND_STUCK, !other_cause, rank,
                         "finished %s, but its messages did not arrive: suspect the link",
                         operation.text);
}

static void report_waiter(tsr_trace *trace, int rank, const node *waiter, bool deadlock,
                          bool other_cause)
{
    tsri_phrase operation = tsri_phrase_operation(waiter->pending);
    if (!waiter->waits_for.count) {
        if (!waiter->against)
            tsri_add_finding(trace, TSRI_FOUND_WAITING, false, rank, "did not finish %s",
                             operation.text);
        return;
    }
    bool is_cause =
        waiter->in_cycle && (deadlock ? waiter->against == NEVER_ENTERED : !other_cause);
    tsri_finding *finding = tsri_add_finding(
        trace,
        !is_cause  ? TSRI_FOUND_WAITING
        : deadlock ? TSRI_FOUND_DEADLOCK
                   : TSRI_FOUND_STUCK,
        is_cause, rank, "waited for %s in %s%s", tsri_phrase_ranks(waiter->waits_for).text,
        operation.text,
        !is_cause  ? ""
        : deadlock ? ", in a cycle: ranks issued their operations in different orders"
                   : ", which both ends had issued: suspect the link");
    if (finding)
        finding->waits_for = waiter->waits_for;
}

/* A rank can miss an operation that the others finish without it, such as a small send. A dump
 * that is older than the operation proves nothing. */
static void find_unnoticed_misses(tsr_trace *trace, node *nodes)
{
    for (int rank = 0; rank < trace->size; rank++) {
        const tsri_dump *dump = trace->dumps[rank];
        for (size_t i = 0; dump && i < dump->entry_count; i++) {
            const tsri_trace_entry *entry = &dump->entries[i];
            const tsri_dump *peer = entry->peer >= 0 ? trace->dumps[entry->peer] : NULL;
            if (!peer || nodes[peer->rank].against || peer->dumped < entry->created)
                continue;
            tsri_trace_pair theirs = tsri_dump_transfers(peer, rank);
            bool sent = entry->op == TSRI_TRACE_SEND;
            if (entry->pair_seq_id <= (sent ? theirs.receives : theirs.sends))
                continue;
            tsri_trace_entry peer_entry = *entry;
            peer_entry.op = sent ? TSRI_TRACE_RECEIVE : TSRI_TRACE_SEND;
            peer_entry.peer = rank;
            nodes[peer->rank].against = NEVER_ENTERED;
            note_missed(trace, peer, true, &peer_entry);
        }
    }
}

static void report(tsr_trace *trace, node *nodes)
{
    bool other_cause = tsri_trace_has_cause(trace);
    bool deadlock = false;
    for (const node *at = nodes; at < nodes + trace->size; at++) {
        bool is_end = !at->waits_for.count && at->against > FINISHED;
        other_cause |= is_end && (at->against == ENTERED_LATE || !was_stopped(at->dump));
        deadlock |= at->in_cycle && at->against == NEVER_ENTERED;
    }
    for (int rank = 0; rank < trace->size; rank++) {
        const node *at = &nodes[rank];
        if (at->against && !at->waits_for.count)
            report_end(trace, rank, at, other_cause);
        else if (!at->dump)
            tsri_add_finding(trace, TSRI_FOUND_NO_DUMP, false, rank, "left no usable dump");
        if (at->pending)
            report_waiter(trace, rank, at, deadlock, other_cause);
    }
    if (!tsri_trace_has_cause(trace))
        find_unnoticed_misses(trace, nodes);
}

void tsri_find_waits(tsr_trace *trace)
{
    node *nodes = tsri_trace_array(&trace->arena, (size_t)trace->size, sizeof *nodes);
    int *scratch = tsri_trace_array(&trace->arena, (size_t)trace->size, sizeof *scratch);
    if (!nodes || !scratch)
        return;
    for (int rank = 0; rank < trace->size; rank++) {
        nodes[rank].dump = trace->dumps[rank];
        nodes[rank].pending = trace->dumps[rank] ? find_pending(trace->dumps[rank]) : NULL;
    }
    for (int rank = 0; rank < trace->size; rank++)
        if (nodes[rank].pending)
            link_waiter(trace, nodes, rank, scratch);
    find_cycles(nodes, trace->size, scratch);
    report(trace, nodes);
}
