#include "placement/layout.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/integer.h"
#include "base/options.h"
#include "base/status.h"
#include "placement/geometry.h"
#include "placement/placement.h"

enum {
    LENGTHS_SHOWN = 8
};

static const char *const split_names[] = {
    [TSR_SPLIT_CHUNK] = "chunk", [TSR_SPLIT_BALANCED] = "balanced", [TSR_SPLIT_FLAT] = "flat"};

const char *tsr_split_name(tsr_split split)
{
    return (unsigned)split < TSRI_COUNT(split_names) ? split_names[split] : NULL;
}

tsr_status tsr_split_from_text(const char *text, tsr_split *out)
{
    TSRI_REQUIRE(text);
    TSRI_REQUIRE(out);
    for (size_t split = 0; split < TSRI_COUNT(split_names); split++) {
        if (strcasecmp(text, split_names[split]) == 0) {
            *out = (tsr_split)split;
            return TSR_OK;
        }
    }
    return tsri_fail(TSR_ERR_INVALID, "unknown split rule \"%.64s\"; use chunk, balanced or flat",
                     text);
}

tsr_status tsri_shape_check(int ndim, const int64_t *shape)
{
    if (ndim < 0 || ndim > TSR_MAX_DIMS)
        return tsri_fail(TSR_ERR_INVALID, "a tensor has 0 to %d dimensions, not %d", TSR_MAX_DIMS,
                         ndim);
    if (ndim > 0 && !shape)
        return tsri_fail(TSR_ERR_INVALID, "the shape is NULL but has %d dimensions", ndim);
    int64_t product = 1;
    for (int dim = 0; dim < ndim; dim++) {
        if (shape[dim] < 0)
            return tsri_fail(TSR_ERR_INVALID, "dimension %d has the negative length %" PRId64, dim,
                             shape[dim]);
        if (!tsri_checked_mul(product, TSRI_MAX(shape[dim], 1), &product))
            return tsri_fail(TSR_ERR_INVALID,
                             "the tensor's size overflows 64 bits at dimension %d, of length "
                             "%" PRId64,
                             dim, shape[dim]);
    }
    return TSR_OK;
}

static tsr_status set_options(tsr_layout *layout, const tsr_layout_opts *given)
{
    tsr_layout_opts opts;
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_layout_opts, given, &opts));
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_layout_opts, &opts));
    if (!tsr_split_name(opts.split))
        return tsri_fail(TSR_ERR_INVALID, "%d is not a split rule", (int)opts.split);
    layout->split = opts.split;

    const tsr_mesh *mesh = layout->mesh;
    for (int i = 0; i < mesh->axis_count; i++)
        layout->order[i] = opts.order ? opts.order[i] : i;
    if (tsri_mesh_check_axes(mesh, mesh->axis_count, layout->order) != TSR_OK)
        return tsri_fail(TSR_ERR_INVALID, "order: %s", tsr_last_error());
    return TSR_OK;
}

/* A copy of the sizes, followed by their running totals. */
static int64_t *copy_sizes(const tsr_placement *shard)
{
    size_t count = (size_t)shard->size_count;
    int64_t *sizes = tsri_calloc(2 * count + 1, sizeof *sizes);
    for (size_t i = 0; sizes && i < count; i++) {
        sizes[i] = shard->sizes[i];
        sizes[count + i + 1] = sizes[count + i] + sizes[i];
    }
    return sizes;
}

/* After a failure, the arrays of `out` are still its own. */
static tsr_status copy_placement(const tsr_placement *given, tsr_placement *out)
{
    *out = *given;
    if (given->sizes)
        out->sizes = given->kind == TSR_SHARD
                         ? copy_sizes(given)
                         : tsri_duplicate(given->sizes, (size_t)given->size_count, sizeof(int64_t));
    if (given->sections)
        out->sections =
            tsri_duplicate(given->sections, (size_t)given->section_count, sizeof(int64_t));
    return !out->sizes == !given->sizes && !out->sections == !given->sections ? TSR_OK
                                                                              : TSR_ERR_NOMEM;
}

static tsr_status set_placement(tsr_layout *layout, int axis, const tsr_placement *given)
{
    TSRI_TRY(tsri_placement_check(given));
    tsr_placement placement = tsri_placement_normalise(*given);
    if (layout->split == TSR_SPLIT_FLAT && tsri_placement_is_fused_or_ragged(&placement))
        return tsri_fail(TSR_ERR_INVALID, "the flat split takes only plain Shards");
    if (tsri_placement_shards(&placement) &&
        (placement.dim < -layout->ndim || placement.dim >= layout->ndim))
        return tsri_fail(TSR_ERR_INVALID,
                         "cannot shard dimension %" PRId32 " of a tensor with %d dimension%s",
                         placement.dim, layout->ndim, layout->ndim == 1 ? "" : "s");
    if (placement.dim < 0)
        placement.dim += layout->ndim;
    int size = layout->mesh->shape[axis];
    if (placement.kind == TSR_SHARD && placement.sizes && placement.size_count != size)
        return tsri_fail(TSR_ERR_INVALID, "sizes has %" PRId32 " entries for an axis of size %d",
                         placement.size_count, size);
    tsr_placement *own = &layout->placements[axis];
    TSRI_TRY(copy_placement(&placement, own));
    layout->is_cyclic |= own->kind == TSR_SHARD_CYCLIC;
    if (own->kind != TSR_SHARD_RANGES)
        return TSR_OK;
    if (layout->ranges)
        return tsri_fail(TSR_ERR_INVALID, "axis %d already has explicit ranges",
                         layout->ranges->axis);
    return tsri_range_table_create(own, axis, size, layout->ndim, layout->shape, &layout->ranges);
}

static tsr_status set_placements(tsr_layout *layout, int count, const tsr_placement *placements)
{
    int axis_count = layout->mesh->axis_count;
    if (count < 0 || count > axis_count)
        return tsri_fail(TSR_ERR_INVALID, "%d placements for a mesh with %d %s", count, axis_count,
                         axis_count == 1 ? "axis" : "axes");
    for (int axis = 0; axis < count; axis++) {
        tsr_status status = set_placement(layout, axis, &placements[axis]);
        if (status != TSR_OK)
            return tsri_fail(status, "mesh axis %d: %s", axis, tsr_last_error());
    }
    return TSR_OK;
}

/* The sharding axes, dimension by dimension in the order they split, as base-16 digits. It is all
 * of `order` that has an effect. */
static uint64_t splitting_key(const tsr_layout *layout)
{
    uint64_t key = 0;
    for (int dim = 0; dim < layout->ndim; dim++) {
        int axes[TSR_MAX_AXES];
        int count = tsri_layout_axes_of(layout, dim, axes);
        for (int i = 0; i < count; i++)
            key = key * 16 + (uint64_t)axes[i] + 1;
    }
    return key;
}

static uint64_t hash_layout(const tsr_layout *layout)
{
    const tsr_mesh *mesh = layout->mesh;
    uint64_t hash = tsri_hash(mesh->order_hash, (uint64_t)layout->ndim);
    for (int dim = 0; dim < layout->ndim; dim++)
        hash = tsri_hash(hash, (uint64_t)layout->shape[dim]);
    for (int axis = 0; axis < mesh->axis_count; axis++)
        hash = tsri_hash(tsri_hash(hash, (uint64_t)mesh->shape[axis]),
                         tsr_placement_hash(layout->placements[axis]));
    return tsri_hash(tsri_hash(hash, layout->split), splitting_key(layout));
}

tsr_status tsr_layout_create(const tsr_mesh *mesh, int ndim, const int64_t *shape,
                             int placement_count, const tsr_placement *placements,
                             const tsr_layout_opts *opts, tsr_layout **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(mesh);
    if (placement_count > 0)
        TSRI_REQUIRE(placements);
    TSRI_TRY(tsri_shape_check(ndim, shape));
    tsr_layout *layout = tsri_calloc(1, sizeof *layout);
    if (!layout)
        return TSR_ERR_NOMEM;
    layout->mesh = tsri_mesh_share(mesh);
    layout->ndim = ndim;
    layout->element_count = 1;
    for (int dim = 0; dim < ndim; dim++) {
        layout->shape[dim] = shape[dim];
        layout->element_count *= shape[dim];
    }

    tsr_status status = set_options(layout, opts);
    if (status == TSR_OK)
        status = set_placements(layout, placement_count, placements);
    if (status == TSR_OK)
        status = tsri_geometry_finish(layout);
    if (status != TSR_OK) {
        tsr_layout_destroy(layout);
        return status;
    }
    layout->hash = hash_layout(layout);
    *out = layout;
    return TSR_OK;
}

tsr_layout *tsr_layout_retain(const tsr_layout *layout)
{
    return layout ? tsri_layout_share(layout) : NULL;
}

void tsr_layout_destroy(tsr_layout *layout)
{
    if (!layout || !tsri_release(&layout->references))
        return;
    for (int axis = 0; axis < layout->mesh->axis_count; axis++) {
        free((void *)layout->placements[axis].sections);
        free((void *)layout->placements[axis].sizes);
    }
    tsri_range_table_destroy(layout->ranges);
    free(layout->flat_cuts);
    tsr_mesh_destroy(layout->mesh);
    free(layout);
}

const tsr_mesh *tsr_layout_mesh(const tsr_layout *layout)
{
    return layout ? layout->mesh : NULL;
}

int tsr_layout_ndim(const tsr_layout *layout)
{
    return layout ? layout->ndim : 0;
}

const int64_t *tsr_layout_shape(const tsr_layout *layout)
{
    return layout ? layout->shape : NULL;
}

const tsr_placement *tsr_layout_placements(const tsr_layout *layout)
{
    return layout ? layout->placements : NULL;
}

const int *tsr_layout_order(const tsr_layout *layout)
{
    return layout ? layout->order : NULL;
}

tsr_split tsr_layout_split(const tsr_layout *layout)
{
    return layout ? layout->split : TSR_SPLIT_CHUNK;
}

int tsr_layout_num_shard(const tsr_layout *layout)
{
    if (!layout)
        return 0;
    int product = 1;
    for (int axis = 0; axis < layout->mesh->axis_count; axis++)
        if (tsri_placement_shards(&layout->placements[axis]))
            product *= layout->mesh->shape[axis];
    return product;
}

int tsri_layout_axes_of(const tsr_layout *layout, int dim, int *axes)
{
    int count = 0;
    for (int i = 0; i < layout->mesh->axis_count; i++)
        if (tsri_placement_cuts(&layout->placements[layout->order[i]], dim))
            axes[count++] = layout->order[i];
    return count;
}

bool tsri_layout_is_reordered(const tsr_layout *layout)
{
    for (int i = 0; i < layout->mesh->axis_count; i++)
        if (layout->order[i] != i)
            return true;
    return false;
}

bool tsri_layout_equal_but_for_mesh(const tsr_layout *a, const tsr_layout *b)
{
    return a->ndim == b->ndim && a->split == b->split &&
           memcmp(a->shape, b->shape, sizeof a->shape) == 0 &&
           tsr_placements_equal(a->mesh->axis_count, a->placements, b->mesh->axis_count,
                                b->placements) &&
           splitting_key(a) == splitting_key(b);
}

bool tsr_layout_equal(const tsr_layout *a, const tsr_layout *b)
{
    if (a == b || !a || !b)
        return a == b;
    return a->hash == b->hash && tsr_mesh_equal(a->mesh, b->mesh) &&
           tsri_layout_equal_but_for_mesh(a, b);
}

uint64_t tsr_layout_hash(const tsr_layout *layout)
{
    return layout ? layout->hash : 0;
}

void tsri_layout_describe(const tsr_layout *layout, tsri_text *text)
{
    int axis_count = layout->mesh->axis_count;
    for (int axis = 0; axis < axis_count; axis++) {
        tsri_text_add(text, "%s", axis ? ", " : "[");
        tsri_placement_write(layout->placements[axis], TSR_SPELLING_SHORT, LENGTHS_SHOWN, text);
    }
    tsri_text_add(text, "] on ");
    tsri_mesh_describe(layout->mesh, text);
    if (tsri_layout_is_reordered(layout)) {
        for (int i = 0; i < axis_count; i++)
            tsri_text_add(text, "%s%d", i ? ", " : ", order [", layout->order[i]);
        tsri_text_add(text, "]");
    }
    if (layout->split != TSR_SPLIT_CHUNK)
        tsri_text_add(text, ", %s", split_names[layout->split]);
}

tsr_status tsr_layout_to_text(const tsr_layout *layout, char **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(layout);
    tsri_text text = {0};
    tsri_layout_describe(layout, &text);
    return tsri_text_finish(&text, out);
}
