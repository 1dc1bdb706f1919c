/* Calls that have been noted and are to run together. A lone call is a batch of one. */
#ifndef TSRI_COLLECTIVE_REQUEST_H
#define TSRI_COLLECTIVE_REQUEST_H

#include "base/status.h"
#include "collective/call.h"
#include "trace/recorder.h"

/* A request's kind is one of these or a tsr_collective. */
enum {
    TSRI_SEND = TSRI_COLLECTIVE_END,
    TSRI_RECEIVE
};

/* A call's arguments, but for its buffers. It has no padding, since it is compared as bytes. */
typedef struct tsri_request {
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
} tsri_request;

/* All that compiling a batch depends on. */
typedef struct tsri_call_key {
    tsri_request *requests;
    size_t request_count;
    int64_t *counts; /* One list for each uneven request; two for an all-to-all. */
    size_t count_count;
    bool independent; /* It is on the host, and has a public request. */
} tsri_call_key;

typedef struct tsri_discovery {
    int64_t *counts;
    int64_t capacity;
} tsri_discovery;

typedef struct tsri_calls {
    tsri_call_key key;
    char **buffers;              /* Each request's input and output. */
    tsri_discovery *discoveries; /* By request; set only for those that discover. */
    size_t discovery_capacity;
    size_t request_capacity;
    size_t count_capacity;
    size_t buffer_capacity;
    void *stream;
    tsr_request **started; /* Where its public request goes; NULL for a blocking call. */
    bool unchecked;
    int depth;         /* Of tsr_coalesce_begin(). */
    tsr_status status; /* Of the first call that was refused since the outermost. */
    char refusal[TSRI_MESSAGE_BYTES];
} tsri_calls;

static inline size_t tsri_buffer_index(size_t request, tsr_area area)
{
    return 2 * request + area;
}

static inline bool tsri_request_is_transfer(const tsri_request *request)
{
    return request->kind >= TSRI_SEND;
}

static inline bool tsri_request_is_ragged(const tsri_request *request)
{
    return request->kind == TSR_ALL_TO_ALL && request->uneven;
}

/* Whether it has counts for which it is compiled. */
static inline bool tsri_request_has_fixed_counts(const tsri_request *request)
{
    return request->uneven && !request->dynamic;
}

const char *tsri_request_name(const tsri_request *request);

/* A collective as its algorithm sees it. The blocks last until the group's next such call. */
tsr_status tsri_request_call(const tsr_group *group, const tsri_request *request,
                             const int64_t *counts, tsr_call *call);

/* Refuses a barrier, and with it the batch, between tsr_coalesce_begin() and its end. */
tsr_status tsri_calls_refuse_barrier(tsri_calls *calls);

/* Runs or starts the group's noted calls, of which there is at least one. */
tsr_status tsri_calls_run(tsr_group *group);

#endif
