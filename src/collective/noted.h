/* Calls that have been noted and are to run together. A lone call is a batch of one. */
#ifndef TSRI_COLLECTIVE_NOTED_H
#define TSRI_COLLECTIVE_NOTED_H

#include "base/status.h"
#include "collective/call.h"
#include "trace/recorder.h"

/* A noted call's kind is one of these or a tsr_collective. */
enum {
    TSRI_SEND = TSRI_COLLECTIVE_END,
    TSRI_RECEIVE
};

typedef struct tsri_call_arguments {
    int kind;
    const void *input;
    void *output;
    int64_t count;
    tsr_dtype dtype;
    tsr_op op;
    int peer; /* Or the root. */
} tsri_call_arguments;

/* A call's arguments, but for its buffers. It has no padding, since it is compared as bytes. */
typedef struct tsri_noted_call {
    int64_t count;
    /* Of this rank's input and output, in elements. If its counts are not part of the key, both are
     * the length of the scratch that holds one of them in place. */
    int64_t lengths[2];
    const struct tsri_algorithm_entry *entry; /* NULL unless the caller named one. */
    uint64_t first_count;                     /* If uneven, an index into the batch's counts. */
    uint8_t kind;
    uint8_t dtype;
    uint8_t op;
    uint8_t memory;
    bool in_place;
    bool uneven;
    bool reproducible;
    bool native_reductions;
    int32_t peer;   /* Or the root. */
    bool discovers; /* Its receive counts, whose list is all zeros. */
    bool dynamic;   /* Unless it is even, and gets an algorithm that does not allow it. */
    bool sliced;    /* In place, it asks the other ranks to move their blocks in slices. */
    bool unused;
} tsri_noted_call;

/* All that compiling a batch depends on. */
typedef struct tsri_call_key {
    tsri_noted_call *noted;
    size_t noted_count;
    int64_t *counts; /* One list for each uneven call; two for an all-to-all. */
    size_t count_count;
    bool independent; /* It is on the host, and has a request. */
} tsri_call_key;

typedef struct tsri_discovery {
    int64_t *counts;
    int64_t capacity;
} tsri_discovery;

typedef struct tsri_calls {
    tsri_call_key key;
    char **buffers;              /* Each call's input and output. */
    tsri_discovery *discoveries; /* By call; set only for those that discover. */
    size_t discovery_capacity;
    size_t noted_capacity;
    size_t count_capacity;
    size_t buffer_capacity;
    void *stream;
    tsr_request **started; /* Where its request goes; NULL for a blocking call. */
    bool unchecked;
    int depth;         /* Of tsr_coalesce_begin(). */
    tsr_status status; /* Of the first call that was refused since the outermost. */
    char refusal[TSRI_MESSAGE_BYTES];
} tsri_calls;

static inline size_t tsri_buffer_index(size_t batch_index, tsr_area area)
{
    return 2 * batch_index + area;
}

static inline bool tsri_noted_is_transfer(const tsri_noted_call *noted)
{
    return noted->kind >= TSRI_SEND;
}

static inline bool tsri_noted_is_ragged(const tsri_noted_call *noted)
{
    return noted->kind == TSR_ALL_TO_ALL && noted->uneven;
}

/* Whether it has counts for which it is compiled. */
static inline bool tsri_noted_has_fixed_counts(const tsri_noted_call *noted)
{
    return noted->uneven && !noted->dynamic;
}

const char *tsri_noted_name(const tsri_noted_call *noted);

/* A collective as its algorithm sees it. The blocks last until the group's next such call. */
tsr_status tsri_noted_to_call(const tsr_group *group, const tsri_noted_call *noted,
                              const int64_t *counts, tsr_call *call);

/* Refuses a barrier, and with it the batch, between tsr_coalesce_begin() and its end. */
tsr_status tsri_calls_refuse_barrier(tsri_calls *calls);

/* Runs or starts the group's noted calls, of which there is at least one. */
tsr_status tsri_calls_run(tsr_group *group);

#endif
