#include "collective/registry.h"

#include <string.h>

#include "base/memory.h"
#include "base/options.h"
#include "collective/algorithms/algorithms.h"
#include "comm/lock.h"

static bool on_host(void *user, const tsr_call *call)
{
    (void)user;
    return call->memory == TSR_MEMORY_HOST;
}

#define ALGORITHM(name_, collective_, steps_, ...)                                                 \
    .built_in = true, .algorithm = {.struct_size = sizeof(tsr_algorithm),                          \
                                    .name = (name_),                                               \
                                    .collective = (collective_),                                   \
                                    .list_steps = (steps_),                                        \
                                    __VA_ARGS__}
#define REDUCES(collective)                                                                        \
    ((collective) == TSR_REDUCE_SCATTER || (collective) == TSR_ALL_REDUCE ||                       \
     (collective) == TSR_REDUCE)

/* What every collective has. `packets` is another name for `one_shot` on the host. */
#define COMMON(collective)                                                                         \
    {ALGORITHM("packets", collective, tsri_one_shot_steps, .accepts = on_host)},                   \
        {ALGORITHM("one_shot", collective, tsri_one_shot_steps, .regroups = 0)},                   \
        {ALGORITHM("ring", collective, tsri_ring_steps, .regroups = REDUCES(collective))},         \
    {                                                                                              \
        ALGORITHM("two_level", collective, tsri_two_level_steps, .regroups = REDUCES(collective),  \
                  .accepts = tsri_two_level_accepts),                                              \
            .averages = true                                                                       \
    }

static const tsri_algorithm_entry built_ins[] = {
    COMMON(TSR_ALL_GATHER),
    COMMON(TSR_REDUCE_SCATTER),
    COMMON(TSR_ALL_REDUCE),
    COMMON(TSR_ALL_TO_ALL),
    COMMON(TSR_BROADCAST),
    COMMON(TSR_REDUCE),
    COMMON(TSR_GATHER),
    COMMON(TSR_SCATTER),
    {ALGORITHM("native", TSR_ALL_GATHER, NULL, .regroups = 0)},
    {ALGORITHM("native", TSR_REDUCE_SCATTER, NULL, .regroups = 1), .averages = true},
    {ALGORITHM("native", TSR_ALL_REDUCE, NULL, .regroups = 1), .averages = true},
    {ALGORITHM("two_phase", TSR_ALL_REDUCE, tsri_two_phase_steps, .regroups = 0)},
    {ALGORITHM("two_phase", TSR_BROADCAST, tsri_two_phase_steps, .regroups = 0)},
    {ALGORITHM("native", TSR_ALL_TO_ALL, NULL, .regroups = 0)},
    {ALGORITHM("native", TSR_BROADCAST, NULL, .regroups = 0)},
    {ALGORITHM("native", TSR_REDUCE, NULL, .regroups = 1), .averages = true},
    {ALGORITHM("two_phase", TSR_REDUCE, tsri_two_phase_steps, .regroups = 0)},
    {ALGORITHM("native", TSR_GATHER, NULL, .regroups = 0)},
    {ALGORITHM("native", TSR_SCATTER, NULL, .regroups = 0)},
};

/* The collective's next algorithm; its first if `algorithm` is NULL. */
static const tsri_algorithm_entry *after(const tsri_coll_state *state, tsr_collective collective,
                                         const tsri_algorithm_entry *entry)
{
    do {
        if (!entry)
            entry = built_ins;
        else if (!entry->built_in)
            entry = entry->next;
        else if (++entry == built_ins + TSRI_COUNT(built_ins))
            entry = state ? state->added : NULL;
    } while (entry && entry->algorithm.collective != collective);
    return entry;
}

const tsr_algorithm *tsr_context_algorithm(const tsr_context *context, tsr_collective collective,
                                           int index)
{
    const tsri_coll_state *state = context ? context->collectives.data : NULL;
    const tsri_algorithm_entry *entry = after(state, collective, NULL);
    for (; entry && index > 0; index--)
        entry = after(state, collective, entry);
    return entry && index == 0 ? &entry->algorithm : NULL;
}

const tsri_algorithm_entry *tsri_algorithm_named(const tsri_coll_state *state,
                                                 tsr_collective collective, const char *name)
{
    const tsri_algorithm_entry *entry = after(state, collective, NULL);
    while (entry && strcmp(entry->algorithm.name, name) != 0)
        entry = after(state, collective, entry);
    return entry;
}

tsr_status tsri_algorithm_find(const tsri_coll_state *state, tsr_collective collective,
                               const char *name, const tsri_algorithm_entry **out)
{
    *out = tsri_algorithm_named(state, collective, name);
    if (*out)
        return TSR_OK;
    tsr_fail(TSR_ERR_INVALID, "there is no algorithm \"%.64s\"; %s has", name,
             tsr_collective_name(collective));
    for (const tsri_algorithm_entry *m = after(state, collective, NULL); m;
         m = after(state, collective, m))
        tsr_fail(TSR_ERR_INVALID, "%s %s%s", tsr_last_error(), m->algorithm.name,
                 after(state, collective, m) ? "," : "");
    return TSR_ERR_INVALID;
}

static tsr_status check_addition(const tsri_coll_state *state, const tsr_algorithm *algorithm)
{
    const char *name = algorithm->name ? algorithm->name : "";
    size_t length =
        strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-");
    if (!length || length >= TSRI_NAME_BYTES || name[length])
        return tsri_fail(TSR_ERR_INVALID,
                         "\"%.64s\" is not a name of 1 to %d letters, digits, underscores and "
                         "hyphens",
                         name, TSRI_NAME_BYTES - 1);
    if (!tsr_collective_name(algorithm->collective))
        return tsri_fail(TSR_ERR_INVALID, "%d is not a collective", (int)algorithm->collective);
    if (!algorithm->list_steps)
        return tsri_fail(TSR_ERR_INVALID, "algorithm \"%s\" has no list_steps", name);
    if (tsri_algorithm_named(state, algorithm->collective, name))
        return tsri_fail(TSR_ERR_INVALID, "%s already has an algorithm \"%s\"",
                         tsr_collective_name(algorithm->collective), name);
    return TSR_OK;
}

static tsr_status append(tsr_context *context, const tsri_algorithm_entry *entry)
{
    tsri_coll_state *state;
    TSRI_TRY(tsri_get_coll_state(context, &state));
    TSRI_TRY(check_addition(state, &entry->algorithm));
    tsri_algorithm_entry *copy = tsri_duplicate(entry, 1, sizeof *entry);
    if (!copy)
        return TSR_ERR_NOMEM;
    copy->algorithm.name =
        memcpy(copy->name, entry->algorithm.name, strlen(entry->algorithm.name) + 1);
    tsri_algorithm_entry **tail = &state->added;
    while (*tail)
        tail = &(*tail)->next;
    *tail = copy;
    tsri_forget_choices(state);
    return TSR_OK;
}

tsr_status tsri_algorithm_add(tsr_context *context, const tsri_algorithm_entry *entry)
{
    TSRI_LOCK(context);
    tsr_status status = append(context, entry);
    if (status != TSR_OK && entry->release)
        entry->release(entry->algorithm.user);
    return status;
}

void tsri_algorithms_destroy(tsri_algorithm_entry *first)
{
    for (tsri_algorithm_entry *entry = first, *next; entry; entry = next) {
        next = entry->next;
        if (entry->release)
            entry->release(entry->algorithm.user);
        free(entry);
    }
}

tsr_status tsr_context_add_algorithm(tsr_context *context, const tsr_algorithm *algorithm)
{
    TSRI_REQUIRE(context);
    TSRI_REQUIRE(algorithm);
    tsri_algorithm_entry entry = {0};
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_algorithm, algorithm, &entry.algorithm));
    return tsri_algorithm_add(context, &entry);
}

tsr_status tsr_context_set_selector(tsr_context *context, tsr_selector selector, void *user)
{
    TSRI_REQUIRE(context);
    TSRI_LOCK(context);
    tsri_coll_state *state;
    TSRI_TRY(tsri_get_coll_state(context, &state));
    state->selector = selector;
    state->selector_user = user;
    tsri_forget_choices(state);
    return TSR_OK;
}
