/* Reading layouts from JSON. */
#include <string.h>

#include "base/integer.h"
#include "base/scan.h"
#include "base/status.h"
#include "placement/layout_json.h"
#include "placement/placement_read.h"

enum layout_key {
    MESH,
    NAMES,
    RANKS,
    PLACEMENTS,
    SPLIT,
    ORDER
};

static const char *const layout_keys[TSRI_LAYOUT_KEY_COUNT] = {"mesh",       "names", "ranks",
                                                               "placements", "split", "order"};

/* All that is read before a layout can be made. */
typedef struct draft {
    int *axis_sizes;
    int *ranks;
    char *names[TSR_MAX_AXES];
    tsr_mesh *new_mesh;   /* Built from the text, if the pool did not have it. */
    const tsr_mesh *mesh; /* The pool's. */
    int placement_count;
    tsr_placement placements[TSR_MAX_AXES];
    tsri_placement_storage storage[TSR_MAX_AXES];
    int *order;
    tsr_split split;
    tsr_layout *new_layout;
} draft;

static void discard(draft *d)
{
    for (int axis = 0; axis < TSR_MAX_AXES; axis++) {
        free(d->names[axis]);
        tsri_placement_storage_free(&d->storage[axis]);
    }
    free(d->axis_sizes);
    free(d->ranks);
    free(d->order);
    tsr_mesh_destroy(d->new_mesh);
    tsr_layout_destroy(d->new_layout);
}

static tsr_status check_count(const tsri_json *value, size_t length, int axis_count,
                              bool may_be_short)
{
    if (length > (size_t)axis_count || (length < (size_t)axis_count && !may_be_short))
        return tsri_json_fail(value, "%zu given for a mesh with %d %s", length, axis_count,
                              axis_count == 1 ? "axis" : "axes");
    return TSR_OK;
}

static tsr_status check_one_per_axis(const tsri_json *array, int axis_count, bool may_be_short)
{
    TSRI_TRY(tsri_json_expect(array, TSRI_JSON_ARRAY));
    return check_count(array, tsri_json_length(array), axis_count, may_be_short);
}

static tsr_status read_names(const tsri_json *array, int axis_count, draft *d)
{
    TSRI_TRY(check_one_per_axis(array, axis_count, false));
    tsri_json item;
    tsri_json_cursor cursor = tsri_json_enter(array);
    for (int axis = 0; tsri_json_step(array, &cursor, &item); axis++)
        TSRI_TRY(tsri_json_string(&item, &d->names[axis]));
    return TSR_OK;
}

/* The mesh is built again after each key, so that a refusal can name the key at fault. */
static tsr_status remake_mesh(const tsri_json *latest, int axis_count, draft *d)
{
    tsr_mesh_destroy(d->new_mesh);
    const char *const *names = d->names[0] ? (const char *const *)d->names : NULL;
    return tsri_json_blame(
        latest, tsr_mesh_create(axis_count, d->axis_sizes, d->ranks, names, &d->new_mesh));
}

typedef tsr_status list_scanner(const char *text, int *count, int **out);

/* An array of at most TSR_MAX_AXES numbers, or text for `scan`. */
static tsr_status read_per_axis(const tsri_json *value, list_scanner *scan, int *count, int **out)
{
    if (value->kind != TSRI_JSON_STRING)
        return tsri_json_ints(value, TSR_MAX_AXES, count, out);
    char *text;
    TSRI_TRY(tsri_json_string(value, &text));
    tsr_status status = scan(text, count, out);
    free(text);
    return tsri_json_blame(value, status);
}

static bool is_nested(const tsri_json *array)
{
    tsri_json first;
    if (array->kind != TSRI_JSON_ARRAY)
        return false;
    tsri_json_cursor cursor = tsri_json_enter(array);
    return tsri_json_step(array, &cursor, &first) && first.kind == TSRI_JSON_ARRAY;
}

/* Appends the ranks of arrays that are nested like the mesh, from `axis` down. */
static tsr_status read_nested_ranks(const tsri_json *value, const tsr_mesh *mesh, int axis,
                                    int *count, int *ranks)
{
    if (axis == mesh->axis_count) {
        int64_t rank = 0;
        TSRI_TRY(tsri_json_integer(value, 0, INT32_MAX, &rank));
        ranks[(*count)++] = (int)rank;
        return TSR_OK;
    }
    TSRI_TRY(tsri_json_expect(value, TSRI_JSON_ARRAY));
    if (tsri_json_length(value) != (size_t)mesh->shape[axis])
        return tsri_json_fail(value, "a list of %zu for mesh axis %d, of size %d",
                              tsri_json_length(value), axis, mesh->shape[axis]);
    tsri_json item;
    for (tsri_json_cursor cursor = tsri_json_enter(value); tsri_json_step(value, &cursor, &item);)
        TSRI_TRY(read_nested_ranks(&item, mesh, axis + 1, count, ranks));
    return TSR_OK;
}

static tsr_status read_ranks(const tsri_json *value, const tsr_mesh *mesh, int *count, int **out)
{
    if (is_nested(value)) {
        *out = tsri_calloc((size_t)mesh->size, sizeof **out);
        return *out ? read_nested_ranks(value, mesh, 0, count, *out) : TSR_ERR_NOMEM;
    }
    if (value->kind != TSRI_JSON_STRING)
        return tsri_json_ints(value, TSR_MAX_RANKS, count, out);
    char *text;
    TSRI_TRY(tsri_json_string(value, &text));
    tsr_status status = tsri_scan_ranks(text, mesh->axis_count, mesh->shape, count, out);
    free(text);
    return tsri_json_blame(value, status);
}

static tsr_status read_mesh(const tsri_json *members, draft *d)
{
    int axis_count = 0;
    TSRI_TRY(read_per_axis(&members[MESH], tsri_scan_mesh, &axis_count, &d->axis_sizes));
    TSRI_TRY(remake_mesh(&members[MESH], axis_count, d));
    if (members[NAMES].kind) {
        TSRI_TRY(read_names(&members[NAMES], axis_count, d));
        TSRI_TRY(remake_mesh(&members[NAMES], axis_count, d));
    }
    if (!members[RANKS].kind)
        return TSR_OK;
    int rank_count = 0;
    TSRI_TRY(read_ranks(&members[RANKS], d->new_mesh, &rank_count, &d->ranks));
    if (rank_count != d->new_mesh->size)
        return tsri_json_fail(&members[RANKS], "%d given for a mesh of %d", rank_count,
                              d->new_mesh->size);
    return remake_mesh(&members[RANKS], axis_count, d);
}

/* All the placements in one string. */
static tsr_status read_placements_text(const tsri_json *value, draft *d)
{
    char *text;
    TSRI_TRY(tsri_json_string(value, &text));
    tsr_status status = tsr_placements_from_text(text, &d->placement_count, &d->storage[0].parsed);
    free(text);
    TSRI_TRY(tsri_json_blame(value, status));
    memcpy(d->placements, d->storage[0].parsed, (size_t)d->placement_count * sizeof *d->placements);
    return check_count(value, (size_t)d->placement_count, d->mesh->axis_count, true);
}

static tsr_status read_placements(const tsri_json *array, draft *d)
{
    if (array->kind == TSRI_JSON_STRING)
        return read_placements_text(array, d);
    TSRI_TRY(check_one_per_axis(array, d->mesh->axis_count, true));
    tsri_json item;
    for (tsri_json_cursor cursor = tsri_json_enter(array); tsri_json_step(array, &cursor, &item);) {
        int axis = d->placement_count++;
        TSRI_TRY(tsri_placement_read(&item, &d->storage[axis], &d->placements[axis]));
    }
    return TSR_OK;
}

static tsr_status read_sharding(const tsri_json *members, draft *d)
{
    if (members[PLACEMENTS].kind)
        TSRI_TRY(read_placements(&members[PLACEMENTS], d));
    if (members[SPLIT].kind) {
        char word[TSRI_JSON_WORD_BYTES];
        TSRI_TRY(tsri_json_word(&members[SPLIT], word));
        TSRI_TRY(tsri_json_blame(&members[SPLIT], tsr_split_from_text(word, &d->split)));
    }
    if (!members[ORDER].kind)
        return TSR_OK;
    int count = 0;
    TSRI_TRY(read_per_axis(&members[ORDER], tsri_scan_axes, &count, &d->order));
    TSRI_TRY(check_count(&members[ORDER], (size_t)count, d->mesh->axis_count, false));
    return tsri_json_blame(&members[ORDER], tsri_mesh_check_axes(d->mesh, count, d->order));
}

static tsr_status find_layout(tsri_layout_pool *pool, const tsri_json *members,
                              const tsri_layout_text *mesh_text, const tsri_dims *shape, draft *d,
                              const tsr_layout **out)
{
    tsri_layout_text text = tsri_text_of_layout(mesh_text, members, shape);
    *out = tsri_layout_pool_find(pool, &text);
    if (*out)
        return TSR_OK;
    d->mesh = tsri_layout_pool_find(pool, mesh_text);
    if (!d->mesh) {
        TSRI_TRY(read_mesh(members, d));
        TSRI_TRY(tsri_layout_pool_add_mesh(pool, mesh_text, d->new_mesh, &d->mesh));
    }
    TSRI_TRY(read_sharding(members, d));
    tsr_layout_opts opts = {.struct_size = sizeof opts, .order = d->order, .split = d->split};
    tsr_status status = tsr_layout_create(d->mesh, shape->ndim, shape->extents, d->placement_count,
                                          d->placements, &opts, &d->new_layout);
    TSRI_TRY(tsri_json_blame(&members[PLACEMENTS], status));
    return tsri_layout_pool_add_layout(pool, &text, d->new_layout, out);
}

static tsr_status read_members(tsri_layout_pool *pool, const tsri_json *members,
                               const tsri_layout_text *mesh_text, const tsri_dims *shape,
                               const tsr_layout **out)
{
    draft d = {0};
    const tsr_layout *layout;
    tsr_status status = find_layout(pool, members, mesh_text, shape, &d, &layout);
    if (status == TSR_OK)
        *out = tsri_layout_share(layout);
    discard(&d);
    return status;
}

tsr_status tsri_layout_read(tsri_layout_pool *pool, const tsri_json *object, const tsri_dims *shape,
                            const tsr_layout **out)
{
    *out = NULL;
    tsri_json members[TSRI_LAYOUT_KEY_COUNT];
    TSRI_TRY(tsri_json_members(object, TSRI_LAYOUT_KEY_COUNT, layout_keys, members));
    tsri_layout_text mesh_text = tsri_text_of_mesh(members);
    return read_members(pool, members, &mesh_text, shape, out);
}

void tsri_layout_defaults_find(const tsri_json *object, tsri_layout_defaults *out)
{
    for (int key = 0; key < TSRI_LAYOUT_KEY_COUNT; key++)
        out->members[key] = tsri_json_find(object, layout_keys[key]);
    out->mesh_text = tsri_text_of_mesh(out->members);
}

tsr_status tsri_layout_read_within(tsri_layout_pool *pool, const tsri_layout_defaults *defaults,
                                   const tsri_json *value, const tsri_dims *shape,
                                   const tsr_layout **out)
{
    *out = NULL;
    tsri_json members[TSRI_LAYOUT_KEY_COUNT] = {0};
    if (value->kind == TSRI_JSON_OBJECT)
        TSRI_TRY(tsri_json_members(value, TSRI_LAYOUT_KEY_COUNT, layout_keys, members));
    else
        members[PLACEMENTS] = *value;
    bool inherits = !members[MESH].kind;
    bool shares_mesh = inherits && !members[NAMES].kind && !members[RANKS].kind;
    for (int key = 0; inherits && key < TSRI_LAYOUT_KEY_COUNT; key++)
        if (key != PLACEMENTS && !members[key].kind)
            members[key] = defaults->members[key];
    tsri_layout_text mesh_text = shares_mesh ? defaults->mesh_text : tsri_text_of_mesh(members);
    return read_members(pool, members, &mesh_text, shape, out);
}

tsr_status tsri_dtype_read(const tsri_json *value, tsr_dtype *dtype)
{
    char word[TSRI_JSON_WORD_BYTES];
    if (!value->kind)
        return TSR_OK;
    TSRI_TRY(tsri_json_word(value, word));
    return tsri_json_blame(value, tsr_dtype_from_text(word, dtype));
}

tsr_status tsri_dims_read(const tsri_json *value, tsri_dims *shape)
{
    if (value->kind == TSRI_JSON_STRING) {
        char *text;
        TSRI_TRY(tsri_json_string(value, &text));
        tsr_status status = tsri_scan_shape(text, &shape->ndim, shape->extents);
        free(text);
        TSRI_TRY(tsri_json_blame(value, status));
    } else {
        int64_t *extents;
        TSRI_TRY(tsri_json_int64s(value, TSR_MAX_DIMS, &shape->ndim, &extents));
        memcpy(shape->extents, extents, (size_t)shape->ndim * sizeof *extents);
        free(extents);
    }
    return tsri_json_blame(value, tsri_shape_check(shape->ndim, shape->extents));
}

tsr_status tsr_layout_from_json(const char *text, tsr_layout **out)
{
    static const char *const keys[] = {"version", "shape", "layout"};
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(text);
    tsri_json object;
    tsri_json members[TSRI_COUNT(keys)];
    tsri_dims shape;
    TSRI_TRY(tsri_json_parse(text, strlen(text), "<layout>", &object));
    TSRI_TRY(tsri_json_check_version(&object, TSRI_FILE_VERSION));
    TSRI_TRY(tsri_json_members(&object, TSRI_COUNT(keys), keys, members));
    TSRI_TRY(tsri_dims_read(&members[1], &shape));
    tsri_layout_pool pool = {0};
    const tsr_layout *layout;
    tsr_status status = tsri_layout_read(&pool, &members[2], &shape, &layout);
    tsri_layout_pool_free(&pool);
    *out = (tsr_layout *)layout;
    return status;
}
