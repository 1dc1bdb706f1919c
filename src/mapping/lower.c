/* Choosing the rule and the sources that fill each target. */
#include <inttypes.h>
#include <string.h>

#include "base/options.h"
#include "base/status.h"
#include "mapping/lowering.h"
#include "mapping/steps.h"
#include "placement/layout.h"

/* How one target is filled: by a cell of a match's results, or by the source of its name. */
typedef struct filling {
    tsri_match *match;
    size_t row;
    int pattern;
    const tsr_tensor_info *namesake;
    struct filling *next; /* Of the same match, whose `user` is the first. */
} filling;

typedef struct lowerer {
    tsri_matcher matcher;
    tsri_move_list list;
    tsr_tensor_info *infos; /* By source: the whole tensor. */
    filling *fillings;      /* By target. */
} lowerer;

static tsri_shape whole_shape(const tsr_named_tensor *tensor)
{
    return tsri_shape_of(tensor->layout->ndim,
                         tensor->whole_shape ? tensor->whole_shape : tensor->layout->shape);
}

static tsr_status check_box(const tsr_named_tensor *tensor)
{
    if (!tensor->whole_shape != !tensor->offset)
        return tsri_fail(TSR_ERR_INVALID, "a box needs both whole_shape and offset");
    if (!tensor->offset)
        return TSR_OK;
    TSRI_TRY(tsri_shape_check(tensor->layout->ndim, tensor->whole_shape));
    for (int d = 0; d < tensor->layout->ndim; d++)
        if (tensor->offset[d] < 0 ||
            tensor->offset[d] > tensor->whole_shape[d] - tensor->layout->shape[d])
            return tsri_fail(TSR_ERR_INVALID, "the box leaves the tensor in dimension %d", d);
    return TSR_OK;
}

static tsr_status check_tensor(const tsr_mapping *mapping, const tsr_named_tensor *tensor)
{
    TSRI_TRY(tsri_mapping_check_name(mapping, tensor->name));
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_named_tensor, tensor));
    if (!tensor->layout)
        return tsri_fail(TSR_ERR_INVALID, "%s: the layout is NULL", tensor->name);
    if (!tsr_dtype_size(tensor->dtype))
        return tsri_fail(TSR_ERR_INVALID, "%s: %d is not a dtype", tensor->name, tensor->dtype);
    if (tensor->quantization)
        return tsri_fail(TSR_ERR_UNSUPPORTED,
                         "%s is quantised; describe the weight as a plain tensor", tensor->name);
    if (check_box(tensor) != TSR_OK)
        return tsri_fail(TSR_ERR_INVALID, "%s: %s", tensor->name, tsr_last_error());
    return TSR_OK;
}

static tsr_status add_source(lowerer *l, size_t index)
{
    const tsr_named_tensor *source = &l->list.sources[index];
    TSRI_TRY(check_tensor(l->matcher.mapping, source));
    tsri_shape shape = whole_shape(source);
    tsr_tensor_info *info = &l->infos[index];
    *info = (tsr_tensor_info){source->name, source->dtype, shape.ndim, {0}};
    memcpy(info->shape, shape.lengths, sizeof info->shape);
    const tsr_tensor_info *first;
    TSRI_TRY(tsri_names_add(&l->matcher.sources, info, &first));
    size_t tensor = first ? (size_t)(first - l->infos) : index;
    if (first &&
        (first->ndim != info->ndim || memcmp(first->shape, info->shape, sizeof info->shape) != 0))
        return tsri_fail(TSR_ERR_INVALID, "two sources named %s differ in shape", source->name);
    if (first && !(source->offset && l->list.sources[tensor].offset))
        return tsri_fail(TSR_ERR_INVALID, "two sources named %s overlap", source->name);
    return source->offset ? tsri_boxes_add(&l->list.boxes, l->list.sources, tensor, index) : TSR_OK;
}

static tsr_status filled_twice(const char *name, const char *one, const char *other)
{
    return tsri_fail(TSR_ERR_INVALID, "the target %s is filled twice: from %s and from %s", name,
                     one, other);
}

/* Tries the ordinary rules, or the fallbacks. `nearest` keeps the match that lacks the least. */
static tsr_status try_rules(lowerer *l, const char *name, bool fallbacks, filling *out,
                            const tsri_match **nearest)
{
    const tsr_mapping *mapping = l->matcher.mapping;
    for (const tsri_rule *rule = NULL; (rule = tsri_mapping_next_rule(mapping, rule));) {
        const tsri_patterns *patterns = &rule->sides[TSR_SIDE_TARGET];
        tsri_variables values;
        int pattern =
            rule->is_fallback == fallbacks ? tsri_patterns_match(patterns, name, &values) : -1;
        if (pattern < 0)
            continue;
        tsri_match *match;
        TSRI_TRY(tsri_matcher_find(&l->matcher, rule, &values, &match));
        if (!match->rows) {
            if (!*nearest || match->has_any_source > (*nearest)->has_any_source)
                *nearest = match;
            continue;
        }
        if (out->match)
            return filled_twice(name, out->match->key, match->key);
        *out = (filling){.match = match, .row = tsri_row_of(patterns, &values), .pattern = pattern};
        if (fallbacks)
            break;
    }
    return TSR_OK;
}

static tsr_status choose_filling(lowerer *l, const char *name, bool skip_missing, filling *out)
{
    const tsri_match *nearest = NULL;
    TSRI_TRY(try_rules(l, name, false, out, &nearest));
    /* Where rules both take a name and make it, it means one tensor as a source and another as a
     * target. */
    tsri_variables values;
    const tsr_tensor_info *namesake = tsri_names_find(&l->matcher.sources, name);
    if (namesake && (out->match || nearest) &&
        tsri_first_rule_for(l->matcher.mapping, TSR_SIDE_SOURCE, name, &values))
        namesake = NULL;
    if (namesake && out->match)
        return filled_twice(name, out->match->key, name);
    out->namesake = namesake;
    bool has_some = nearest && nearest->has_any_source;
    if (!namesake && !out->match && !has_some)
        TSRI_TRY(try_rules(l, name, true, out, &nearest));
    if (namesake || out->match || (skip_missing && !has_some))
        return TSR_OK;
    return tsri_fail(TSR_ERR_INVALID, "the target %s is left unfilled: there is no source %s", name,
                     nearest ? nearest->missing : "of that name");
}

static tsr_status blame(const lowerer *l, const filling *f, tsr_status status)
{
    if (status == TSR_OK)
        return TSR_OK;
    return tsri_fail(status, "the target %s: %s", l->list.targets[f - l->fillings].name,
                     tsr_last_error());
}

/* `source` is the one that the assembly is all of, if that is known, or else NULL. */
static tsr_status fill(lowerer *l, const filling *f, const tsri_assembly *assembly,
                       const tsr_tensor_info *source)
{
    size_t target = (size_t)(f - l->fillings);
    tsri_shape shape = whole_shape(&l->list.targets[target]);
    char texts[2][TSRI_SHAPE_TEXT_BYTES];
    if (!tsri_shape_equal(&shape, &assembly->shape))
        return tsri_fail(TSR_ERR_INVALID, "it has shape %s, but %s gives %s",
                         tsri_shape_text(&shape, texts[0]), source ? source->name : f->match->key,
                         tsri_shape_text(&assembly->shape, texts[1]));
    if (source && !l->list.sources[source - l->infos].offset && !l->list.targets[target].offset)
        return tsri_move_list_add_whole(&l->list, (size_t)(source - l->infos), target);
    return tsri_move_list_add(&l->list, assembly, target);
}

static tsr_status fill_from_namesake(lowerer *l, const filling *f)
{
    tsri_shape shape = tsri_shape_of(f->namesake->ndim, f->namesake->shape);
    tsri_assembly whole;
    TSRI_TRY(tsri_assembly_of((size_t)(f->namesake - l->infos), &shape, &l->list.pool, &whole));
    return blame(l, f, fill(l, f, &whole, f->namesake));
}

/* Runs a match once, for all its targets. */
static tsr_status fill_from_match(lowerer *l, const tsri_match *match)
{
    tsri_hints wanted;
    for (int i = 0; i < TSRI_MAX_PARTS; i++)
        wanted.shapes[i] = (tsri_shape){.ndim = TSRI_UNKNOWN};
    for (const filling *f = match->user; f; f = f->next)
        if (wanted.shapes[f->pattern].ndim == TSRI_UNKNOWN)
            wanted.shapes[f->pattern] = whole_shape(&l->list.targets[f - l->fillings]);
    tsri_grid grid;
    TSRI_TRY(
        blame(l, match->user,
              tsri_match_run(l->matcher.mapping, match, l->infos, &wanted, &l->list.pool, &grid)));
    for (const filling *f = match->user; f; f = f->next) {
        if (f->row >= grid.rows)
            return tsri_fail(TSR_ERR_INVALID, "the target %s is left unfilled: %s stacks only %zu",
                             l->list.targets[f - l->fillings].name, match->key, grid.rows);
        const tsri_assembly *cell = &grid.cells[f->row * (size_t)grid.width + (size_t)f->pattern];
        const tsr_tensor_info *source = match->rule->step_count ? NULL : match->sources[f->pattern];
        TSRI_TRY(blame(l, f, fill(l, f, cell, source)));
    }
    return TSR_OK;
}

static tsr_status lower(lowerer *l, size_t source_count, size_t target_count, bool skip_missing)
{
    l->infos = tsri_calloc(source_count, sizeof *l->infos);
    l->fillings = tsri_calloc(target_count, sizeof *l->fillings);
    if (!l->infos || !l->fillings)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < source_count; i++)
        TSRI_TRY(add_source(l, i));
    TSRI_TRY(tsri_boxes_sort(&l->list.boxes, l->list.sources));
    for (size_t i = 0; i < target_count; i++) {
        const tsr_named_tensor *target = &l->list.targets[i];
        TSRI_TRY(check_tensor(l->matcher.mapping, target));
        TSRI_TRY(choose_filling(l, target->name, skip_missing, &l->fillings[i]));
    }
    for (filling *f = l->fillings + target_count; f > l->fillings;) {
        if ((--f)->match) {
            f->next = f->match->user;
            f->match->user = f;
        }
    }
    for (const filling *f = l->fillings; f < l->fillings + target_count; f++) {
        if (f->namesake)
            TSRI_TRY(fill_from_namesake(l, f));
        else if (f->match && f->match->user == f)
            TSRI_TRY(fill_from_match(l, f->match));
        l->list.pool.count = 0;
        tsri_arena_rewind(&l->list.pool.arena, (tsri_arena_mark){0});
    }
    return TSR_OK;
}

static void finish(lowerer *l)
{
    free(l->infos);
    free(l->fillings);
    tsri_matcher_finish(&l->matcher);
}

tsr_status tsri_mapping_visit(const tsr_mapping *mapping, size_t source_count,
                              const tsr_named_tensor *sources, size_t target_count,
                              const tsr_named_tensor *targets, bool skip_missing,
                              tsri_piece_visit visit, void *user)
{
    lowerer l = {.matcher.mapping = mapping,
                 .list = {.visit = visit, .user = user, .sources = sources, .targets = targets}};
    tsr_status status = lower(&l, source_count, target_count, skip_missing);
    finish(&l);
    tsri_move_list_free(&l.list);
    return status;
}

tsr_status tsri_mapping_lower(const tsr_mapping *mapping, int rank, size_t source_count,
                              const tsr_named_tensor *sources, size_t target_count,
                              const tsr_named_tensor *targets, bool skip_missing,
                              tsri_lowered **out)
{
    *out = NULL;
    lowerer l = {.matcher.mapping = mapping,
                 .list = {.sources = sources, .targets = targets, .slicer.rank = rank}};
    tsr_status status = lower(&l, source_count, target_count, skip_missing);
    finish(&l);
    return tsri_move_list_finish(&l.list, status, out);
}

typedef struct listener {
    tsr_match_report on_match;
    void *user;
} listener;

static tsr_status report_match(void *user, const tsri_piece *piece, size_t source, size_t target)
{
    (void)piece;
    const listener *to = user;
    return to->on_match ? to->on_match(to->user, source, target) : TSR_OK;
}

tsr_status tsr_mapping_match(const tsr_mapping *mapping, size_t source_count,
                             const tsr_named_tensor *sources, size_t target_count,
                             const tsr_named_tensor *targets, const tsr_match_opts *given,
                             tsr_match_report on_match, void *user)
{
    if (source_count)
        TSRI_REQUIRE(sources);
    if (target_count)
        TSRI_REQUIRE(targets);
    tsr_match_opts opts;
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_match_opts, given, &opts));
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_match_opts, &opts));
    return tsri_mapping_visit(mapping, source_count, sources, target_count, targets,
                              opts.skip_missing, report_match, &(listener){on_match, user});
}
