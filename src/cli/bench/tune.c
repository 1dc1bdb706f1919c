/* `tessera tune`: its flags, the groups that it measures, and the file that it keeps. */
#include "bench/tune.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli.h"
#include "common/files.h"
#include "common/lists.h"

enum {
    FILE_VERSION = 1,
    USUAL_MIN_BYTES = 256,
    USUAL_MAX_BYTES = 16 << 20
};

typedef struct tune_flags {
    rig_flags rig;
    const char *output;
    const char *mesh;
} tune_flags;

static const flag flags[] = {
    {"-o, --output_file", "FILE", FLAG_TEXT, offsetof(tune_flags, output),
     "tessera-tuning.json by default; its other topologies are kept"},
    {"-b, --minbytes", "BYTES", FLAG_BYTES, offsetof(tune_flags, rig.min_bytes),
     "the first size; 256 by default"},
    {"-e, --maxbytes", "BYTES", FLAG_BYTES, offsetof(tune_flags, rig.max_bytes),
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
    rig model;
    tsr_mesh *mesh;
    /* Rank 0 alone touches these. */
    json_t *file;
} session;

static tsr_status read_mesh(const char *text, tsr_mesh **out)
{
    int_list shape = {0};
    tsr_status status = list_read_ints("--mesh", text, TSR_MAX_RANKS, &shape);
    if (status == TSR_OK)
        status = tsr_mesh_create(shape.count, shape.values, NULL, NULL, out);
    free(shape.values);
    return status;
}

static tsr_status read_existing(const char *path, json_t **out)
{
    char *text;
    size_t bytes;
    const tsr_status status = file_read(path, &text, &bytes);
    if (status == TSR_OK) {
        const size_t mark = file_mark_bytes(text, bytes);
        *out = json_loadb(text + mark, bytes - mark, JSON_REJECT_DUPLICATES, NULL);
    }
    free(text);
    const json_t *version = json_object_get(*out, "version");
    if (status == TSR_OK && ((version && json_number_value(version) != FILE_VERSION) ||
                             !json_is_array(json_object_get(*out, "topologies"))))
        return tsr_fail(TSR_ERR_INVALID, "%s is not a tuning file of version %d; give -o another",
                        path, FILE_VERSION);
    return status;
}

/* What is there already is kept. A file that is not understood, or cannot be written, is refused
 * before any work. */
static tsr_status open_file(session *s)
{
    const char *path = s->flags.output;
    struct stat info;
    tsr_status status = file_check_writable(path);
    if (status == TSR_OK && stat(path, &info) == 0 && S_ISREG(info.st_mode) && info.st_size > 0)
        status = read_existing(path, &s->file);
    else
        s->file = json_pack("{sis[]}", "version", FILE_VERSION, "topologies");
    if (status == TSR_OK && json_object_set_new(s->file, "version", json_integer(FILE_VERSION)))
        return tsr_fail(TSR_ERR_NOMEM, "no memory for the tuning");
    return status;
}

static tsr_status save_file(const session *s)
{
    char *text = json_dumps(s->file, JSON_INDENT(2) | JSON_REAL_PRECISION(4));
    const tsr_status status = text ? file_replace(s->flags.output, text)
                                   : tsr_fail(TSR_ERR_NOMEM, "no memory for the tuning");
    free(text);
    if (status == TSR_OK)
        printf("Saved in %s\n", s->flags.output);
    return status;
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
        status = tune_links(r, s->flags.rig.max_bytes, entry);
    for (r->collective = TSR_ALL_GATHER; status == TSR_OK && tsr_collective_name(r->collective);
         r->collective++)
        status = tune_algorithms(r, s->flags.rig.min_bytes, s->flags.rig.max_bytes, entry);
    return status;
}

static tsr_status run_rank(team *ranks, void *user)
{
    session *s = user;
    rig r = s->model;
    const bool leads = ranks->rank == 0;
    tsr_status status = leads ? open_file(s) : TSR_OK;
    if (s->mesh && tsr_mesh_size(s->mesh) != ranks->size)
        status = tsr_fail(TSR_ERR_INVALID, "--mesh %s has %d ranks, and there are %d",
                          s->flags.mesh, tsr_mesh_size(s->mesh), ranks->size);
    status = team_agree(ranks, status);
    if (status == TSR_OK)
        status = rig_open(&r, &s->flags.rig, ranks);
    const int axis_count = s->mesh ? tsr_mesh_axis_count(s->mesh) : 0;
    for (int axis = TSR_ALL_AXES; status == TSR_OK && axis < axis_count; axis++)
        status = tune_axis(s, &r, axis);
    if (status == TSR_OK)
        status = team_agree(ranks, leads ? save_file(s) : TSR_OK);
    rig_close(&r);
    return status;
}

static tsr_status read_flags(session *s, const char *operand)
{
    if (operand)
        return tsr_fail(TSR_ERR_INVALID, "\"%s\" is not a flag; name the file with -o", operand);
    if (rig_read_flags(&s->flags.rig, USUAL_MIN_BYTES, USUAL_MAX_BYTES, &s->model) != TSR_OK)
        return TSR_ERR_INVALID;
    return s->flags.mesh ? read_mesh(s->flags.mesh, &s->mesh) : TSR_OK;
}

int cli_tune(int argc, char **argv)
{
    session s = {.flags.output = "tessera-tuning.json"};
    const flag_group groups[] = {{"Tuning", flags, &s.flags},
                                 {"The calls and their ranks", rig_flag_table, &s.flags.rig},
                                 {"Running", setup_flags, &s.flags.rig.setup},
                                 {0}};
    const char *operand = NULL;
    int exit_status;
    if (!flags_parse(argc, argv, usage, groups, &operand, &exit_status))
        return exit_status;
    if (read_flags(&s, operand) != TSR_OK)
        return flags_misuse(argv[0]);
    exit_status = rig_launch(argv[0], &s.flags.rig, run_rank, &s);
    json_decref(s.file);
    tsr_mesh_destroy(s.mesh);
    return exit_status;
}
