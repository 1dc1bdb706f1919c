/* Tessera's own dump: c10d's JSON, with the plan, the peers and the failure added. */
#include <inttypes.h>

#include "trace/format.h"
#include "trace/names.h"

static void put_statuses(FILE *file, const tsri_recorder *recorder)
{
    (void)fputs(",\n\"pg_status\": {", file);
    for (const tsri_trace_group *group = recorder->groups; group; group = group->next)
        (void)fprintf(file,
                      "\"%d\": {\"name\": \"%s\", \"last_enqueued_collective\": \"%" PRId64
                      "\", \"last_started_collective\": \"%" PRId64
                      "\", \"last_completed_collective\": \"%" PRId64 "\"}%s",
                      group->id, tsri_trace_group_name(group).name, group->last_enqueued,
                      group->last_started, group->last_completed, group->next ? ", " : "");
    (void)fputs("}", file);
}

static void put_peers(FILE *file, const tsri_recorder *recorder)
{
    const char *separator = "";
    (void)fputs(",\n\"peers\": [", file);
    for (int peer = 0; peer < recorder->size; peer++) {
        tsri_trace_pair pair = recorder->pairs[peer];
        if (!pair.sends && !pair.receives)
            continue;
        (void)fprintf(file, "%s{\"rank\": %d, \"sends\": %" PRId64 ", \"receives\": %" PRId64 "}",
                      separator, peer, pair.sends, pair.receives);
        separator = ", ";
    }
    (void)fputs("]", file);
}

static bool put_failure(FILE *file, const tsri_trace_failure *failure,
                        const tsri_trace_clock *clock)
{
    if (failure->status == TSR_OK)
        return true;
    (void)fprintf(file,
                  ",\n\"failure\": {\"status\": \"%s\", \"time_ns\": %" PRId64
                  ", \"record_count\": %" PRId64 ", \"awaited\": [",
                  tsr_status_name(failure->status), tsri_trace_clock_ns(clock, failure->time),
                  failure->recorded);
    for (int i = 0; i < failure->awaited_count; i++)
        (void)fprintf(file, "%s%d", i ? ", " : "", failure->awaited[i]);
    (void)fputs("], \"message\": ", file);
    return tsri_put_string(file, failure->message) && fputs("}", file) >= 0;
}

static json_t *entry_json(const tsri_recorder *recorder, const tsri_trace_clock *clock,
                          int64_t record_id)
{
    const tsri_trace_entry *entry = tsri_recorder_entry(recorder, record_id);
    char name[64];
    int length = snprintf(name, sizeof name, "tessera:%s", tsri_trace_op_name(entry->op));
    if (entry->peer >= 0)
        (void)snprintf(name + length, sizeof name - (size_t)length, " %d%s%d", recorder->rank,
                       entry->op == TSRI_TRACE_SEND ? "->" : "<-", entry->peer);
    json_t *object = tsri_c10d_entry(recorder, clock, record_id, entry,
                                     tsri_trace_group_name(entry->group), name);

    char hash[17];
    (void)snprintf(hash, sizeof hash, "%016" PRIx64, entry->plan_hash);
    int failed = json_object_set_new(object, "plan_hash", json_string(hash));
    failed |= json_object_set_new(object, "step", json_integer(entry->step));
    failed |= json_object_set_new(object, "in_batch", json_boolean(entry->is_member));
    if (entry->peer >= 0) {
        failed |= json_object_set_new(object, "peer", json_integer(entry->peer));
        failed |= json_object_set_new(object, "pair_seq_id", json_integer(entry->pair_seq_id));
    }
    if (entry->completed) {
        int64_t ns = tsri_trace_clock_ns(clock, entry->completed) -
                     tsri_trace_clock_ns(clock, entry->started);
        failed |= json_object_set_new(object, "duration_ms", json_real((double)ns / 1e6));
    }
    if (!failed)
        return object;
    json_decref(object);
    return NULL;
}

bool tsri_write_json_dump(FILE *file, const void *source)
{
    const tsri_recorder *recorder = source;
    tsri_trace_clock clock = tsri_recorder_clock(recorder);
    (void)fprintf(file,
                  "{\"trace_version\": %d, \"version\": \"%s\", \"rank\": %d, \"world_size\": %d, "
                  "\"job\": \"%016" PRIx64 "\", \"time_dumped_ns\": %" PRId64
                  ", \"record_count\": %" PRId64 ", \"timeout_ms\": %" PRId64,
                  TSRI_TRACE_VERSION, TSRI_C10D_VERSION, recorder->rank, recorder->size,
                  recorder->job, clock.now_ns, recorder->recorded, recorder->timeout_ms);
    if (!put_failure(file, &recorder->failure, &clock) ||
        !tsri_put_json(file, ",\n\"pg_config\": ", tsri_c10d_config(recorder)))
        return false;
    put_statuses(file, recorder);
    put_peers(file, recorder);

    (void)fputs(",\n\"entries\": [", file);
    int64_t oldest = tsri_recorder_oldest(recorder);
    for (int64_t id = oldest; id < recorder->recorded; id++)
        if (!tsri_put_json(file, id == oldest ? "\n" : ",\n", entry_json(recorder, &clock, id)))
            return false;
    (void)fputs("\n]}\n", file);
    return true;
}
