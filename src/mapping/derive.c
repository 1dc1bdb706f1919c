/* From the names and shapes of one form of a model to those of the other. */
#include <string.h>

#include "base/status.h"
#include "mapping/steps.h"
#include "placement/layout.h"

typedef struct derivation {
    tsri_matcher matcher;
    tsri_piece_pool pool;
    tsr_tensor_info *targets; /* Their names are in the matcher's arena. */
    size_t count;
    size_t capacity;
    size_t name_bytes;
} derivation;

static tsr_status add_target(derivation *d, const char *name, tsr_dtype dtype,
                             const tsri_shape *shape)
{
    tsr_tensor_info *grown = tsri_grow(d->targets, &d->capacity, d->count + 1, sizeof *grown);
    if (!grown)
        return TSR_ERR_NOMEM;
    d->targets = grown;
    tsri_word word = {name, strlen(name)};
    tsr_tensor_info *target = &d->targets[d->count++];
    *target = (tsr_tensor_info){tsri_word_copy(word, &d->matcher.arena), dtype, shape->ndim, {0}};
    memcpy(target->shape, shape->lengths, (size_t)shape->ndim * sizeof *target->shape);
    d->name_bytes += word.length + 1;
    return target->name ? TSR_OK : TSR_ERR_NOMEM;
}

static tsr_status add_results(derivation *d, const tsri_match *match)
{
    const tsr_tensor_info *first = match->sources[0];
    for (size_t i = 1; i < match->rows * (size_t)match->rule->sides[TSR_SIDE_SOURCE].count; i++)
        if (match->sources[i]->dtype != first->dtype)
            return tsri_fail(TSR_ERR_INVALID,
                             "%s is %s, but rules[%d] takes it with %s, which is %s",
                             match->sources[i]->name, tsr_dtype_name(match->sources[i]->dtype),
                             match->rule->number, first->name, tsr_dtype_name(first->dtype));
    tsri_grid grid;
    TSRI_TRY(tsri_match_run(d->matcher.mapping, match, NULL, NULL, &d->pool, &grid));
    const tsri_assembly *cell = grid.cells;
    for (size_t row = 0; row < grid.rows; row++) {
        for (int i = 0; i < grid.width; i++, cell++) {
            char name[TSRI_NAME_BUFFER_BYTES];
            tsri_match_name(match, TSR_SIDE_TARGET, row, i, name);
            TSRI_TRY(add_target(d, name, first->dtype, &cell->shape));
        }
    }
    d->pool.count = 0;
    tsri_arena_rewind(&d->pool.arena, (tsri_arena_mark){0});
    return TSR_OK;
}

static bool takes(const tsri_match *match, size_t row, const tsr_tensor_info *source)
{
    size_t width = (size_t)match->rule->sides[TSR_SIDE_SOURCE].count;
    for (size_t i = 0; row < match->rows && i < width; i++)
        if (match->sources[row * width + i] == source)
            return true;
    return false;
}

static tsr_status follow_source(derivation *d, const tsr_tensor_info *source)
{
    tsri_variables values;
    const tsri_rule *rule =
        tsri_first_rule_for(d->matcher.mapping, TSR_SIDE_SOURCE, source->name, &values);
    if (!rule) {
        tsri_shape shape = tsri_shape_of(source->ndim, source->shape);
        return add_target(d, source->name, source->dtype, &shape);
    }
    tsri_match *match;
    TSRI_TRY(tsri_matcher_find(&d->matcher, rule, &values, &match));
    if (!takes(match, tsri_row_of(&rule->sides[TSR_SIDE_SOURCE], &values), source))
        return tsri_fail(TSR_ERR_INVALID, "rules[%d] takes %s, but there is no source %s",
                         rule->number, source->name, match->missing ? match->missing : "for it");
    if (match->user)
        return TSR_OK;
    match->user = d;
    return add_results(d, match);
}

static tsr_status add_source(derivation *d, const tsr_tensor_info *source)
{
    TSRI_TRY(tsri_mapping_check_name(d->matcher.mapping, source->name));
    if (tsri_shape_check(source->ndim, source->shape) != TSR_OK)
        return tsri_fail(TSR_ERR_INVALID, "%s: %s", source->name, tsr_last_error());
    if (!tsr_dtype_size(source->dtype))
        return tsri_fail(TSR_ERR_INVALID, "%s: %d is not a dtype", source->name, source->dtype);
    const tsr_tensor_info *earlier;
    TSRI_TRY(tsri_names_add(&d->matcher.sources, source, &earlier));
    return earlier ? tsri_fail(TSR_ERR_INVALID, "two sources are named %s", source->name) : TSR_OK;
}

static tsr_status check_distinct(const derivation *d)
{
    tsri_table names = {0};
    const tsr_tensor_info *earlier = NULL;
    tsr_status status = TSR_OK;
    for (size_t i = 0; i < d->count && status == TSR_OK && !earlier; i++)
        status = tsri_names_add(&names, &d->targets[i], &earlier);
    tsri_table_free(&names, NULL);
    return earlier ? tsri_fail(TSR_ERR_INVALID, "%s would be filled twice", earlier->name) : status;
}

static tsr_status pack_targets(const derivation *d, tsr_tensor_info **out)
{
    tsr_tensor_info *targets = *out = tsri_calloc(d->count * sizeof *targets + d->name_bytes, 1);
    if (!targets)
        return TSR_ERR_NOMEM;
    char *name = (char *)(targets + d->count);
    for (size_t i = 0; i < d->count; i++) {
        targets[i] = d->targets[i];
        targets[i].name = name;
        name = stpcpy(name, d->targets[i].name) + 1;
    }
    return TSR_OK;
}

static tsr_status derive(derivation *d, size_t count, const tsr_tensor_info *sources,
                         tsr_tensor_info **out)
{
    for (size_t i = 0; i < count; i++)
        TSRI_TRY(add_source(d, &sources[i]));
    for (size_t i = 0; i < count; i++)
        TSRI_TRY(follow_source(d, &sources[i]));
    TSRI_TRY(check_distinct(d));
    return pack_targets(d, out);
}

tsr_status tsr_mapping_derive(const tsr_mapping *mapping, size_t source_count,
                              const tsr_tensor_info *sources, size_t *target_count,
                              tsr_tensor_info **targets)
{
    TSRI_REQUIRE(targets);
    *targets = NULL;
    TSRI_REQUIRE(target_count);
    if (source_count)
        TSRI_REQUIRE(sources);
    derivation d = {.matcher.mapping = mapping};
    tsr_status status = derive(&d, source_count, sources, targets);
    *target_count = status == TSR_OK ? d.count : 0;
    free(d.targets);
    (void)tsri_arena_finish(&d.pool.arena);
    tsri_matcher_finish(&d.matcher);
    return status;
}

void tsr_tensor_infos_free(tsr_tensor_info *infos)
{
    free(infos);
}
