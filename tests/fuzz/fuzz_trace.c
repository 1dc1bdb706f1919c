/* Any dumps, separated by form feeds, are refused or give a report that is valid JSON. */
#include "base/json.h"
#include "fuzz.h"
#include "trace/merged.h"

enum {
    MAX_DUMPS = 4,
    MAX_RANKS = 64 /* More would only be slow. */
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tsr_trace *trace = calloc(1, sizeof *trace);
    const tsri_dump *dumps[MAX_DUMPS];
    size_t count = 0;
    CHECK(trace);
    for (size_t at = 0, length; at < size && count < MAX_DUMPS; at += length + 1) {
        const uint8_t *end = memchr(data + at, '\f', size - at);
        length = end ? (size_t)(end - data) - at : size - at;
        tsri_dump *dump;
        if (tsri_dump_read("file", (const char *)data + at, length, &trace->arena, &dump) != TSR_OK)
            CHECK(strncmp(tsr_last_error(), "file:", 5) == 0);
        else if (dump->size <= MAX_RANKS)
            dumps[count++] = dump;
    }
    if (count && tsri_trace_set_dumps(trace, count, dumps) == TSR_OK) {
        char *report;
        tsri_json parsed;
        CHECK(tsr_trace_to_json(trace, &report) == TSR_OK);
        CHECK(tsri_json_parse(report, strlen(report), "report", &parsed) == TSR_OK);
        tsr_text_free(report);
        CHECK(tsr_trace_to_text(trace, &report) == TSR_OK);
        tsr_text_free(report);
    }
    tsr_trace_destroy(trace);
    return 0;
}
