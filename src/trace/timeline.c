/* Chrome's trace event format: a process for each rank and a slice for each operation. */
#include "base/file.h"
#include "base/integer.h"
#include "trace/format.h"
#include "trace/names.h"
#include "trace/phrase.h"

enum {
    TIMELINE_VERSION = 1 /* Of the names and arguments that Tessera gives its events. */
};

typedef struct timeline {
    FILE *file;
    uint64_t origin;
    const char *separator;
} timeline;

static bool put(timeline *out, json_t *event)
{
    bool written = tsri_put_json(out->file, out->separator, event);
    out->separator = ",\n";
    return written;
}

static double microseconds(const timeline *out, uint64_t time)
{
    return time > out->origin ? (double)(time - out->origin) / 1e3 : 0;
}

/* Slices on one track must not overlap, so each begins no sooner than `*cursor`, where the previous
 * one ended. One that never finished lasts until the failure or the dump. */
static json_t *slice(const timeline *out, const tsri_dump *dump, const tsri_trace_entry *entry,
                     size_t batch_size, uint64_t *cursor)
{
    uint64_t begin = TSRI_MAX(*cursor, entry->started ? entry->started : entry->created);
    uint64_t end = entry->completed;
    if (!end && entry + 1 < dump->entries + dump->entry_count)
        end = entry[1].created;
    if (!entry->completed && dump->failure.time > begin)
        end = dump->failure.time;
    *cursor = TSRI_MAX(begin, end ? end : dump->dumped);

    char name[48];
    (void)snprintf(name, sizeof name, "%s%s",
                   entry->is_p2p ? "exchange" : tsri_trace_op_name(entry->op),
                   entry->completed ? "" : " (unfinished)");
    return json_pack("{ss ss si si sf sf s{ss sI}}", "name", name, "ph", "X", "pid", dump->rank,
                     "tid", dump->rank, "ts", microseconds(out, begin), "dur",
                     (double)(*cursor - begin) / 1e3, "args", "operation",
                     tsri_phrase_operation(entry).text, "batch_size", (json_int_t)batch_size);
}

static json_t *failure_event(const timeline *out, const tsri_dump *dump)
{
    json_t *args = json_object();
    tsri_json_set(&args, "message", tsri_json_new_string(dump->failure.message));
    json_t *event = json_pack("{ss ss ss si si sI}", "name", tsr_status_name(dump->failure.status),
                              "ph", "i", "s", "p", "pid", dump->rank, "tid", dump->rank, "ts",
                              (json_int_t)microseconds(out, dump->failure.time));
    tsri_json_set(&event, "args", args);
    return event;
}

static bool put_rank(timeline *out, const tsri_dump *dump)
{
    bool written =
        put(out, json_pack("{ss ss si s{ss}}", "name", "process_name", "ph", "M", "pid", dump->rank,
                           "args", "name", tsri_phrase_ranks((tsri_ranks){1, &dump->rank}).text));
    uint64_t cursor = out->origin;
    size_t batch_size = 0;
    for (size_t i = 0; written && i < dump->entry_count; i++) {
        const tsri_trace_entry *entry = &dump->entries[i];
        if (!entry->is_member)
            written = put(out, slice(out, dump, entry, batch_size, &cursor));
        batch_size = entry->is_member ? batch_size + 1 : 0;
    }
    if (!written || dump->failure.status == TSR_OK)
        return written;
    return put(out, failure_event(out, dump));
}

static bool write_timeline(FILE *file, const void *source)
{
    const tsr_trace *trace = source;
    timeline out = {file, UINT64_MAX, "\n"};
    for (int rank = 0; rank < trace->size; rank++) {
        const tsri_dump *dump = trace->dumps[rank];
        if (dump)
            out.origin =
                TSRI_MIN(out.origin, dump->entry_count ? dump->entries[0].created : dump->dumped);
    }
    if (!tsri_put_members(file, "{",
                          json_pack("{s{si} ss}", "otherData", "version", TIMELINE_VERSION,
                                    "displayTimeUnit", "ns")))
        return false;
    (void)fputs(", \"traceEvents\": [", file);
    for (int rank = 0; rank < trace->size; rank++)
        if (trace->dumps[rank] && !put_rank(&out, trace->dumps[rank]))
            return false;
    (void)fputs("\n]}\n", file);
    return true;
}

tsr_status tsr_trace_write_timeline(const tsr_trace *trace, const char *path)
{
    TSRI_REQUIRE(trace);
    TSRI_REQUIRE(path);
    return tsri_file_replace(path, write_timeline, trace);
}
