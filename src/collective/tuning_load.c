/* Loading a tuning file, so that all ranks have the same tuning or all fail. */
#include "base/memory.h"
#include "collective/registry.h"
#include "comm/caller.h"
#include "comm/lock.h"

enum {
    MOST_BYTES = 4 << 20
};

/* After a failure, all ranks have the status of the first that failed. */
static tsr_status vote(const tsri_control *all, tsr_status status, uint32_t *most)
{
    tsri_ballot ballot = {.topic = TSRI_TOPIC_SETUP, .most = most ? *most : 0};
    status = tsri_vote(all, status, &ballot);
    if (most)
        *most = ballot.most;
    return status != TSR_OK && all->context->status == TSR_OK ? ballot.first_failure : status;
}

/* Gives every rank the file as rank 0 reads it. */
static tsr_status share_file(const tsri_control *all, const char *path, char **text, size_t *bytes)
{
    const tsr_context *context = all->context;
    tsr_status status = TSR_OK;
    if (context->rank == 0)
        status = path ? tsri_json_read_file(path, text, bytes)
                      : tsri_fail(TSR_ERR_INVALID, "tsr_context_load_tuning: path is NULL");
    if (status == TSR_OK && *bytes > MOST_BYTES)
        status =
            tsri_fail(TSR_ERR_INVALID, "%s: a tuning file has at most %d bytes", path, MOST_BYTES);
    uint32_t length = status == TSR_OK ? (uint32_t)*bytes : 0;
    TSRI_TRY(vote(all, status, &length));
    *bytes = length;
    if (context->rank != 0)
        *text = tsri_calloc(*bytes + 1, 1);
    TSRI_TRY(vote(all, *text ? TSR_OK : TSR_ERR_NOMEM, NULL));
    return tsri_control_broadcast(all, 0, *text, *bytes);
}

static tsr_status check_names(const tsri_coll_state *state, const tsri_tuning *tuning,
                              const char *path)
{
    for (size_t i = 0; i < tuning->rule_count; i++) {
        const tsri_tuning_rule *rule = &tuning->rules[i];
        const tsri_algorithm_entry *entry;
        if (tsri_algorithm_find(state, rule->collective, rule->algorithm, &entry) != TSR_OK)
            return tsri_fail(TSR_ERR_INVALID, "%s: %s: %s", path,
                             tuning->topologies[rule->topology], tsr_last_error());
    }
    return TSR_OK;
}

tsr_status tsr_context_load_tuning(tsr_context *context, const char *path)
{
    TSRI_REQUIRE(context);
    TSRI_LOCK(context);
    TSRI_TRY(tsri_check_thread_for(context, context->world));
    char *text = NULL;
    size_t bytes = 0;
    tsri_control all = tsri_control_over(context, context->world, "loading the tuning");
    tsr_status status = share_file(&all, path, &text, &bytes);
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
        status = check_names(world->state, &tuning, path);
    free(text);
    status = vote(&all, status, NULL);
    if (status != TSR_OK || !world) {
        tsri_tuning_finish(&tuning);
        return status;
    }
    tsri_tuning_finish(&world->state->tuning);
    world->state->tuning = tuning;
    context->round_cost = tuning.round_cost;
    context->cross_node_cost = tuning.cross_node_cost;
    tsri_forget_choices(world->state);
    return TSR_OK;
}
