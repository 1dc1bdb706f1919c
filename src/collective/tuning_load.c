/* Loading a tuning file, so that all ranks have the same tuning or all fail. */
#include <stdio.h>
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "collective/recipe.h"
#include "comm/control.h"

enum {
    MOST_BYTES = 4 << 20
};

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
    for (size_t i = 0; i < tuning->rule_count; i++) {
        const tsri_tuning_rule *rule = &tuning->rules[i];
        const tsri_recipe *recipe;
        if (tsri_recipe_find(library, rule->collective, rule->algorithm, &recipe) != TSR_OK)
            return tsri_fail(TSR_ERR_INVALID, "%s: %s: %s", path,
                             tuning->topologies[rule->topology], tsr_last_error());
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
