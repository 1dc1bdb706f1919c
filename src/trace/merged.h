/* A job's dumps as the analyser holds them, and what it finds in them. */
#ifndef TSRI_TRACE_MERGED_H
#define TSRI_TRACE_MERGED_H

#include <tessera/trace.h>

#include "base/arena.h"
#include "trace/recorder.h"

#define TSRI_PREDICATE_BYTES 1024

typedef struct tsri_dump_peer {
    int rank;
    tsri_trace_pair transfers;
} tsri_dump_peer;

/* One rank's recorder, read back. Times are nanoseconds of the day, not ticks. */
typedef struct tsri_dump {
    int rank;
    int size;
    uint64_t job;
    uint64_t dumped;
    int64_t timeout_ms;
    int64_t recorded;
    tsri_trace_failure failure;
    size_t group_count;
    tsri_trace_group *groups; /* By ascending name. */
    size_t peer_count;
    tsri_dump_peer *peers; /* By ascending rank. */
    size_t entry_count;
    tsri_trace_entry *entries; /* Oldest first. */
} tsri_dump;

/* Reads the text of a dump into `arena`. `path` is for messages. */
tsr_status tsri_dump_read(const char *path, const char *text, size_t length, tsri_arena *arena,
                          tsri_dump **out);

/* NULL, or zeros, if the rank never used it. */
const tsri_trace_group *tsri_dump_group(const tsri_dump *dump, uint64_t name);
tsri_trace_pair tsri_dump_transfers(const tsri_dump *dump, int peer);

/* Whether a failure is the consequence of what another rank did. */
static inline bool tsri_failure_is_secondary(const tsri_trace_failure *failure)
{
    return failure->status == TSR_ERR_MISMATCH || failure->status == TSR_ERR_PEER ||
           failure->status == TSR_ERR_TIMEOUT;
}

/* In the order in which they are reported. */
typedef enum tsri_finding_kind {
    TSRI_FOUND_FAILED,   /* A failure that began on this rank. */
    TSRI_FOUND_MISMATCH, /* It issued something other than its peers did. */
    TSRI_FOUND_MISSED,
    TSRI_FOUND_LATE,
    TSRI_FOUND_STALLED,
    TSRI_FOUND_DEADLOCK,
    TSRI_FOUND_STUCK, /* Every rank took part, but it did not finish. */
    TSRI_FOUND_NO_DUMP,
    TSRI_FOUND_BAD_DUMP,
    TSRI_FOUND_WAITING,
    TSRI_FOUND_STOPPED, /* By a failure that began elsewhere. */
    TSRI_FOUND_END
} tsri_finding_kind;

typedef struct tsri_ranks {
    size_t count;
    const int *items; /* NULL for 0, 1, 2, ... */
} tsri_ranks;

static inline int tsri_ranks_at(tsri_ranks ranks, size_t index)
{
    return ranks.items ? ranks.items[index] : (int)index;
}

static inline tsri_ranks tsri_group_ranks(const tsri_trace_group *group)
{
    return (tsri_ranks){(size_t)group->size, group->members};
}

/* Empty if memory runs out. */
tsri_ranks tsri_ranks_sorted_copy(tsri_arena *arena, size_t count, const int *ranks);

/* A sentence about some ranks. Findings are added for single ranks, and equal ones are merged. */
typedef struct tsri_finding {
    tsri_finding_kind kind;
    bool is_cause;
    int rank; /* The lowest. */
    tsri_ranks ranks;
    tsri_ranks waits_for;
    const char *predicate; /* In the past tense, which reads the same for one rank and for many. */
} tsri_finding;

/* Running out of memory anywhere sets `arena.failed`, which is checked at the end. */
struct tsr_trace {
    tsri_arena arena;
    int size;
    const tsri_dump **dumps; /* By rank; NULL where there is none. */
    tsri_finding *findings;
    size_t finding_count;
    size_t finding_capacity;
};

/* Zeroed. */
void *tsri_trace_array(tsri_arena *arena, size_t count, size_t size);

/* Adds a finding, which is valid until the next is added. NULL if memory runs out. */
tsri_finding *tsri_add_finding(tsr_trace *trace, tsri_finding_kind kind, bool is_cause, int rank,
                               const char *format, ...) __attribute__((format(printf, 5, 6)));
bool tsri_trace_has_cause(const tsr_trace *trace);

void tsri_find_mismatches(tsr_trace *trace);
void tsri_find_waits(tsr_trace *trace);

/* Finds everything in `dumps`, then merges and sorts the findings. */
tsr_status tsri_trace_analyse(tsr_trace *trace);

/* Keeps the dumps of the latest job and analyses them. `count` is at least 1. */
tsr_status tsri_trace_set_dumps(tsr_trace *trace, size_t count, const tsri_dump *const *dumps);

#endif
