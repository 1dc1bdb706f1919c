#include "collective/tuning.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"

enum {
    TUNING_VERSION = 2 /* It adds reduce, gather and scatter. */
};

void tsri_tuning_finish(tsri_tuning *tuning)
{
    free(tuning->topologies);
    free(tuning->rules);
    *tuning = (tsri_tuning){0};
}

/* The number of topologies if it is not one of them. */
static size_t find_topology(const tsri_tuning *tuning, const char *key)
{
    size_t index = 0;
    while (index < tuning->topology_count && strcasecmp(tuning->topologies[index], key) != 0)
        index++;
    return index;
}

const char *tsri_tuning_choice(const tsri_tuning *tuning, const char *topology,
                               const tsr_call *call)
{
    if (call->collective == TSR_ALL_TO_ALL && call->uneven)
        return NULL;
    size_t index = find_topology(tuning, topology);
    for (size_t i = 0; i < tuning->rule_count; i++) {
        const tsri_tuning_rule *rule = &tuning->rules[i];
        if (rule->topology == index && rule->collective == call->collective &&
            call->bytes <= rule->max_bytes)
            return rule->algorithm;
    }
    return NULL;
}

static tsr_status read_rules(const tsri_json *list, tsri_tuning_rule rule, tsri_tuning *tuning)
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
        tsri_tuning_rule *rules =
            tsri_grow(tuning->rules, &tuning->rule_capacity, tuning->rule_count + 1, sizeof *rules);
        if (!rules)
            return TSR_ERR_NOMEM;
        tuning->rules = rules;
        rules[tuning->rule_count++] = rule;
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
static tsr_status add_topology(const tsri_json *value, tsri_tuning *tuning)
{
    char key[TSRI_TOPOLOGY_BYTES];
    TSRI_TRY(tsri_json_word(value, key));
    const char *pattern =
        "ranks=[1-9]*([0-9]) nodes=[1-9]*([0-9]) @(threads|shared|wire) @(host|cuda)";
    if (fnmatch(pattern, key, FNM_EXTMATCH | FNM_CASEFOLD) != 0)
        return tsri_json_fail(value, "\"%s\" is not a key such as \"ranks=8 nodes=2 shared host\"",
                              key);
    if (find_topology(tuning, key) < tuning->topology_count)
        return tsri_json_fail(value, "\"%s\" is there twice", key);
    void *grown = tsri_grow(tuning->topologies, &tuning->topology_capacity,
                            tuning->topology_count + 1, sizeof key);
    if (!grown)
        return TSR_ERR_NOMEM;
    tuning->topologies = grown;
    memcpy(tuning->topologies[tuning->topology_count++], key, sizeof key);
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
    tsri_tuning_rule rule = {.topology = tuning->topology_count};
    TSRI_TRY(tsri_json_members(entry, KEY_COUNT, keys, values));
    TSRI_TRY(add_topology(&values[TOPOLOGY], tuning));
    for (; (int)rule.collective < TSRI_COLLECTIVE_END; rule.collective++)
        if (values[rule.collective].kind != TSRI_JSON_ABSENT)
            TSRI_TRY(read_rules(&values[rule.collective], rule, tuning));

    double inside[2] = {0};
    double between[2] = {0};
    TSRI_TRY(read_link(&values[INSIDE], inside));
    TSRI_TRY(read_link(&values[BETWEEN], between));
    if (find_topology(tuning, own) == rule.topology && inside[1] > 0) {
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
