/* The algorithms that a context knows, and the choice among them. */
#ifndef TSRI_COLLECTIVE_REGISTRY_H
#define TSRI_COLLECTIVE_REGISTRY_H

#include "collective/group.h"

enum {
    TSRI_NAME_BYTES = 32
};

/* An algorithm, with what only the library says of it. */
typedef struct tsri_algorithm_entry {
    tsr_algorithm algorithm; /* With no `list_steps`, the net's own. */
    bool built_in;           /* Its rounds have the same channels whatever the counts. */
    bool averages;           /* Although it regroups, its terms always weigh the same. */
    /* The rest is for an added one. */
    struct tsri_algorithm_entry *next;
    uint64_t version;            /* Tells apart schedules of one name. */
    void (*release)(void *user); /* Optional. */
    char name[TSRI_NAME_BYTES];
} tsri_algorithm_entry;

static inline bool tsri_algorithm_is_native(const tsri_algorithm_entry *entry)
{
    return !entry->algorithm.list_steps;
}

/* Collective, but free after the first time: finds whether the group has native collectives. */
tsr_status tsri_native_settle(tsr_group *group, tsr_memory memory);
bool tsri_native_accepts(const tsr_group *group, const tsr_call *call, bool any_arithmetic);

/* One gives NULL, and the other fails, if there is none. */
const tsri_algorithm_entry *tsri_algorithm_named(const tsri_coll_state *state,
                                                 tsr_collective collective, const char *name);
tsr_status tsri_algorithm_find(const tsri_coll_state *state, tsr_collective collective,
                               const char *name, const tsri_algorithm_entry **out);

/* Reads and proves a JSON schedule. After success, `parsed` is to be added or released. */
tsr_status tsri_algorithm_parse(const char *text, size_t bytes, const char *file,
                                tsri_algorithm_entry *parsed);

/* Takes over `algorithm->algorithm.user`, if there is a `release`, even after a failure. */
tsr_status tsri_algorithm_add(tsr_context *context, const tsri_algorithm_entry *entry);
void tsri_algorithms_destroy(tsri_algorithm_entry *first);

/* The algorithm that the caller named; else the selector's, the tuning's or the default. */
tsr_status tsri_algorithm_choose(const tsr_group *group, const tsr_call *call,
                                 const tsri_noted_call *noted, const tsri_algorithm_entry **out);

#endif
