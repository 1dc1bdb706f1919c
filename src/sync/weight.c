#include "sync/weight.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <tessera/sync.h>

#include "base/options.h"
#include "base/status.h"
#include "mapping/steps.h"
#include "placement/tiling.h"

enum {
    WHO_BYTES = 64
};

static const char *const role_names[] = {"values", "scales", "global scale", "zero points"};

tsr_status tsri_quantization_check(const tsr_quantization *given)
{
    if (!given)
        return TSR_OK;
    /* It is read in place, and no release has had a shorter one. */
    if (given->struct_size < sizeof *given)
        return tsri_fail(TSR_ERR_INVALID,
                         "tsr_quantization.struct_size is %zu; set it to the struct's size",
                         given->struct_size);
    return TSRI_READ_OPTIONS(tsr_quantization, given, &(tsr_quantization){0});
}

const tsr_named_tensor *tsri_tensor_in_role(const tsr_named_tensor *tensor, tsri_role role)
{
    const tsr_quantization *q = tensor->quantization;
    if (role == TSRI_ROLE_VALUES || !q)
        return role == TSRI_ROLE_VALUES ? tensor : NULL;
    return role == TSRI_ROLE_SCALES         ? q->scales
           : role == TSRI_ROLE_GLOBAL_SCALE ? q->global_scale
                                            : q->zero_points;
}

bool tsri_layout_is_partial(const tsr_layout *layout)
{
    bool is_partial = false;
    for (int axis = 0; axis < layout->mesh->axis_count; axis++)
        is_partial |= layout->placements[axis].kind == TSR_PARTIAL;
    return is_partial;
}

/* The dtype under which the array moves; TSR_DTYPE_NONE if the scheme has no such one. */
static tsr_dtype stored_dtype(const tsr_scheme *scheme, tsri_role role, tsr_dtype given)
{
    const tsri_scheme_traits *traits = tsri_scheme_traits_of(scheme->kind);
    tsr_dtype wanted = role == TSRI_ROLE_GLOBAL_SCALE ? TSR_F32
                       : role == TSRI_ROLE_SCALES     ? traits->scales_dtype
                                                      : traits->values_dtype;
    if (role != TSRI_ROLE_SCALES)
        return given == wanted || (wanted == TSR_U8 && given == TSR_F4E2M1X2) ? wanted
                                                                              : TSR_DTYPE_NONE;
    if (given == TSR_U8 || given == TSR_F8E8M0)
        return wanted == TSR_U8 || traits->values_dtype == TSR_F8E4M3 ? TSR_F8E8M0 : TSR_DTYPE_NONE;
    return given == wanted || (tsri_is_wide(given) && tsri_is_wide(wanted)) ? given
                                                                            : TSR_DTYPE_NONE;
}

/* Pairs the array's dimensions with the weight's. Those of length 1 may be left out or added. */
static tsr_status match_shape(const tsri_weight *weight, tsri_role role, const tsr_layout *layout,
                              tsri_component *out)
{
    const int ndim = weight->ndim;
    bool transposed = tsri_scheme_traits_of(weight->scheme.kind)->is_transposed;
    bool is_one_for_all =
        layout->element_count == 1 && tsri_scheme_divisor(&weight->scheme, role, 0) == TSRI_WHOLE;
    tsri_shape wanted = {.ndim = ndim};
    bool matches = true;
    int next = 0;
    for (int stored = 0; stored < ndim; stored++) {
        int d = transposed && stored >= ndim - 2 ? 2 * ndim - 3 - stored : stored;
        int64_t divisor = is_one_for_all ? TSRI_WHOLE : 1;
        out->divisor[d] = divisor =
            d < ndim - 2 ? divisor : tsri_scheme_divisor(&weight->scheme, role, d - ndim + 2);
        int64_t length = divisor == TSRI_WHOLE ? 1 : tsri_ceil_div(weight->shape[d], divisor);
        wanted.lengths[stored] = length;
        while (length != 1 && next < layout->ndim && layout->shape[next] == 1)
            next++;
        out->dim[d] = next < layout->ndim && layout->shape[next] == length ? next++ : -1;
        matches &= out->dim[d] >= 0 || length == 1;
    }
    for (; next < layout->ndim; next++)
        matches &= layout->shape[next] == 1;
    /* A weight with no elements needs no scale, even for its whole matrix. */
    for (int d = 0; d < ndim; d++)
        matches |= !weight->shape[d] && !layout->element_count;
    if (matches)
        return TSR_OK;
    char texts[3][TSRI_SHAPE_TEXT_BYTES];
    tsri_shape given = tsri_shape_of(layout->ndim, layout->shape);
    tsri_shape whole = tsri_shape_of(ndim, weight->shape);
    return tsri_fail(
        TSR_ERR_INVALID, "the shape of its %s is %s, but a weight of %s in %s needs %s",
        role_names[role], tsri_shape_text(&given, texts[0]), tsri_shape_text(&whole, texts[1]),
        tsri_scheme_traits_of(weight->scheme.kind)->name, tsri_shape_text(&wanted, texts[2]));
}

static tsr_status add_component(tsri_program *p, tsri_weight *weight, tsri_role role,
                                const tsr_named_tensor *given)
{
    const tsr_scheme *scheme = &weight->scheme;
    const tsri_scheme_traits *traits = tsri_scheme_traits_of(scheme->kind);
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_named_tensor, given));
    if ((role == TSRI_ROLE_GLOBAL_SCALE && scheme->kind != TSR_SCHEME_NVFP4) ||
        (role == TSRI_ROLE_ZERO_POINTS && !tsri_scheme_is_int4(scheme)))
        return tsri_fail(TSR_ERR_INVALID, "%s has no %s", traits->name, role_names[role]);
    if (!given->layout || tsri_layout_is_partial(given->layout))
        return tsri_fail(TSR_ERR_INVALID, "the layout of its %s is %s", role_names[role],
                         given->layout ? "Partial" : "NULL");
    tsr_named_tensor array = *given;
    array.name = weight->name;
    if (!(array.dtype = stored_dtype(scheme, role, given->dtype))) {
        const char *name = tsr_dtype_name(given->dtype);
        tsr_dtype usual = role == TSRI_ROLE_SCALES         ? traits->scales_dtype
                          : role == TSRI_ROLE_GLOBAL_SCALE ? TSR_F32
                                                           : traits->values_dtype;
        return tsri_fail(TSR_ERR_INVALID, "the dtype of its %s is %s, but %s needs %s",
                         role_names[role], name ? name : "unknown", traits->name,
                         tsr_dtype_name(usual));
    }
    if (array.dtype == TSR_F8E8M0 && !tsri_scheme_is_mx(scheme))
        weight->scheme.rule = TSR_SCALE_POW2;
    tsri_component *component = &weight->components[role];
    component->ndim = weight->ndim;
    TSRI_TRY(match_shape(weight, role, given->layout, component));
    return tsri_program_add_array(p, &array, (tsri_address){0}, &component->array);
}

tsr_status tsri_refuse_cut(const char *who, int dim, int ndim, int64_t length, int64_t block,
                           const char *unit)
{
    const char *indices = dim == ndim - 1 ? "columns" : "rows";
    int64_t below = length / block * block;
    char sizes[WHO_BYTES] = "size that would work is";
    if (below)
        (void)snprintf(sizes, sizeof sizes, "sizes that would work are %" PRId64 " and", below);
    return tsri_fail(TSR_ERR_INVALID,
                     "%s %" PRId64 " %s, which cuts %s of %" PRId64 " %s; the nearest %s %" PRId64,
                     who, length, indices, unit, block, indices, sizes, below + block);
}

/* The layout's dimension `stored` has `packing` elements of the weight's `dim` in each index. */
static tsr_status check_cuts(const tsr_layout *layout, int stored, int dim, int64_t packing,
                             int64_t block, const char *unit)
{
    tsri_miscut cut;
    if (stored < 0 || block == TSRI_WHOLE || block <= packing)
        return TSR_OK;
    TSRI_TRY(tsri_find_miscut(layout, stored, block / packing, &cut));
    if (cut.rank < 0)
        return TSR_OK;
    char who[WHO_BYTES];
    bool begins_inside = cut.begin % (block / packing) != 0;
    (void)snprintf(who, sizeof who, "rank %d %s", cut.rank, begins_inside ? "skips" : "holds");
    int64_t length = begins_inside ? cut.begin : cut.end - cut.begin;
    return tsri_refuse_cut(who, dim, layout->ndim, length * packing, block, unit);
}

/* Whether the entries in `held` cover the values in `own`. */
static bool covers(const tsri_spans *held, int64_t divisor, const tsri_spans *own, int64_t packing)
{
    bool all = true;
    for (int64_t at = 0; all && at < own->length;) {
        tsri_interval interval = tsri_spans_interval_at(own, at);
        at += interval.end - interval.begin;
        int64_t begin = interval.begin * packing / divisor;
        int64_t end = tsri_ceil_div(interval.end * packing, divisor);
        all = tsri_spans_below(held, end) - tsri_spans_below(held, begin) == end - begin;
    }
    return all;
}

static bool cell_of(const tsr_layout *layout, int rank, tsri_arena *arena, tsri_region *out)
{
    int position = tsr_mesh_position(layout->mesh, rank);
    if (position < 0)
        return false;
    tsri_tiling tiling;
    tsri_tiling_of_layout(layout, &tiling);
    tsri_tiling_cell(&tiling, position, arena, out);
    return tsri_region_volume(out) > 0;
}

/* A rank that has values of a target has their scales, or it could not use them. */
static tsr_status check_cover(const tsri_program *p, const tsri_weight *weight, tsri_role role)
{
    const tsri_component *values = &weight->components[TSRI_ROLE_VALUES];
    const tsri_component *other = &weight->components[role];
    const tsr_layout *layout = p->arrays[values->array].layout;
    tsri_arena arena = {0};
    bool all = true;
    int rank = 0;
    for (int position = 0; all && position < layout->mesh->size; position++) {
        tsri_region own;
        tsri_region held;
        rank = tsri_mesh_rank(layout->mesh, position);
        tsri_arena_rewind(&arena, (tsri_arena_mark){0});
        if (!cell_of(layout, rank, &arena, &own))
            continue;
        all = cell_of(p->arrays[other->array].layout, rank, &arena, &held);
        for (int d = 0; all && d < weight->ndim; d++)
            all = other->dim[d] < 0 || covers(&held.dim[other->dim[d]], other->divisor[d],
                                              &own.dim[values->dim[d]], values->divisor[d]);
    }
    TSRI_TRY(tsri_arena_finish(&arena));
    if (all)
        return TSR_OK;
    return tsri_fail(
        TSR_ERR_INVALID,
        "rank %d lacks some of the %s of its values; cut both between the same blocks, "
        "or replicate the %s",
        rank, role_names[role], role_names[role]);
}

static tsr_status check_target(const tsri_program *p, const tsri_weight *weight,
                               tsri_table *checked)
{
    const tsri_component *values = &weight->components[TSRI_ROLE_VALUES];
    uint64_t hash = tsri_weight_hash(p, weight);
    for (const tsri_component *c = values; c < values + TSRI_ROLES; c++)
        hash = c->array ? tsri_hash(hash, p->arrays[c->array].layout->hash) : hash;
    if (tsri_table_find(checked, hash, NULL, NULL))
        return TSR_OK;
    for (tsri_role role = TSRI_ROLE_SCALES; role < TSRI_ROLES; role++) {
        const tsri_component *other = &weight->components[role];
        for (int d = weight->ndim - 2; other->array && d < weight->ndim; d++)
            TSRI_TRY(check_cuts(p->arrays[values->array].layout, values->dim[d], d,
                                values->divisor[d], other->divisor[d],
                                role == TSRI_ROLE_SCALES ? "a block" : "a word of zero points"));
        if (other->array)
            TSRI_TRY(check_cover(p, weight, role));
    }
    return tsri_table_add(checked, hash, checked);
}

/* A box's components describe it alone, so it must consist of whole blocks. */
static tsr_status check_box(const tsri_weight *weight, const tsr_named_tensor *tensor,
                            tsr_side side)
{
    if (!tensor->offset || !tensor->whole_shape)
        return TSR_OK;
    for (const tsri_component *c = weight->components; c < weight->components + TSRI_ROLES; c++) {
        for (int d = 0; c->array && d < weight->ndim; d++) {
            int64_t divisor = c->divisor[d];
            bool is_last = tensor->offset[d] == tensor->whole_shape[d] - weight->shape[d];
            if ((side == TSR_SIDE_TARGET || divisor != TSRI_WHOLE) &&
                (tensor->offset[d] % divisor || (weight->shape[d] % divisor && !is_last)))
                return tsri_fail(TSR_ERR_INVALID, "its box cuts a block in dimension %d", d);
        }
    }
    return TSR_OK;
}

static tsr_status add_quantized(tsri_program *p, const tsr_named_tensor *tensor, tsr_side side,
                                tsri_table *checked, tsri_weight *weight)
{
    const tsr_quantization *given = tensor->quantization;
    TSRI_TRY(tsri_quantization_check(given));
    TSRI_TRY(tsri_scheme_check(&given->scheme, &weight->scheme));
    TSRI_TRY(tsr_scheme_weight_shape(&weight->scheme, weight->ndim, weight->shape, weight->shape));
    TSRI_TRY(tsri_shape_check(weight->ndim, weight->shape));
    if (!given->scales)
        return tsri_fail(TSR_ERR_INVALID, "it has no scales");
    if (tsri_scheme_traits_of(weight->scheme.kind)->is_transposed && !given->zero_points)
        return tsri_fail(TSR_ERR_INVALID, "it has no zero points, which GPTQ and AWQ always have");
    if (weight->scheme.reciprocal && !given->global_scale)
        return tsri_fail(TSR_ERR_INVALID, "it has no global scale to be reciprocal");
    for (tsri_role role = 0; role < TSRI_ROLES; role++)
        if (tsri_tensor_in_role(tensor, role))
            TSRI_TRY(add_component(p, weight, role, tsri_tensor_in_role(tensor, role)));
    TSRI_TRY(check_box(weight, tensor, side));
    return side == TSR_SIDE_TARGET ? check_target(p, weight, checked) : TSR_OK;
}

tsr_status tsri_weight_add(tsri_program *p, const tsr_named_tensor *tensor, tsr_side side,
                           tsri_table *checked, tsri_weight *out)
{
    const char *what = side == TSR_SIDE_SOURCE ? "source" : "target";
    if (!tensor->name)
        return tsri_fail(TSR_ERR_INVALID, "the name of a %s is NULL", what);
    if (!tensor->layout)
        return tsri_fail(TSR_ERR_INVALID, "%s: the layout is NULL", tensor->name);
    *out = (tsri_weight){.name = tensor->name, .ndim = tensor->layout->ndim};
    memcpy(out->shape, tensor->layout->shape, sizeof out->shape);
    tsr_status status = tensor->quantization ? add_quantized(p, tensor, side, checked, out)
                                             : tsri_program_add_array(p, tensor, (tsri_address){0},
                                                                      &out->components->array);
    return status == TSR_OK
               ? TSR_OK
               : tsri_fail(status, "the %s %s: %s", what, tensor->name, tsr_last_error());
}

tsr_status tsri_weight_layout(tsri_program *p, const tsri_weight *weight, const tsr_layout **out)
{
    const tsri_component *values = &weight->components[TSRI_ROLE_VALUES];
    tsri_coarsening how = tsri_no_coarsening();
    memcpy(how.factor, values->divisor, (size_t)weight->ndim * sizeof *how.factor);
    return tsri_program_coarsen(p, p->arrays[values->array].layout, &how, out);
}

tsri_sync_task tsri_weight_task(const tsri_program *p, const tsri_weight *weight, tsri_block_op op,
                                const tsri_range_box *box, const int64_t *blocks)
{
    tsri_block_task task = {.op = op,
                            .scheme = weight->scheme,
                            .scale_dtype =
                                p->arrays[weight->components[TSRI_ROLE_SCALES].array].dtype};
    for (int i = 0, d = weight->ndim - 2; i < 2; i++, d++) {
        task.origin[i] = box->begin[d];
        task.extent[i] = box->end[d] - box->begin[d];
        task.block[i] = blocks[d];
    }
    return (tsri_sync_task){.task = task};
}

uint64_t tsri_weight_hash(const tsri_program *p, const tsri_weight *weight)
{
    uint64_t hash = tsri_hash_bytes(0, &weight->scheme, sizeof weight->scheme);
    for (const tsri_component *c = weight->components; c < weight->components + TSRI_ROLES; c++)
        hash = tsri_hash(hash, p->arrays[c->array].dtype);
    return hash;
}

uint64_t tsri_weight_window(const tsri_program *p, const tsri_weight *weight)
{
    double bytes = 0; /* For one element. */
    for (const tsri_component *c = weight->components; c < weight->components + TSRI_ROLES; c++) {
        double share = (double)tsr_dtype_size(p->arrays[c->array].dtype);
        for (int d = 0; c->array && d < weight->ndim; d++)
            share /= (double)TSRI_MAX(TSRI_MIN(c->divisor[d], weight->shape[d]), 1);
        bytes += share;
    }
    /* A window's edges may add a row and a column of blocks. */
    return (uint64_t)((double)p->wave_bytes / (1.25 * bytes));
}

static tsr_status describe(const tsr_scheme *scheme, tsri_role role, const tsr_layout *weight,
                           tsr_layout **out)
{
    tsri_coarsening how = tsri_no_coarsening();
    how.outward = true;
    for (int d = 0; d < weight->ndim; d++)
        if (d >= weight->ndim - 2)
            how.divisor[d] = tsri_scheme_divisor(scheme, role, d - weight->ndim + 2);
    return tsri_coarsen(weight, &how, out);
}

tsr_status tsr_scheme_layouts(const tsr_scheme *given, const tsr_layout *weight,
                              tsr_scheme_tensor *values, tsr_scheme_tensor *scales)
{
    TSRI_REQUIRE(values);
    TSRI_REQUIRE(scales);
    *values = *scales = (tsr_scheme_tensor){0};
    TSRI_REQUIRE(given);
    TSRI_REQUIRE(weight);
    tsr_scheme scheme;
    TSRI_TRY(tsri_scheme_check(given, &scheme));
    const tsri_scheme_traits *traits = tsri_scheme_traits_of(scheme.kind);
    if (tsri_scheme_is_int4(&scheme))
        return tsri_fail(TSR_ERR_UNSUPPORTED, "%s is moved and dequantised, but never made",
                         traits->name);
    const int ndim = weight->ndim;
    if (ndim < 2 || tsri_layout_is_partial(weight))
        return tsri_fail(TSR_ERR_INVALID,
                         "a quantised weight has at least 2 dimensions, and is not Partial");
    if (weight->shape[ndim - 1] % traits->packing[1])
        return tsri_refuse_cut("it has", ndim - 1, ndim, weight->shape[ndim - 1],
                               traits->packing[1], "a packed byte");
    for (int d = ndim - 2; d < ndim; d++)
        TSRI_TRY(check_cuts(weight, d, d, 1,
                            tsri_scheme_divisor(&scheme, TSRI_ROLE_SCALES, d - ndim + 2),
                            "a block"));
    tsr_layout *made;
    TSRI_TRY(describe(&scheme, TSRI_ROLE_VALUES, weight, &made));
    tsr_status status = describe(&scheme, TSRI_ROLE_SCALES, weight, &scales->layout);
    if (status != TSR_OK) {
        tsr_layout_destroy(made);
        return status;
    }
    *values = (tsr_scheme_tensor){.layout = made, .dtype = traits->values_dtype};
    scales->dtype = traits->scales_dtype;
    return TSR_OK;
}
