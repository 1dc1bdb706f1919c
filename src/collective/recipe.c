#include "collective/recipe.h"

#include <string.h>

#include "base/memory.h"
#include "base/options.h"
#include "collective/algorithms/algorithms.h"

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
#define REDUCES(collective) ((collective) == TSR_REDUCE_SCATTER || (collective) == TSR_ALL_REDUCE)

/* What every collective has. */
#define COMMON(collective)                                                                         \
    {ALGORITHM("packets", collective, tsri_one_shot_steps, .accepts = on_host), .packets = true},  \
        {ALGORITHM("one_shot", collective, tsri_one_shot_steps, .regroups = 0)},                   \
        {ALGORITHM("ring", collective, tsri_ring_steps, .regroups = REDUCES(collective))},         \
    {                                                                                              \
        ALGORITHM("two_level", collective, tsri_two_level_steps, .regroups = REDUCES(collective),  \
                  .accepts = tsri_two_level_accepts),                                              \
            .averages = true                                                                       \
    }

static const tsri_recipe built_ins[] = {
    COMMON(TSR_ALL_GATHER),
    COMMON(TSR_REDUCE_SCATTER),
    COMMON(TSR_ALL_REDUCE),
    COMMON(TSR_ALL_TO_ALL),
    COMMON(TSR_BROADCAST),
    {ALGORITHM("native", TSR_ALL_GATHER, NULL, .regroups = 0)},
    {ALGORITHM("native", TSR_REDUCE_SCATTER, NULL, .regroups = 1)},
    {ALGORITHM("native", TSR_ALL_REDUCE, NULL, .regroups = 1)},
    {ALGORITHM("two_phase", TSR_ALL_REDUCE, tsri_two_phase_steps, .regroups = 0)},
    {ALGORITHM("two_phase", TSR_BROADCAST, tsri_two_phase_steps, .regroups = 0)},
};

/* The collective's next recipe; its first if `recipe` is NULL. */
static const tsri_recipe *after(const tsri_library *library, tsr_collective collective,
                                const tsri_recipe *recipe)
{
    do {
        if (!recipe)
            recipe = built_ins;
        else if (!recipe->built_in)
            recipe = recipe->next;
        else if (++recipe == built_ins + TSRI_COUNT(built_ins))
            recipe = library ? library->added : NULL;
    } while (recipe && recipe->algorithm.collective != collective);
    return recipe;
}

const tsr_algorithm *tsr_context_algorithm(const tsr_context *context, tsr_collective collective,
                                           int index)
{
    const tsri_library *library = context ? context->collectives.data : NULL;
    const tsri_recipe *recipe = after(library, collective, NULL);
    for (; recipe && index > 0; index--)
        recipe = after(library, collective, recipe);
    return recipe && index == 0 ? &recipe->algorithm : NULL;
}

const tsri_recipe *tsri_recipe_named(const tsri_library *library, tsr_collective collective,
                                     const char *name)
{
    const tsri_recipe *recipe = after(library, collective, NULL);
    while (recipe && strcmp(recipe->algorithm.name, name) != 0)
        recipe = after(library, collective, recipe);
    return recipe;
}

tsr_status tsri_recipe_find(const tsri_library *library, tsr_collective collective,
                            const char *name, const tsri_recipe **out)
{
    *out = tsri_recipe_named(library, collective, name);
    if (*out)
        return TSR_OK;
    tsr_fail(TSR_ERR_INVALID, "there is no algorithm \"%.64s\"; %s has", name,
             tsr_collective_name(collective));
    for (const tsri_recipe *m = after(library, collective, NULL); m;
         m = after(library, collective, m))
        tsr_fail(TSR_ERR_INVALID, "%s %s%s", tsr_last_error(), m->algorithm.name,
                 after(library, collective, m) ? "," : "");
    return TSR_ERR_INVALID;
}

static tsr_status check_newcomer(const tsri_library *library, const tsr_algorithm *algorithm)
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
    if (tsri_recipe_named(library, algorithm->collective, name))
        return tsri_fail(TSR_ERR_INVALID, "%s already has an algorithm \"%s\"",
                         tsr_collective_name(algorithm->collective), name);
    return TSR_OK;
}

static tsr_status append(tsr_context *context, const tsri_recipe *recipe)
{
    tsri_library *library;
    TSRI_TRY(tsri_context_library(context, &library));
    TSRI_TRY(check_newcomer(library, &recipe->algorithm));
    tsri_recipe *copy = tsri_duplicate(recipe, 1, sizeof *recipe);
    if (!copy)
        return TSR_ERR_NOMEM;
    copy->algorithm.name =
        memcpy(copy->name, recipe->algorithm.name, strlen(recipe->algorithm.name) + 1);
    tsri_recipe **tail = &library->added;
    while (*tail)
        tail = &(*tail)->next;
    *tail = copy;
    tsri_library_forget(library);
    return TSR_OK;
}

tsr_status tsri_recipe_add(tsr_context *context, const tsri_recipe *recipe)
{
    tsr_status status = append(context, recipe);
    if (status != TSR_OK && recipe->release)
        recipe->release(recipe->algorithm.user);
    return status;
}

void tsri_recipes_destroy(tsri_recipe *first)
{
    for (tsri_recipe *recipe = first, *next; recipe; recipe = next) {
        next = recipe->next;
        if (recipe->release)
            recipe->release(recipe->algorithm.user);
        free(recipe);
    }
}

tsr_status tsr_context_add_algorithm(tsr_context *context, const tsr_algorithm *algorithm)
{
    TSRI_REQUIRE(context);
    TSRI_REQUIRE(algorithm);
    tsri_recipe recipe = {0};
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_algorithm, algorithm, &recipe.algorithm));
    return tsri_recipe_add(context, &recipe);
}

tsr_status tsr_context_set_selector(tsr_context *context, tsr_selector selector, void *user)
{
    TSRI_REQUIRE(context);
    tsri_library *library;
    TSRI_TRY(tsri_context_library(context, &library));
    library->selector = selector;
    library->selector_user = user;
    tsri_library_forget(library);
    return TSR_OK;
}
