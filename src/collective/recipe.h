/* The algorithms that a context knows, and the choice among them. */
#ifndef TSRI_COLLECTIVE_RECIPE_H
#define TSRI_COLLECTIVE_RECIPE_H

#include "collective/group.h"

enum {
    TSRI_NAME_BYTES = 32
};

/* An algorithm, with what only the library says of it. */
typedef struct tsri_recipe {
    tsr_algorithm algorithm; /* With no `list_steps`, the wire's own. */
    bool built_in;           /* Its rounds have the same lanes whatever the counts. */
    bool packets;
    bool averages; /* Although it regroups, its terms always weigh the same. */
    /* The rest is for an added one. */
    struct tsri_recipe *next;
    uint64_t version;            /* Tells apart schedules of one name. */
    void (*release)(void *user); /* Optional. */
    char name[TSRI_NAME_BYTES];
} tsri_recipe;

static inline bool tsri_recipe_is_native(const tsri_recipe *recipe)
{
    return !recipe->algorithm.list_steps;
}

/* Collective, but free after the first time: finds whether the group has native collectives. */
tsr_status tsri_native_settle(tsr_group *group, tsr_memory memory);
bool tsri_native_accepts(const tsr_group *group, const tsr_call *call);

/* One gives NULL, and the other fails, if there is none. */
const tsri_recipe *tsri_recipe_named(const tsri_library *library, tsr_collective collective,
                                     const char *name);
tsr_status tsri_recipe_find(const tsri_library *library, tsr_collective collective,
                            const char *name, const tsri_recipe **out);

/* Reads and proves a JSON schedule. After success, `recipe` is to be added or released. */
tsr_status tsri_recipe_parse(const char *text, size_t bytes, const char *file, tsri_recipe *recipe);

/* Takes over `recipe->algorithm.user`, if there is a `release`, even after a failure. */
tsr_status tsri_recipe_add(tsr_context *context, const tsri_recipe *recipe);
void tsri_recipes_destroy(tsri_recipe *first);

/* The caller's choice, if `named` is not NULL; else the selector's, the tuning's or the default. */
tsr_status tsri_recipe_choose(const tsr_group *group, const tsr_call *call,
                              const tsri_recipe *named, const tsri_recipe **out);

#endif
