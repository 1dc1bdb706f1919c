/* A trace's findings as text and as JSON. */

#include <stdio.h>

#include "base/json_write.h"
#include "base/memory.h"
#include "trace/phrase.h"

enum {
    REPORT_VERSION = 1
};

typedef struct summary {
    int dumps;
    int wrapped;
    size_t entries;
    tsri_ranks culprits; /* The caller frees the items. */
} summary;

static tsr_status summarise(const tsr_trace *trace, summary *out)
{
    int *culprits = tsri_calloc((size_t)trace->size, sizeof *culprits);
    if (!culprits)
        return TSR_ERR_NOMEM;
    *out = (summary){.culprits.items = culprits};
    for (size_t i = 0; i < trace->finding_count; i++)
        for (size_t k = 0; trace->findings[i].is_cause && k < trace->findings[i].ranks.count; k++)
            culprits[trace->findings[i].ranks.items[k]] = true;
    for (int rank = 0; rank < trace->size; rank++) {
        const tsri_dump *dump = trace->dumps[rank];
        if (culprits[rank])
            culprits[out->culprits.count++] = rank;
        if (!dump)
            continue;
        out->dumps++;
        out->wrapped += dump->recorded > (int64_t)dump->entry_count;
        out->entries += dump->entry_count;
    }
    return TSR_OK;
}

tsr_status tsr_trace_to_text(const tsr_trace *trace, char **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(trace);
    summary all;
    TSRI_TRY(summarise(trace, &all));
    tsri_text text = {0};
    tsri_text_add(&text, "Dumps from %d of %d ranks, with %zu entries", all.dumps, trace->size,
                  all.entries);
    if (all.wrapped)
        tsri_text_add(&text, "; in %d the ring has dropped older ones", all.wrapped);
    tsri_text_add(&text, ".\n%s", trace->finding_count ? "" : "Nothing is wrong in them.\n");
    for (size_t i = 0; i < trace->finding_count; i++) {
        const tsri_finding *finding = &trace->findings[i];
        if (i == 0 && finding->is_cause)
            tsri_text_add(&text, "\nLook at %s:\n", tsri_phrase_ranks(all.culprits).text);
        else if (i == 0 || finding->is_cause != finding[-1].is_cause)
            tsri_text_add(&text, "\n%s:\n", i ? "Elsewhere" : "They do not show the cause");
        tsri_text_add(&text, "  %s %s\n", tsri_phrase_ranks(finding->ranks).text,
                      finding->predicate);
    }
    free((int *)all.culprits.items);
    return tsri_text_finish(&text, out);
}

static json_t *ranks_json(tsri_ranks ranks)
{
    return tsri_json_new_ints(ranks.count, ranks.items);
}

static json_t *finding_json(const tsri_finding *finding)
{
    static const char *const kinds[TSRI_FOUND_END] = {
        [TSRI_FOUND_FAILED] = "failed",     [TSRI_FOUND_MISMATCH] = "mismatch",
        [TSRI_FOUND_MISSED] = "missed",     [TSRI_FOUND_LATE] = "late",
        [TSRI_FOUND_STALLED] = "stalled",   [TSRI_FOUND_DEADLOCK] = "deadlock",
        [TSRI_FOUND_STUCK] = "stuck",       [TSRI_FOUND_NO_DUMP] = "no_dump",
        [TSRI_FOUND_BAD_DUMP] = "bad_dump", [TSRI_FOUND_WAITING] = "waiting",
        [TSRI_FOUND_STOPPED] = "stopped",
    };
    json_t *object =
        json_pack("{ss sb}", "kind", kinds[finding->kind], "is_cause", finding->is_cause);
    tsri_json_set(&object, "ranks", ranks_json(finding->ranks));
    if (finding->waits_for.count)
        tsri_json_set(&object, "waits_for", ranks_json(finding->waits_for));

    char sentence[sizeof(tsri_phrase) + TSRI_PREDICATE_BYTES];
    (void)snprintf(sentence, sizeof sentence, "%s %s", tsri_phrase_ranks(finding->ranks).text,
                   finding->predicate);
    tsri_json_set(&object, "text", tsri_json_new_string(sentence));
    return object;
}

tsr_status tsr_trace_to_json(const tsr_trace *trace, char **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(trace);
    summary all;
    TSRI_TRY(summarise(trace, &all));
    json_t *report =
        json_pack("{si si si si sI}", "version", REPORT_VERSION, "world_size", trace->size, "dumps",
                  all.dumps, "wrapped", all.wrapped, "entries", (json_int_t)all.entries);
    tsri_json_set(&report, "culprits", ranks_json(all.culprits));
    free((int *)all.culprits.items);
    json_t *findings = json_array();
    for (size_t i = 0; i < trace->finding_count; i++)
        tsri_json_append(&findings, finding_json(&trace->findings[i]));
    tsri_json_set(&report, "findings", findings);
    tsri_text text = {0};
    tsri_json_print(&text, "", report, 0);
    return tsri_text_finish(&text, out);
}
