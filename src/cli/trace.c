/* `tessera trace`. */
#include <stdio.h>

#include <tessera/trace.h>

#include "cli.h"
#include "common/flags.h"
#include "common/print.h"

typedef struct trace_request {
    bool json;
    const char *timeline;
} trace_request;

static const flag flags[] = {
    {"--json", NULL, FLAG_SWITCH, offsetof(trace_request, json), "print one line of JSON"},
    {"--chrome", "FILE", FLAG_TEXT, offsetof(trace_request, timeline),
     "also write a timeline that Perfetto opens"},
    {0},
};

static const char usage[] =
    "Usage: tessera trace DIR [--json] [--chrome FILE]\n\n"
    "Merges the flight recorder's dumps, DIR/rank_N.json, and says which rank missed or\n"
    "mismatched which operation and who waited for whom.\n"
    "Exits with 1 on a finding, 0 on none, and 2 if it could not do what was asked.\n";

static tsr_status report(const tsr_trace *trace, const trace_request *request)
{
    char *text;
    const tsr_status status =
        request->json ? tsr_trace_to_json(trace, &text) : tsr_trace_to_text(trace, &text);
    if (status != TSR_OK)
        return status;
    printf("%s%s", text, request->json ? "\n" : "");
    tsr_text_free(text);
    return request->timeline ? tsr_trace_write_timeline(trace, request->timeline) : TSR_OK;
}

int cli_trace(int argc, char **argv)
{
    trace_request request = {0};
    const flag_group groups[] = {{"Output", flags, &request}, {0}};
    const char *directory = NULL;
    int exit_status = CLI_EXIT_OK;
    if (!flags_parse(argc, argv, usage, groups, &directory, &exit_status))
        return exit_status;
    if (!directory) {
        tsr_fail(TSR_ERR_INVALID, "name the directory that holds the dumps");
        return flags_misuse(argv[0]);
    }

    tsr_trace *trace;
    tsr_status status = tsr_trace_load(directory, &trace);
    if (status == TSR_OK)
        status = report(trace, &request);
    if (status != TSR_OK)
        exit_status = print_failure(argv[0], status);
    else if (tsr_trace_finding_count(trace))
        exit_status = CLI_EXIT_FAILED;
    tsr_trace_destroy(trace);
    return exit_status;
}
