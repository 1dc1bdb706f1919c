/* One case from the command line. */
#include <stdio.h>
#include <stdlib.h>

#include "base/scan.h"
#include "cases/cases.h"

#define TEXT_FLAG(name, value_name, field, help)                                                   \
    {                                                                                              \
        name, value_name, FLAG_TEXT, offsetof(case_source, field), help                            \
    }

const flag layout_case_flags[] = {
    TEXT_FLAG("--shape", "SHAPE", shape, "the global shape, such as 8x8; \"scalar\" for none"),
    TEXT_FLAG("--mesh", "SHAPE", from.mesh, "the mesh, such as 2x4"),
    TEXT_FLAG("--placements", "LIST", from.placements, "one per mesh axis, such as S0,R,P(max)"),
    TEXT_FLAG("--from", "LIST", from.placements, "the same as --placements"),
    TEXT_FLAG("--ranks", "LIST", from.ranks, "the mesh's ranks, such as 3,2,1,0 or 8-15"),
    TEXT_FLAG("--order", "LIST", from.order, "the order in which mesh axes split, such as 1,0"),
    TEXT_FLAG("--split", "RULE", from.split, "chunk (the default), balanced or flat"),
    {0},
};

const flag move_case_flags[] = {
    TEXT_FLAG("--to", "LIST", to.placements, "the target's placements"),
    TEXT_FLAG("--to-mesh", "SHAPE", to.mesh, "its mesh; by default --mesh, on --ranks"),
    TEXT_FLAG("--to-ranks", "LIST", to.ranks, "its ranks"),
    TEXT_FLAG("--to-order", "LIST", to.order, "the order in which its axes split"),
    TEXT_FLAG("--to-split", "RULE", to.split, "its rule; by default --split"),
    TEXT_FLAG("--dtype", "TYPE", from.dtype, "f32 (the default), bf16, i64 and so on"),
    TEXT_FLAG("--to-dtype", "TYPE", to.dtype, "cast to this type on the way"),
    {0},
};

typedef struct int_list {
    int count;
    int *values;
} int_list;

typedef struct extent_list {
    int count;
    int64_t values[TSR_MAX_DIMS];
} extent_list;

typedef struct side {
    int_list mesh;
    int_list ranks;
    int_list order;
    int placement_count;
    tsr_placement *placements;
    tsr_split split;
} side;

static tsr_status read_side(const side_flags *flags, const char *const names[4], side *out)
{
    tsr_status status =
        flags_blame(names[0], tsri_scan_mesh(flags->mesh, &out->mesh.count, &out->mesh.values));
    if (status == TSR_OK && flags->ranks)
        status =
            flags_blame(names[1], tsri_scan_ranks(flags->ranks, out->mesh.count, out->mesh.values,
                                                  &out->ranks.count, &out->ranks.values));
    if (status == TSR_OK && flags->order)
        status = flags_blame(names[2],
                             tsri_scan_axes(flags->order, &out->order.count, &out->order.values));
    if (status == TSR_OK && flags->split)
        status = tsr_split_from_text(flags->split, &out->split);
    if (status != TSR_OK)
        return status;
    if (tsr_placements_from_text(flags->placements, &out->placement_count, &out->placements))
        return tsr_fail(TSR_ERR_INVALID, "%s: %s", names[3], tsr_last_error());

    double positions = 1;
    for (int axis = 0; axis < out->mesh.count; axis++)
        positions *= out->mesh.values[axis];
    if (flags->ranks && out->ranks.count != positions)
        return tsr_fail(TSR_ERR_INVALID, "%s lists %d ranks, but a %s mesh has %.0f", names[1],
                        out->ranks.count, flags->mesh, positions);
    if (flags->order && out->order.count != out->mesh.count)
        return tsr_fail(TSR_ERR_INVALID, "%s lists %d axes, but a %s mesh has %d", names[2],
                        out->order.count, flags->mesh, out->mesh.count);
    return TSR_OK;
}

/* Flags that read well but make no layout give a refused case, as they would in a file. */
static tsr_status add_layout(const side_flags *flags, const char *placements_flag,
                             const extent_list *shape, int which, case_list *cases)
{
    const char *const names[2][4] = {{"--mesh", "--ranks", "--order", placements_flag},
                                     {"--to-mesh", "--to-ranks", "--to-order", placements_flag}};
    side read = {0};
    const tsr_status status = read_side(flags, names[which], &read);
    if (status == TSR_OK && !cases->single.error) {
        tsr_layout_opts opts = TSR_LAYOUT_OPTS_INIT;
        opts.order = read.order.values;
        opts.split = read.split;
        tsr_mesh *mesh = NULL;
        if (tsr_mesh_create(read.mesh.count, read.mesh.values, read.ranks.values, NULL, &mesh) ||
            tsr_layout_create(mesh, shape->count, shape->values, read.placement_count,
                              read.placements, &opts, &cases->layouts[which])) {
            snprintf(cases->error, sizeof cases->error, "%s%s", which ? "target: " : "",
                     tsr_last_error());
            cases->single.error = cases->error;
        }
        tsr_mesh_destroy(mesh);
    }
    free(read.mesh.values);
    free(read.ranks.values);
    free(read.order.values);
    tsr_placements_free(read.placements);
    return status;
}

static bool has_any(const side_flags *flags)
{
    return flags->placements || flags->mesh || flags->ranks || flags->order || flags->split ||
           flags->dtype;
}

/* Of the flag's two names, the one that the command's help gives. */
static const char *source_flag(bool needs_target)
{
    return needs_target ? "--from" : "--placements";
}

static tsr_status check_complete(const case_source *source, bool needs_target)
{
    const bool has_flags = source->shape || has_any(&source->from) || has_any(&source->to);
    if (source->path && has_flags)
        return tsr_fail(TSR_ERR_INVALID, "give a case file (\"%s\") or a case in flags, not both",
                        source->path);
    if (source->path)
        return TSR_OK;
    const char *missing = !source->shape                           ? "--shape"
                          : !source->from.mesh                     ? "--mesh"
                          : !source->from.placements               ? source_flag(needs_target)
                          : needs_target && !source->to.placements ? "--to"
                                                                   : NULL;
    if (!has_flags)
        return tsr_fail(TSR_ERR_INVALID, "give a case file, or --shape, --mesh%s",
                        needs_target ? ", --from and --to" : " and --placements");
    return missing ? tsr_fail(TSR_ERR_INVALID, "%s is missing", missing) : TSR_OK;
}

tsr_status cases_from_flags(const case_source *source, bool needs_target, case_list *out)
{
    needs_target |= has_any(&source->to);
    *out = (case_list){.count = 1, .single.name = needs_target ? "move" : "tensor"};
    tsr_status status = check_complete(source, needs_target);
    if (status != TSR_OK || source->path)
        return status;

    side_flags to = source->to;
    to.split = to.split ? to.split : source->from.split;
    if (!to.mesh) {
        to.mesh = source->from.mesh;
        to.ranks = to.ranks ? to.ranks : source->from.ranks;
    }
    tsr_move *move = &out->single.move;
    extent_list shape = {0};
    status = tsr_dtype_from_text(source->from.dtype ? source->from.dtype : "f32", &move->dtype);
    if (status == TSR_OK && to.dtype)
        status = tsr_dtype_from_text(to.dtype, &move->to_dtype);
    if (status == TSR_OK)
        status = flags_blame("--shape", tsri_scan_shape(source->shape, &shape.count, shape.values));
    if (status == TSR_OK)
        status = add_layout(&source->from, source_flag(needs_target), &shape, 0, out);
    if (status == TSR_OK && needs_target)
        status = add_layout(&to, "--to", &shape, 1, out);

    move->from = needs_target ? out->layouts[0] : NULL;
    move->to = out->layouts[1];
    out->single.layout = needs_target ? NULL : out->layouts[0];
    if (status != TSR_OK)
        cases_close(out);
    return status;
}
