/* Tessera's own dump: c10d's JSON, with the plan, the peers and the failure added. */
#include <inttypes.h>

#include "trace/format.h"
#include "trace/names.h"

static json_t *hex_json(uint64_t value)
{
    char digits[17];
    (void)snprintf(digits, sizeof digits, "%016" PRIx64, value);
    return json_string(digits);
}

/* c10d writes these numbers as strings. */
static json_t *decimal_json(int64_t value)
{
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRId64, value);
    return json_string(digits);
}

static json_t *header_json(const tsri_recorder *recorder, const tsri_trace_clock *clock)
{
    json_t *object =
        json_pack("{si ss si si}", "trace_version", TSRI_TRACE_VERSION, "version",
                  TSRI_C10D_VERSION, "rank", recorder->rank, "world_size", recorder->size);
    tsri_json_set(&object, "job", hex_json(recorder->job));
    tsri_json_set(&object, "time_dumped_ns", json_integer(clock->now_ns));
    tsri_json_set(&object, "record_count", json_integer(recorder->recorded));
    tsri_json_set(&object, "timeout_ms", json_integer(recorder->timeout_ms));
    return object;
}

static json_t *failure_json(const tsri_trace_failure *failure, const tsri_trace_clock *clock)
{
    json_t *object = json_pack("{ss}", "status", tsr_status_name(failure->status));
    tsri_json_set(&object, "time_ns", json_integer(tsri_trace_clock_ns(clock, failure->time)));
    tsri_json_set(&object, "record_count", json_integer(failure->recorded));
    tsri_json_set(&object, "awaited",
                  tsri_json_new_ints((size_t)failure->awaited_count, failure->awaited));
    tsri_json_set(&object, "message", tsri_json_new_string(failure->message));
    return object;
}

static json_t *statuses_json(const tsri_recorder *recorder)
{
    json_t *statuses = json_object();
    for (const tsri_trace_group *group = recorder->groups; group; group = group->next) {
        json_t *status = json_pack("{ss}", "name", tsri_trace_group_name(group).name);
        tsri_json_set(&status, "last_enqueued_collective", decimal_json(group->last_enqueued));
        tsri_json_set(&status, "last_started_collective", decimal_json(group->last_started));
        tsri_json_set(&status, "last_completed_collective", decimal_json(group->last_completed));
        char id[16];
        (void)snprintf(id, sizeof id, "%d", group->id);
        tsri_json_set(&statuses, id, status);
    }
    return statuses;
}

static bool put_peers(FILE *file, const tsri_recorder *recorder)
{
    const char *separator = "";
    (void)fputs(",\n\"peers\": [", file);
    for (int peer = 0; peer < recorder->size; peer++) {
        tsri_trace_pair pair = recorder->pairs[peer];
        if (!pair.sends && !pair.receives)
            continue;
        if (!tsri_put_json(file, separator,
                           json_pack("{si sI sI}", "rank", peer, "sends", (json_int_t)pair.sends,
                                     "receives", (json_int_t)pair.receives)))
            return false;
        separator = ", ";
    }
    (void)fputs("]", file);
    return true;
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
    tsri_json_set(&object, "plan_hash", hex_json(entry->plan_hash));
    tsri_json_set(&object, "step", json_integer(entry->step));
    tsri_json_set(&object, "in_batch", json_boolean(entry->is_member));
    if (entry->peer >= 0) {
        tsri_json_set(&object, "peer", json_integer(entry->peer));
        tsri_json_set(&object, "pair_seq_id", json_integer(entry->pair_seq_id));
    }
    if (entry->completed) {
        int64_t ns = tsri_trace_clock_ns(clock, entry->completed) -
                     tsri_trace_clock_ns(clock, entry->started);
        tsri_json_set(&object, "duration_ms", json_real((double)ns / 1e6));
    }
    return object;
}

bool tsri_write_json_dump(FILE *file, const void *source)
{
    const tsri_recorder *recorder = source;
    tsri_trace_clock clock = tsri_recorder_clock(recorder);
    const tsri_trace_failure *failure = &recorder->failure;
    if (!tsri_put_members(file, "{", header_json(recorder, &clock)))
        return false;
    if (failure->status != TSR_OK &&
        !tsri_put_json(file, ",\n\"failure\": ", failure_json(failure, &clock)))
        return false;
    if (!tsri_put_json(file, ",\n\"pg_config\": ", tsri_c10d_config(recorder)) ||
        !tsri_put_json(file, ",\n\"pg_status\": ", statuses_json(recorder)) ||
        !put_peers(file, recorder))
        return false;

    (void)fputs(",\n\"entries\": [", file);
    int64_t oldest = tsri_recorder_oldest(recorder);
    for (int64_t id = oldest; id < recorder->recorded; id++)
        if (!tsri_put_json(file, id == oldest ? "\n" : ",\n", entry_json(recorder, &clock, id)))
            return false;
    (void)fputs("\n]}\n", file);
    return true;
}
