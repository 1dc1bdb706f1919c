#include "trace/format.h"

#include <inttypes.h>
#include <stdlib.h>

#include "trace/names.h"

static bool put(FILE *file, const char *prefix, json_t *value, size_t flags)
{
    bool written = value && fputs(prefix, file) >= 0 &&
                   json_dumpf(value, file, flags | JSON_REAL_PRECISION(15)) == 0;
    json_decref(value);
    return written;
}

bool tsri_put_json(FILE *file, const char *prefix, json_t *value)
{
    return put(file, prefix, value, 0);
}

bool tsri_put_members(FILE *file, const char *prefix, json_t *object)
{
    return put(file, prefix, object, JSON_EMBED);
}

tsri_group_name tsri_trace_group_name(const tsri_trace_group *group)
{
    tsri_group_name name = {.description = group->name ? "undefined" : "default_pg"};
    (void)snprintf(name.name, sizeof name.name, "%" PRIx64, group->name);
    return name;
}

bool tsri_c10d_add_group(json_t *config, tsri_group_name name, int size, const int *members)
{
    tsri_text text = {0};
    for (int i = 0; i < size; i++)
        tsri_text_add(&text, "%s%d", i ? ", " : "[", members ? members[i] : i);
    tsri_text_add(&text, "]");
    char *ranks;
    if (tsri_text_finish(&text, &ranks) != TSR_OK)
        return false;
    json_t *group =
        json_pack("{ss ss ss}", "name", name.name, "desc", name.description, "ranks", ranks);
    free(ranks);
    return json_object_set_new(config, name.name, group) == 0;
}

json_t *tsri_c10d_config(const tsri_recorder *recorder)
{
    json_t *config = json_object();
    for (const tsri_trace_group *group = recorder->groups; group; group = group->next) {
        if (!tsri_c10d_add_group(config, tsri_trace_group_name(group), group->size,
                                 group->members)) {
            json_decref(config);
            return NULL;
        }
    }
    return config;
}

static json_t *sizes(tsr_dtype dtype, int64_t count)
{
    return dtype ? json_pack("[[I]]", (json_int_t)count) : json_array();
}

static json_t *dtypes(tsr_dtype dtype)
{
    return dtype ? json_pack("[s]", tsri_torch_dtype_name(dtype)) : json_array();
}

json_t *tsri_c10d_entry(const tsri_recorder *recorder, const tsri_trace_clock *clock,
                        int64_t record_id, const tsri_trace_entry *entry, tsri_group_name group,
                        const char *profiling_name)
{
    char thread[24];
    (void)snprintf(thread, sizeof thread, "%" PRIu64, entry->thread);
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"record_id", json_integer(record_id)},
        {"profiling_name", json_string(profiling_name)},
        {"state", json_string(tsri_trace_state_name(entry))},
        {"pg_id", json_integer(entry->group->id)},
        {"process_group", json_pack("[ss]", group.name, group.description)},
        {"collective_seq_id", json_integer(entry->collective_seq_id)},
        {"p2p_seq_id", json_integer(entry->p2p_seq_id)},
        {"op_id", json_integer(entry->op_id)},
        {"is_p2p", json_boolean(entry->is_p2p)},
        {"input_sizes", sizes(entry->input_dtype, entry->input_count)},
        {"input_dtypes", dtypes(entry->input_dtype)},
        {"output_sizes", sizes(entry->output_dtype, entry->output_count)},
        {"output_dtypes", dtypes(entry->output_dtype)},
        {"time_created_ns", json_integer(tsri_trace_clock_ns(clock, entry->created))},
        {"time_discovered_started_ns", json_integer(tsri_trace_clock_ns(clock, entry->started))},
        {"time_discovered_completed_ns",
         json_integer(tsri_trace_clock_ns(clock, entry->completed))},
        {"retired", json_boolean(entry->completed)},
        {"timeout_ms", json_integer(recorder->timeout_ms)},
        {"thread_id", json_string(thread)},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < sizeof fields / sizeof fields[0]; i++)
        tsri_json_set(&object, fields[i].key, fields[i].value);
    return object;
}
