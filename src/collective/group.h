/* Public groups, and what a context keeps for them. */
#ifndef TSRI_COLLECTIVE_GROUP_H
#define TSRI_COLLECTIVE_GROUP_H

#include "collective/request.h"
#include "collective/tuning.h"
#include "comm/context.h"

enum {
    TSRI_AGREED_SHAPES = 1024
};

struct tsr_group {
    tsr_group *next;
    tsr_context *context;
    struct tsri_library *library;
    tsri_group *registered; /* The same ranks, ascending. */
    int rank;
    int size;
    int *ranks; /* The context's, by the group's. */
    int *nodes;
    int node_count;
    bool ascends;
    bool native_settled;
    bool has_native; /* All its ranks have a communicator for the wire's own collectives. */
    uint64_t hash;   /* Of `ranks`. */
    char topologies[TSR_MEMORY_CUDA + 1][TSRI_TOPOLOGY_BYTES];
    int64_t *room; /* For tsri_call_cut(). */

    tsri_calls calls;
    struct tsri_program *programs; /* Most recently used first. */
    const char *last_algorithm;
    /* These two depend only on what all ranks do alike, so they are the same on all. */
    uint64_t collectives_run;
    uint64_t agreed[TSRI_AGREED_SHAPES]; /* Signatures, each at its remainder. */
};

/* Scratch, shared by all of a context's calls. It only grows. */
typedef struct tsri_pool {
    char *data;
    size_t bytes;
    void **outgrown; /* On a device, a captured graph may still use these. */
    size_t outgrown_count;
    size_t outgrown_capacity;
} tsri_pool;

typedef struct tsri_library {
    tsr_group *groups;
    struct tsri_recipe *added; /* Oldest first. */
    tsr_selector selector;
    void *selector_user;
    tsri_tuning tuning;
    tsri_pool pools[TSR_MEMORY_PINNED + 1];
    bool scratch_lost; /* A transfer could not be cancelled, so the pools are never freed. */
} tsri_library;

/* Makes it if need be. */
tsr_status tsri_context_library(tsr_context *context, tsri_library **out);

/* Drops every choice of algorithm made so far, so that each shape of call is voted on again. */
void tsri_library_forget(tsri_library *library);

/* Makes the pool of `memory`, which `device` allocates, at least this long. */
tsr_status tsri_pool_reserve(const tsr_group *group, const tsri_device *device, tsr_memory memory,
                             size_t bytes);

#endif
