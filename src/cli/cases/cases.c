#include "cases/cases.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_FILE_BYTES = 256 << 20
};

const flag planning_flags[] = {
    {"--batch", NULL, FLAG_SWITCH, offsetof(planning, batch), "make all the cases one plan"},
    {"--scratch", "BYTES", FLAG_BYTES, offsetof(planning, scratch),
     "cap each rank's scratch memory, such as 16M"},
    {"--ranks-per-node", "N", FLAG_COUNT, offsetof(planning, ranks_per_node),
     "take each N consecutive ranks as a node"},
    {"--reproducible", NULL, FLAG_SWITCH, offsetof(planning, reproducible),
     "give the same bits on every back end and topology"},
    {0},
};

static tsr_status read_stream(FILE *stream, const char *label, char **text, size_t *bytes)
{
    for (size_t capacity = 1 << 16;; capacity *= 2) {
        char *grown = realloc(*text, capacity + 1);
        if (!grown)
            return tsr_fail(TSR_ERR_NOMEM, "no memory to read %s", label);
        *text = grown;
        *bytes += fread(grown + *bytes, 1, capacity + 1 - *bytes, stream);
        if (ferror(stream))
            return tsr_fail(TSR_ERR_SYSTEM, "cannot read %s: %s", label, strerror(errno));
        if (*bytes <= capacity)
            return TSR_OK;
        if (capacity >= MAX_FILE_BYTES)
            return tsr_fail(TSR_ERR_INVALID, "%s is larger than the limit of %d MiB", label,
                            MAX_FILE_BYTES >> 20);
    }
}

static tsr_status read_path(const char *path, char **text, size_t *bytes)
{
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return tsr_fail(TSR_ERR_SYSTEM, "cannot open %s: %s", path, strerror(errno));
    const tsr_status status = read_stream(stream, path, text, bytes);
    fclose(stream);
    return status;
}

tsr_status cases_from_file(const case_source *source, team *world, case_list *out)
{
    if (!source->path)
        return TSR_OK;
    const bool is_stdin = !strcmp(source->path, "-");
    const char *label = is_stdin ? "standard input" : source->path;
    char *text = NULL;
    size_t bytes = 0;
    tsr_status status = TSR_OK;
    if (world->rank == 0)
        status =
            is_stdin ? read_stream(stdin, label, &text, &bytes) : read_path(label, &text, &bytes);
    team_broadcast(world, &bytes, sizeof bytes);
    if (world->rank != 0 && !(text = malloc(bytes + 1)))
        status = tsr_fail(TSR_ERR_NOMEM, "no memory for %s", label);
    status = team_agree(world, status);
    if (status == TSR_OK) {
        team_broadcast(world, text, bytes);
        status = team_agree(world, tsr_case_file_from_text(text, bytes, label, &out->file));
    }
    free(text);
    if (status == TSR_OK)
        out->count = tsr_case_file_count(out->file);
    return status;
}

void cases_close(case_list *cases)
{
    tsr_case_file_destroy(cases->file);
    tsr_layout_destroy(cases->layouts[0]);
    tsr_layout_destroy(cases->layouts[1]);
}

const tsr_case *cases_at(const case_list *cases, size_t index)
{
    return cases->file ? tsr_case_file_at(cases->file, index) : &cases->single;
}

tsr_status case_require_move(const tsr_case *c)
{
    if (c->error)
        return tsr_fail(TSR_ERR_INVALID, "%s", c->error);
    if (!c->move.from)
        return tsr_fail(TSR_ERR_INVALID, "line %d: a move needs \"src\" and \"dst\"", c->line);
    return TSR_OK;
}

tsr_plan_opts cases_plan_opts(const case_list *cases, planning *chosen)
{
    const tsr_plan_opts *stored = cases->file ? tsr_case_file_plan_opts(cases->file) : NULL;
    tsr_plan_opts opts = stored ? *stored : (tsr_plan_opts)TSR_PLAN_OPTS_INIT;
    chosen->batch |= stored != NULL;
    opts.reproducible |= chosen->reproducible;
    if (chosen->scratch)
        opts.scratch_limit = chosen->scratch;
    if (chosen->ranks_per_node) {
        opts.ranks_per_node = chosen->ranks_per_node;
        opts.nodes = NULL;
        opts.nodes_length = 0;
    }
    return opts;
}
