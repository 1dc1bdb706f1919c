#include "sync/lower.h"

#include <string.h>

#include "base/status.h"

typedef struct lowerer {
    tsri_program *program;
    size_t source_count;
    tsri_weight *weights;     /* The sources, then the targets. */
    tsr_named_tensor *shapes; /* Likewise: as the mapping sees them, none quantised. */
    tsri_fill *fills;
    size_t fill_count;
    size_t fill_capacity;
    tsri_table checked;
    tsri_table marked; /* Layouts. */
    tsri_teams teams;
    tsri_arena arena;
} lowerer;

static tsr_status add_weight(lowerer *l, size_t index, const tsr_named_tensor *tensor)
{
    tsri_weight *weight = &l->weights[index];
    tsr_side side = index < l->source_count ? TSR_SIDE_SOURCE : TSR_SIDE_TARGET;
    TSRI_TRY(tsri_weight_add(l->program, tensor, side, &l->checked, weight));
    weight->index = side == TSR_SIDE_SOURCE ? index : index - l->source_count;
    l->shapes[index] = *tensor;
    l->shapes[index].quantization = NULL;
    if (!tensor->quantization)
        return TSR_OK;
    tsr_layout *whole;
    tsr_status status =
        tsr_layout_create(tensor->layout->mesh, weight->ndim, weight->shape, 0, NULL, NULL, &whole);
    return tsri_program_adopt(l->program, status, whole, &l->shapes[index].layout);
}

static tsr_status note_fill(void *user, const tsri_piece *piece, size_t source, size_t target)
{
    lowerer *l = user;
    const tsri_weight *from = source == TSR_PADDING ? NULL : &l->weights[source];
    const tsri_weight *to = &l->weights[l->source_count + target];
    tsri_piece whole;
    if (!piece && (to->scheme.kind || (from && from->scheme.kind))) {
        tsri_range_box box = {0};
        for (int d = 0; d < to->ndim; d++)
            if (!(box.end[d] = to->shape[d]))
                return TSR_OK;
        whole = tsri_piece_of_box(to->ndim, &box);
        piece = &whole;
    }
    tsri_piece *kept = piece ? tsri_arena_alloc(&l->arena, sizeof *kept) : NULL;
    tsri_fill *grown = tsri_grow(l->fills, &l->fill_capacity, l->fill_count + 1, sizeof *grown);
    l->fills = grown ? grown : l->fills;
    if (!grown || l->arena.failed)
        return TSR_ERR_NOMEM;
    if (kept)
        *kept = *piece;
    grown[l->fill_count] = (tsri_fill){from, kept, target, l->fill_count};
    l->fill_count++;
    return TSR_OK;
}

static int compare_fills(const void *a, const void *b)
{
    const tsri_fill *x = a;
    const tsri_fill *y = b;
    if (x->target != y->target)
        return x->target < y->target ? -1 : 1;
    return (x->number > y->number) - (x->number < y->number);
}

static tsr_status mark_ranks(lowerer *l, const tsri_weight *weight)
{
    for (tsri_role role = 0; weight && role < TSRI_ROLES; role++) {
        const tsr_layout *layout = l->program->arrays[weight->components[role].array].layout;
        if (!layout || tsri_table_find(&l->marked, (uintptr_t)layout, NULL, NULL))
            continue;
        TSRI_TRY(tsri_table_add(&l->marked, (uintptr_t)layout, layout));
        for (int position = 0; position < layout->mesh->size; position++)
            l->program->takes_part[tsri_mesh_rank(layout->mesh, position)] = true;
    }
    return TSR_OK;
}

static tsr_status note_uses(tsri_survey *s, size_t count, const tsri_fill *fills, bool is_carried)
{
    tsri_use *uses = tsri_grow(s->uses, &s->use_capacity, s->use_count + count, sizeof *uses);
    if (!uses)
        return TSR_ERR_NOMEM;
    s->uses = uses;
    for (const tsri_fill *f = fills; f < fills + count; f++)
        if (f->source)
            uses[s->use_count++] = (tsri_use){f->source->index, f->target, is_carried};
    return TSR_OK;
}

static tsr_status add_target(lowerer *l, const tsri_weight *target, size_t count,
                             const tsri_fill *fills)
{
    tsri_program *p = l->program;
    bool can_carry = true;
    bool has_source = false;
    p->list.slicer.work_left = TSRI_MAX_SLICE_WORK;
    TSRI_TRY(mark_ranks(l, target));
    for (const tsri_fill *f = fills; f < fills + count; f++) {
        TSRI_TRY(mark_ranks(l, f->source));
        has_source |= f->source != NULL;
        can_carry &= !f->source || tsri_can_carry(p, f->source, target);
        if (!target->scheme.kind && !p->survey)
            TSRI_TRY(tsri_add_plain(p, f, target->components->array, TSRI_SEND_STEP));
    }
    if (p->survey)
        TSRI_TRY(note_uses(p->survey, count, fills, target->scheme.kind && can_carry));
    if (!target->scheme.kind)
        return TSR_OK;
    if (can_carry && (has_source || tsri_scheme_is_int4(&target->scheme)))
        return tsri_add_carried(p, target, count, fills);
    if (tsri_scheme_is_int4(&target->scheme))
        return tsri_fail(TSR_ERR_UNSUPPORTED,
                         "%s is never made, so its sources must have its scheme, group, kind of "
                         "scales and zero points",
                         tsri_scheme_traits_of(target->scheme.kind)->name);
    return p->survey ? TSR_OK : tsri_add_quantized(p, &l->teams, target, count, fills);
}

static tsr_status add_targets(lowerer *l)
{
    if (!l->fills)
        return TSR_OK;
    qsort(l->fills, l->fill_count, sizeof *l->fills, compare_fills);
    const tsri_fill *last = l->fills + l->fill_count;
    for (const tsri_fill *first = l->fills, *end = first; first < last; first = end) {
        while (end < last && end->target == first->target)
            end++;
        const tsri_weight *target = &l->weights[l->source_count + first->target];
        tsr_status status = add_target(l, target, (size_t)(end - first), first);
        if (status != TSR_OK)
            return tsri_fail(status, "the target %s: %s", target->name, tsr_last_error());
    }
    return TSR_OK;
}

static tsr_status lower(tsri_program *program, const tsr_mapping *mapping, size_t source_count,
                        const tsr_named_tensor *sources, size_t target_count,
                        const tsr_named_tensor *targets)
{
    size_t count = source_count + target_count;
    lowerer l = {.program = program,
                 .source_count = source_count,
                 .weights = tsri_calloc(count, sizeof(tsri_weight)),
                 .shapes = tsri_calloc(count, sizeof(tsr_named_tensor))};
    tsr_status status = l.weights && l.shapes ? TSR_OK : TSR_ERR_NOMEM;
    for (size_t i = 0; i < count && status == TSR_OK; i++)
        status = add_weight(&l, i, i < source_count ? &sources[i] : &targets[i - source_count]);
    if (status == TSR_OK)
        status =
            tsri_mapping_visit(mapping, source_count, l.shapes, target_count,
                               l.shapes + source_count, program->survey != NULL, note_fill, &l);
    if (status == TSR_OK)
        status = add_targets(&l);
    status = tsri_teams_close(program, &l.teams, status);
    free(l.weights);
    free(l.shapes);
    free(l.fills);
    tsri_table_free(&l.checked, NULL);
    tsri_table_free(&l.marked, NULL);
    (void)tsri_arena_finish(&l.arena);
    return status;
}

/* Windows and waves change with the limit, so only lowering again shows that a limit would do. */
tsr_status tsri_sync_lower(tsri_program *program, const tsr_mapping *mapping, size_t source_count,
                           const tsr_named_tensor *sources, size_t target_count,
                           const tsr_named_tensor *targets)
{
    tsr_status status = lower(program, mapping, source_count, sources, target_count, targets);
    if (status != TSR_OK && !program->is_cramped)
        return status;
    size_t enough = 0;
    for (size_t next = tsri_program_better_limit(program); next;) {
        tsri_program trial;
        enough = TSRI_MAX(next, tsri_saturating_add(enough, enough / 4));
        if (enough == SIZE_MAX)
            return tsri_fail(TSR_ERR_UNSUPPORTED, "the scratch that these tensors need overflows");
        status = tsri_program_init(&trial, -1, program->rank_count, enough);
        if (status == TSR_OK)
            status = lower(&trial, mapping, source_count, sources, target_count, targets);
        status = trial.is_cramped ? TSR_OK : status;
        next = status == TSR_OK ? tsri_program_better_limit(&trial) : 0;
        tsri_program_finish(&trial);
        TSRI_TRY(status);
    }
    if (!enough)
        return TSR_OK;
    return tsri_fail(
        TSR_ERR_INVALID,
        "the scratch limit of %zu bytes is too low to sync these tensors; %zu would do",
        program->scratch_limit, enough);
}

tsr_status tsri_survey_make(const tsr_mapping *mapping, int rank_count, size_t source_count,
                            const tsr_named_tensor *sources, size_t target_count,
                            const tsr_named_tensor *targets, tsri_survey *out)
{
    *out = (tsri_survey){0};
    tsri_program program;
    tsr_status status = tsri_program_init(&program, 0, rank_count, 0);
    program.survey = out;
    if (status == TSR_OK)
        status = tsri_sync_lower(&program, mapping, source_count, sources, target_count, targets);
    tsri_program_finish(&program);
    return status;
}

void tsri_survey_finish(tsri_survey *survey)
{
    free(survey->uses);
    free(survey->copies);
    *survey = (tsri_survey){0};
}
