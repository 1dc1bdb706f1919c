/* `tessera tune`: its flags, and the groups that it measures. */
#include "bench/tune.h"
#include "base/scan.h"

#include <stdio.h>
#include <stdlib.h>

#include "bench/tuning_file.h"
#include "cli.h"

enum {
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
    int axis_count = 0;
    int *shape;
    tsr_status status = flags_blame("--mesh", tsri_scan_mesh(text, &axis_count, &shape));
    if (status == TSR_OK)
        status = tsr_mesh_create(axis_count, shape, NULL, NULL, out);
    free(shape);
    return status;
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
    json_t *entry = NULL;
    if (r->ranks->rank == 0) {
        const char *topology = tsr_group_topology(r->group, r->opts.memory);
        puts(topology);
        entry = tuning_file_new_entry(s->file, topology);
    }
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
    tsr_status status = leads ? tuning_file_open(s->flags.output, &s->file) : TSR_OK;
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
        status = team_agree(ranks, leads ? tuning_file_save(s->flags.output, s->file) : TSR_OK);
    if (status == TSR_OK && leads)
        printf("Saved in %s\n", s->flags.output);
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
