#include "collective/tuning.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/integer.h"
#include "base/memory.h"
#include "collective/recipe.h"
#include "comm/control.h"

enum {
    TUNING_VERSION = 1,
    MOST_BYTES = 4 << 20
};

void tsri_tuning_finish(tsri_tuning *tuning)
{
    free(tuning->rules);
    *tuning = (tsri_tuning){0};
}

const char *tsri_tuning_choice(const tsri_tuning *tuning, const char *topology,
                               const tsr_call *call)
{
    if (call->collective == TSR_ALL_TO_ALL && call->uneven)
        return NULL;
    for (size_t i = 0; i < tuning->count; i++) {
        const tsri_rule *rule = &tuning->rules[i];
        if (rule->collective == call->collective && call->bytes <= rule->max_bytes &&
            strcasecmp(rule->topology, topology) == 0)
            return rule->algorithm;
    }
    return NULL;
}

static tsr_status read_rules(const tsri_json *list, tsri_rule rule, tsri_tuning *tuning)
{
    static const char *const keys[] = {"max_bytes", "algorithm"};
    TSRI_TRY(tsri_json_expect(list, TSRI_JSON_ARRAY));
    tsri_json item;
    for (tsri_json_cursor at = tsri_json_enter(list); tsri_json_step(list, &at, &item);) {
        tsri_json values[TSRI_COUNT(keys)];
        uint64_t bytes = UINT64_MAX;
        TSRI_TRY(tsri_json_members(&item, TSRI_COUNT(keys), keys, values));
        if (values[0].kind != TSRI_JSON_ABSENT)
            TSRI_TRY(tsri_json_unsigned(&values[0], &bytes));
        if (bytes <= rule.max_bytes)
            return tsri_json_fail(&item, "max_bytes must rise from each rule to the next");
        rule.max_bytes = bytes;
        TSRI_TRY(tsri_json_word(&values[1], rule.algorithm));
        tsri_rule *rules =
            tsri_grow(tuning->rules, &tuning->capacity, tuning->count + 1, sizeof *rules);
        if (!rules)
            return TSR_ERR_NOMEM;
        tuning->rules = rules;
        rules[tuning->count++] = rule;
    }
    return TSR_OK;
}

/* A link that is absent stays all zeros. */
static tsr_status read_link(const tsri_json *link, double figures[2])
{
    static const char *const keys[] = {"latency_us", "gigabytes_per_second"};
    tsri_json values[TSRI_COUNT(keys)];
    if (link->kind == TSRI_JSON_ABSENT)
        return TSR_OK;
    TSRI_TRY(tsri_json_members(link, TSRI_COUNT(keys), keys, values));
    for (size_t i = 0; i < TSRI_COUNT(keys); i++) {
        TSRI_TRY(tsri_json_real(&values[i], &figures[i]));
        if (!(figures[i] >= 1e-6 && figures[i] <= 1e9))
            return tsri_json_fail(&values[i], "%g is not from 1e-6 to 1e9", figures[i]);
    }
    return TSR_OK;
}

/* A mistyped key would otherwise never apply, and nobody would know. */
static tsr_status read_key(const tsri_json *value, char key[TSRI_TOPOLOGY_BYTES])
{
    TSRI_TRY(tsri_json_word(value, key));
    const char *pattern =
        "ranks=[1-9]*([0-9]) nodes=[1-9]*([0-9]) @(threads|shared|wire) @(host|cuda)";
    if (fnmatch(pattern, key, FNM_EXTMATCH | FNM_CASEFOLD) != 0)
        return tsri_json_fail(value, "\"%s\" is not a key such as \"ranks=8 nodes=2 shared host\"",
                              key);
    return TSR_OK;
}

static tsr_status read_topology(const tsri_json *entry, const char *own, tsri_tuning *tuning)
{
    enum {
        TOPOLOGY = TSRI_COLLECTIVE_END,
        INSIDE,
        BETWEEN,
        KEY_COUNT
    };
    const char *keys[KEY_COUNT] = {
        [TOPOLOGY] = "topology", [INSIDE] = "inside_nodes", [BETWEEN] = "between_nodes"};
    for (int i = 0; i < TSRI_COLLECTIVE_END; i++)
        keys[i] = tsr_collective_name((tsr_collective)i);
    tsri_json values[KEY_COUNT];
    tsri_rule rule = {0};
    TSRI_TRY(tsri_json_members(entry, KEY_COUNT, keys, values));
    TSRI_TRY(read_key(&values[TOPOLOGY], rule.topology));
    for (size_t i = 0; i < tuning->count; i++)
        if (strcasecmp(tuning->rules[i].topology, rule.topology) == 0)
            return tsri_json_fail(&values[TOPOLOGY], "\"%s\" is there twice", rule.topology);
    for (; rule.collective <= TSR_BROADCAST; rule.collective++)
        if (values[rule.collective].kind != TSRI_JSON_ABSENT)
            TSRI_TRY(read_rules(&values[rule.collective], rule, tuning));

    double inside[2] = {0};
    double between[2] = {0};
    TSRI_TRY(read_link(&values[INSIDE], inside));
    TSRI_TRY(read_link(&values[BETWEEN], between));
    if (strcasecmp(rule.topology, own) == 0 && inside[1] > 0) {
        tuning->round_cost = fmax(inside[0], between[0]) * inside[1] * 1e3;
        tuning->cross_node_cost = between[1] > 0 ? inside[1] / between[1] : 0;
    }
    return TSR_OK;
}

tsr_status tsri_tuning_parse(const char *text, size_t bytes, const char *file,
                             const char *own_topology, tsri_tuning *tuning)
{
    static const char *const keys[] = {"version", "topologies"};
    *tuning = (tsri_tuning){0};
    tsri_json root;
    tsri_json values[TSRI_COUNT(keys)];
    TSRI_TRY(tsri_json_parse(text, bytes, file, &root));
    TSRI_TRY(tsri_json_check_version(&root, TUNING_VERSION));
    TSRI_TRY(tsri_json_members(&root, TSRI_COUNT(keys), keys, values));
    TSRI_TRY(tsri_json_expect(&values[1], TSRI_JSON_ARRAY));
    tsri_json entry;
    for (tsri_json_cursor at = tsri_json_enter(&values[1]);
         tsri_json_step(&values[1], &at, &entry);)
        TSRI_TRY(read_topology(&entry, own_topology, tuning));
    return TSR_OK;
}

/* How a stage of loading went: on the first rank where it failed, or else on rank 0. */
typedef struct outcome {
    tsr_status status;
    int rank;
    size_t bytes;
    char message[TSRI_MESSAGE_BYTES];
} outcome;

static void merge_outcomes(void *earlier, const void *later)
{
    if (((outcome *)earlier)->status == TSR_OK && ((const outcome *)later)->status != TSR_OK)
        memcpy(earlier, later, sizeof(outcome));
}

static tsr_status share(tsr_context *context, void *record, size_t bytes, tsri_merge merge)
{
    return tsri_control_reduce(context, "loading the tuning", context->size,
                               context->world->members, record, bytes, merge);
}

static tsr_status share_outcome(tsr_context *context, tsr_status status, size_t *bytes)
{
    outcome first = {status, context->rank, *bytes, ""};
    if (status != TSR_OK)
        (void)snprintf(first.message, sizeof first.message, "%s", tsr_last_error());
    TSRI_TRY(share(context, &first, sizeof first, merge_outcomes));
    *bytes = first.bytes;
    if (first.status == TSR_OK)
        return status;
    return first.rank ? tsri_fail(first.status, "rank %d: %s", first.rank, first.message)
                      : tsri_fail(first.status, "%s", first.message);
}

/* Gives every rank the file as rank 0 reads it. */
static tsr_status share_file(tsr_context *context, const char *path, char **text, size_t *bytes)
{
    tsr_status status = TSR_OK;
    if (context->rank == 0)
        status = path ? tsri_json_read_file(path, text, bytes)
                      : tsri_fail(TSR_ERR_INVALID, "tsr_context_load_tuning: path is NULL");
    if (status == TSR_OK && *bytes > MOST_BYTES)
        status =
            tsri_fail(TSR_ERR_INVALID, "%s: a tuning file has at most %d bytes", path, MOST_BYTES);
    TSRI_TRY(share_outcome(context, status, bytes));
    if (context->rank != 0)
        *text = tsri_calloc(*bytes + 1, 1);
    TSRI_TRY(share_outcome(context, *text ? TSR_OK : TSR_ERR_NOMEM, bytes));
    for (size_t at = 0; at < *bytes; at += TSRI_CONTROL_RECORD_BYTES)
        TSRI_TRY(
            share(context, *text + at, TSRI_MIN(*bytes - at, TSRI_CONTROL_RECORD_BYTES), NULL));
    return TSR_OK;
}

static tsr_status check_names(const tsri_library *library, const tsri_tuning *tuning,
                              const char *path)
{
    for (size_t i = 0; i < tuning->count; i++) {
        const tsri_rule *rule = &tuning->rules[i];
        const tsri_recipe *recipe;
        if (tsri_recipe_find(library, rule->collective, rule->algorithm, &recipe) != TSR_OK)
            return tsri_fail(TSR_ERR_INVALID, "%s: %s: %s", path, rule->topology, tsr_last_error());
    }
    return TSR_OK;
}

tsr_status tsr_context_load_tuning(tsr_context *context, const char *path)
{
    TSRI_REQUIRE(context);
    char *text = NULL;
    size_t bytes = 0;
    tsr_status status = share_file(context, path, &text, &bytes);
    if (status != TSR_OK) {
        free(text);
        return status;
    }
    path = path ? path : "the tuning file";
    tsr_group *world;
    tsri_tuning tuning = {0};
    status = tsr_context_group(context, NULL, TSR_ALL_AXES, &world);
    if (status == TSR_OK) {
        tsr_memory memory =
            context->devices[TSR_MEMORY_CUDA].add ? TSR_MEMORY_CUDA : TSR_MEMORY_HOST;
        status = tsri_tuning_parse(text, bytes, path, world->topologies[memory], &tuning);
    }
    if (status == TSR_OK)
        status = check_names(world->library, &tuning, path);
    free(text);
    status = share_outcome(context, status, &bytes);
    if (status != TSR_OK || !world) {
        tsri_tuning_finish(&tuning);
        return status;
    }
    tsri_tuning_finish(&world->library->tuning);
    world->library->tuning = tuning;
    context->round_cost = tuning.round_cost;
    context->cross_node_cost = tuning.cross_node_cost;
    tsri_library_forget(world->library);
    return TSR_OK;
}
