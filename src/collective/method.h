/* The algorithms that a context knows, and the choice among them. */
#ifndef TSRI_COLLECTIVE_METHOD_H
#define TSRI_COLLECTIVE_METHOD_H

#include "collective/group.h"

enum {
    TSRI_NAME_BYTES = 32
};

/* An algorithm, with what only the library says of it. */
typedef struct tsri_method {
    tsr_algorithm algorithm; /* With no `list_steps`, the wire's own. */
    bool built_in;           /* Its rounds have the same lanes whatever the counts. */
    bool packets;
    bool averages; /* Although it regroups, its terms always weigh the same. */
    /* The rest is for an added one. */
    struct tsri_method *next;
    uint64_t version;            /* Tells apart schedules of one name. */
    void (*release)(void *user); /* Optional. */
    char name[TSRI_NAME_BYTES];
} tsri_method;

static inline bool tsri_method_is_native(const tsri_method *method)
{
    return !method->algorithm.list_steps;
}

/* Collective, but free after the first time: finds whether the group has native collectives. */
tsr_status tsri_native_settle(tsr_group *group, tsr_memory memory);
bool tsri_native_accepts(const tsr_group *group, const tsr_call *call);

/* One gives NULL, and the other fails, if there is none. */
const tsri_method *tsri_method_named(const tsri_library *library, tsr_collective collective,
                                     const char *name);
tsr_status tsri_method_find(const tsri_library *library, tsr_collective collective,
                            const char *name, const tsri_method **out);

/* Reads and proves a JSON schedule. After success, `method` is to be added or released. */
tsr_status tsri_method_parse(const char *text, size_t bytes, const char *file, tsri_method *method);

/* Takes over `method->algorithm.user`, if there is a `release`, even after a failure. */
tsr_status tsri_method_add(tsr_context *context, const tsri_method *method);
void tsri_methods_destroy(tsri_method *first);

/* The caller's choice, if `named` is not NULL; else the selector's, the tuning's or the default. */
tsr_status tsri_method_choose(const tsr_group *group, const tsr_call *call,
                              const tsri_method *named, const tsri_method **out);

#endif
