/* A batch of calls made ready to run. Algorithms list steps, which are lowered to actions on bytes,
 * which become the phases of a schedule. */
#ifndef TSRI_COLLECTIVE_COMPILED_H
#define TSRI_COLLECTIVE_COMPILED_H

#include "base/memory.h"
#include "collective/registry.h"
#include "exec/builder.h"

/* The steps of a batch's schedule. */
enum {
    TSRI_NATIVE_STEP,
    TSRI_PHASES_STEP
};

enum {
    TSRI_AT_PEER = TSRI_IN_SCRATCH - 1
};

typedef struct tsri_address {
    int64_t buffer; /* An index into the calls' buffers, TSRI_IN_SCRATCH or TSRI_AT_PEER. */
    int64_t at;     /* In bytes; or the peer's rank in the context. */
} tsri_address;

typedef struct tsri_action {
    uint64_t when; /* The same at both ends. Actions with the same make a phase. */
    size_t order;
    tsri_address to;
    const tsri_address *terms;
    int term_count;
    int64_t count;
    tsr_dtype from_dtype;
    tsr_dtype to_dtype; /* Differs only in a local copy. */
    tsr_op op;
    bool reduces;
    bool in_reduction; /* Its collective reduces, which both ends know. */
} tsri_action;

typedef struct tsri_actions {
    tsri_action *items;
    size_t count;
    size_t capacity;
    size_t scratch_bytes;
    tsri_arena arena;
} tsri_actions;

typedef struct tsri_dynamic tsri_dynamic;

/* What is kept of a call for when it is made again: see repeat.h. */
typedef struct tsri_repeat {
    bool allowed;
    int64_t bytes[2]; /* Of the input and the output. */
    int64_t shift;    /* In place, the bytes from the output's start to the input's. */
    tsri_trace_collective trace;
} tsri_repeat;

typedef struct tsri_compiled {
    tsri_cache_entry cached; /* Has the run. */
    tsri_call_key key;
    uint64_t signature;                   /* Of what all ranks pass alike. */
    uint64_t choices;                     /* A hash of the algorithms. */
    const tsri_algorithm_entry **entries; /* By call; NULL for a transfer. */
    tsri_dynamic *dynamic;                /* NULL if no call is dynamic. */
    size_t requests;                      /* Those that use it. */
    tsri_repeat repeat;
    bool evicted; /* It has left the cache, and goes with the last of them. */
    char description[TSRI_RUN_NAME_BYTES];
} tsri_compiled;

static inline const char *tsri_last_algorithm(const tsri_compiled *compiled)
{
    return compiled->entries[compiled->key.noted_count - 1]->algorithm.name;
}

/* Counts a batch of collectives that is about to run in order. Returns the hash of its run. */
static inline uint64_t tsri_count_collective(tsr_group *group, const tsri_compiled *compiled)
{
    group->last_algorithm = tsri_last_algorithm(compiled);
    return (compiled->signature ^ compiled->choices) + group->collectives_run++;
}

/* Compiles the group's noted calls, unless its cache has them. The run may still lack scratch. */
tsr_status tsri_compile_calls(tsr_group *group, tsri_compiled **out);

void tsri_compiled_destroy(tsri_cache_entry *cached);

/* A call's share of the key by which the cache finds its batch. */
static inline uint64_t tsri_call_quick_hash(int kind, int64_t length)
{
    return (uint64_t)length * 16 + (uint64_t)kind;
}

/* Never 0. */
uint64_t tsri_call_key_signature(const tsr_group *group, const tsri_call_key *key);

/* Lists the actions of the calls that are neither native nor dynamic. */
tsr_status tsri_lower_calls(const tsr_group *group, const tsri_compiled *compiled,
                            tsri_actions *actions);

/* Each adds a stage to the schedule. The first reorders the actions. */
void tsri_add_action_stage(tsri_builder *builder, tsri_actions *actions, tsri_group *send_group);
void tsri_add_native_stage(tsri_builder *builder, const tsr_group *group,
                           const tsri_compiled *compiled);

/* What the noted uneven all-to-alls send, less what they receive, as a hash. The ranks' add up to 0
 * if the two ends of every block agree. */
uint64_t tsri_block_sum(const tsr_group *group);

/* Collective: finds whether any rank has failed or differs. `compiled` is NULL if `status` is a
 * failure. Unless the exchange itself fails, the context stays usable. */
tsr_status tsri_agree_on_calls(const tsr_group *group, const tsri_compiled *compiled,
                               tsr_status status);

#endif
