#include "common/print.h"

#include <stdio.h>

#include "cli.h"

short_text format_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < sizeof units / sizeof *units; unit++)
        bytes /= 1024;
    short_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit ? 2 : 0, bytes, units[unit]);
    return out;
}

short_text format_shape(int ndim, const int64_t *shape)
{
    short_text out = {"scalar"};
    size_t used = 0;
    for (int dim = 0; dim < ndim; dim++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%lld", dim ? "x" : "",
                                 (long long)shape[dim]);
    return out;
}

void print_layout(const tsr_layout *layout)
{
    char *text = NULL;
    fputs(tsr_layout_to_text(layout, &text) == TSR_OK ? text : tsr_last_error(), stdout);
    tsr_text_free(text);
}

json_t *plan_collectives(const tsr_plan *plan)
{
    json_t *names = json_array();
    for (int step = 0; step < tsr_plan_step_count(plan); step++)
        json_array_append_new(names,
                              json_string(tsr_step_kind_name(tsr_plan_step_kind(plan, step))));
    return names;
}

void print_refusal(bool json, const char *name, const char *error)
{
    if (!json) {
        fflush(stdout);
        fprintf(stderr, "%s: error: %s\n", name, error);
        return;
    }
    line_start(name);
    line_text("error", error);
    line_end();
}

int exit_status_of(tsr_status status)
{
    const bool among_ranks =
        status == TSR_ERR_MISMATCH || status == TSR_ERR_PEER || status == TSR_ERR_TIMEOUT;
    return status == TSR_OK ? CLI_EXIT_OK : among_ranks ? CLI_EXIT_FAILED : CLI_EXIT_TROUBLE;
}

int print_failure(const char *verb, tsr_status status)
{
    fflush(stdout);
    fprintf(stderr, "tessera %s: %s\n", verb, tsr_last_error());
    return exit_status_of(status);
}
