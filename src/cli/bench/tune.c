/* `tessera tune`: its flags, the groups that it measures, and the file that it keeps. */
#include "bench/tune.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli.h"
#include "common/print.h"

enum {
    FILE_VERSION = 1
};

typedef struct tune_flags {
    size_t min_bytes;
    size_t max_bytes;
    const char *output;
    const char *mesh;
} tune_flags;

static const flag flags[] = {
    {"-o, --output_file", "FILE", FLAG_TEXT, offsetof(tune_flags, output),
     "tessera-tuning.json by default; its other topologies are kept"},
    {"-b, --minbytes", "BYTES", FLAG_BYTES, offsetof(tune_flags, min_bytes),
     "the first size; 256 by default"},
    {"-e, --maxbytes", "BYTES", FLAG_BYTES, offsetof(tune_flags, max_bytes),
     "the last size; 16M by default"},
    {"--mesh", "SHAPE", FLAG_TEXT, offsetof(tune_flags, mesh),
     "also tune the groups along each axis of a mesh such as 2x4"},
    {0},
};

static const char usage[] =
    "Usage: tessera tune [FLAGS]\n\n"
    "Verifies and times every algorithm on these ranks, measures their links, and saves the\n"
    "result for tsr_context_load_tuning() and `tessera bench --tuning`.\n";

typedef struct session {
    tune_flags flags;
    rig_flags rig_flags;
    rig model;
    tsr_mesh *mesh;
    /* Rank 0 alone touches these. */
    json_t *file;
    bool failed;
} session;

static tsr_status read_mesh(const char *text, tsr_mesh **out)
{
    int shape[TSR_MAX_AXES];
    int count = 0;
    char *end = NULL;
    for (const char *at = text; count < TSR_MAX_AXES; at = end + 1) {
        const long size = strtol(at, &end, 10);
        if (end == at || size < 1 || size > TSR_MAX_RANKS || (*end && !strchr("xX,", *end)))
            break;
        shape[count++] = (int)size;
        if (!*end)
            return tsr_mesh_create(count, shape, NULL, NULL, out);
    }
    return tsr_fail(TSR_ERR_INVALID, "--mesh needs a shape such as 2x4, not \"%s\"", text);
}

/* What is there already is kept, so a file that is not understood is refused before any work. */
static tsr_status read_file(session *s)
{
    const char *path = s->flags.output;
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode) || info.st_size == 0) {
        s->file = json_pack("{sis[]}", "version", FILE_VERSION, "topologies");
        return s->file ? TSR_OK : tsr_fail(TSR_ERR_NOMEM, "no memory for the tuning");
    }
    FILE *file = fopen(path, "r");
    if (!file)
        return tsr_fail(TSR_ERR_SYSTEM, "cannot open %s: %s", path, strerror(errno));
    char mark[3];
    if (fread(mark, 1, sizeof mark, file) != sizeof mark || memcmp(mark, "\xef\xbb\xbf", 3) != 0)
        rewind(file);
    s->file = json_loadf(file, JSON_REJECT_DUPLICATES, NULL);
    fclose(file);
    if (json_integer_value(json_object_get(s->file, "version")) != FILE_VERSION ||
        !json_is_array(json_object_get(s->file, "topologies")))
        return tsr_fail(TSR_ERR_INVALID, "%s is not a tuning file of version %d; give -o another",
                        path, FILE_VERSION);
    return TSR_OK;
}

/* A plain file is replaced whole or not at all; anything else is written through. */
static tsr_status write_file(const session *s)
{
    const char *path = s->flags.output;
    char temporary[PATH_MAX];
    struct stat info;
    const bool replaces = lstat(path, &info) != 0 || S_ISREG(info.st_mode);
    snprintf(temporary, sizeof temporary, "%.*s.%d", PATH_MAX - 16, path, (int)getpid());
    FILE *file = fopen(replaces ? temporary : path, "w");
    bool written = file &&
                   json_dumpf(s->file, file, JSON_INDENT(2) | JSON_REAL_PRECISION(4)) == 0 &&
                   fputc('\n', file) != EOF;
    written = file && fclose(file) == 0 && written;
    if (written && (!replaces || rename(temporary, path) == 0))
        return TSR_OK;
    tsr_fail(TSR_ERR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
    if (replaces)
        unlink(temporary);
    return TSR_ERR_SYSTEM;
}

/* A new entry for the topology, in place of any that the file has; NULL with no memory. */
static json_t *new_entry(const session *s, const char *topology)
{
    json_t *list = json_object_get(s->file, "topologies");
    for (size_t i = json_array_size(list); i-- > 0;) {
        const char *name = json_string_value(json_object_get(json_array_get(list, i), "topology"));
        if (name && !strcmp(name, topology))
            json_array_remove(list, i);
    }
    printf("%s\n", topology);
    json_t *entry = json_pack("{ss}", "topology", topology);
    return json_array_append_new(list, entry) == 0 ? entry : NULL;
}

/* All the groups along an axis run at once, as they would in use. The first one's key counts. */
static tsr_status tune_axis(const session *s, rig *r, int axis)
{
    tsr_status status = team_agree(
        r->ranks, tsr_context_group(r->ranks->context, axis == TSR_ALL_AXES ? NULL : s->mesh, axis,
                                    &r->group));
    const int size = tsr_group_size(r->group);
    if (status != TSR_OK || (axis != TSR_ALL_AXES && (size == 1 || size == r->ranks->size)))
        return status;
    json_t *entry =
        r->ranks->rank == 0 ? new_entry(s, tsr_group_topology(r->group, r->opts.memory)) : NULL;
    if (axis == TSR_ALL_AXES)
        status = tune_links(r, s->flags.max_bytes, entry);
    for (r->collective = TSR_ALL_GATHER; status == TSR_OK && tsr_collective_name(r->collective);
         r->collective++)
        status = tune_algorithms(r, s->flags.min_bytes, s->flags.max_bytes, entry);
    return status;
}

static tsr_status run_rank(team *ranks, void *user)
{
    session *s = user;
    rig r = s->model;
    const bool leads = ranks->rank == 0;
    tsr_status status = leads ? read_file(s) : TSR_OK;
    if (s->mesh && tsr_mesh_size(s->mesh) != ranks->size)
        status = tsr_fail(TSR_ERR_INVALID, "--mesh %s has %d ranks, and there are %d",
                          s->flags.mesh, tsr_mesh_size(s->mesh), ranks->size);
    status = team_agree(ranks, status);
    if (status == TSR_OK)
        status = rig_open(&r, &s->rig_flags, ranks, s->flags.max_bytes);
    const int axis_count = s->mesh ? tsr_mesh_axis_count(s->mesh) : 0;
    for (int axis = TSR_ALL_AXES; status == TSR_OK && axis < axis_count; axis++)
        status = tune_axis(s, &r, axis);
    if (status == TSR_OK && leads)
        status = write_file(s);
    if (status == TSR_OK && leads)
        printf("Saved in %s\n", s->flags.output);
    if (status != TSR_OK && leads && ranks->failure == TSR_OK)
        s->failed = print_failure("tune") != CLI_EXIT_OK;
    rig_close(&r);
    return team_status(ranks);
}

static tsr_status read_flags(session *s, const char *operand, team *world)
{
    if (operand)
        return tsr_fail(TSR_ERR_INVALID, "\"%s\" is not a flag; name the file with -o", operand);
    if (s->flags.min_bytes > s->flags.max_bytes)
        return tsr_fail(TSR_ERR_INVALID, "-b %zu is more than -e %zu", s->flags.min_bytes,
                        s->flags.max_bytes);
    if (rig_read_flags(&s->rig_flags, &s->model, world) != TSR_OK)
        return TSR_ERR_INVALID;
    return s->flags.mesh ? read_mesh(s->flags.mesh, &s->mesh) : TSR_OK;
}

int cli_tune(int argc, char **argv)
{
    session s = {.flags = {256, 16 << 20, "tessera-tuning.json", NULL}};
    const flag_group groups[] = {
        {"Tuning", flags, &s.flags}, {"Running", rig_flag_table, &s.rig_flags}, {0}};
    const char *operand = NULL;
    int exit_status;
    team world;
    if (!flags_parse(argc, argv, usage, groups, &operand, &exit_status))
        return exit_status;
    if (read_flags(&s, operand, &world) != TSR_OK)
        return flags_misuse(argv[0]);
    exit_status = rig_launch(argv[0], &s.rig_flags, &world, run_rank, &s);
    json_decref(s.file);
    tsr_mesh_destroy(s.mesh);
    return s.failed ? CLI_EXIT_FAILED : exit_status;
}
