#include "placement/layout_pool.h"

#include <string.h>

#include "base/status.h"

typedef struct text_entry {
    tsri_layout_text text;
    const void *object;
} text_entry;

static void add_members(tsri_layout_text *text, const tsri_json *members, int begin, int end)
{
    for (int key = begin; key < end; key++) {
        const tsri_json *member = &members[key];
        size_t bytes = member->kind ? (size_t)(member->end - member->begin) : 0;
        text->members[key].begin = member->begin;
        text->members[key].bytes = bytes;
        text->hash = tsri_hash_bytes(text->hash, member->begin, bytes);
    }
}

static size_t extent_bytes(const tsri_dims *shape)
{
    return (size_t)shape->ndim * sizeof *shape->extents;
}

tsri_layout_text tsri_text_of_mesh(const tsri_json *members)
{
    tsri_layout_text mesh = {.shape.ndim = -1};
    add_members(&mesh, members, 0, TSRI_MESH_KEY_COUNT);
    return mesh;
}

tsri_layout_text tsri_text_of_layout(const tsri_layout_text *mesh, const tsri_json *members,
                                     const tsri_dims *shape)
{
    tsri_layout_text layout = *mesh;
    layout.shape = *shape;
    layout.hash = tsri_hash_bytes(mesh->hash, shape->extents, extent_bytes(shape));
    add_members(&layout, members, TSRI_MESH_KEY_COUNT, TSRI_LAYOUT_KEY_COUNT);
    return layout;
}

static bool has_text(const void *item, const void *key)
{
    const tsri_layout_text *a = &((const text_entry *)item)->text;
    const tsri_layout_text *b = key;
    bool same = a->shape.ndim == b->shape.ndim;
    for (int dim = 0; same && dim < a->shape.ndim; dim++)
        same = a->shape.extents[dim] == b->shape.extents[dim];
    for (int i = 0; same && i < TSRI_LAYOUT_KEY_COUNT; i++) {
        size_t bytes = a->members[i].bytes;
        same = bytes == b->members[i].bytes &&
               (bytes == 0 || a->members[i].begin == b->members[i].begin ||
                memcmp(a->members[i].begin, b->members[i].begin, bytes) == 0);
    }
    return same;
}

const void *tsri_layout_pool_find(const tsri_layout_pool *pool, const tsri_layout_text *text)
{
    const text_entry *entry = tsri_table_find(&pool->by_text, text->hash, has_text, text);
    return entry ? entry->object : NULL;
}

static tsr_status add_text(tsri_layout_pool *pool, const tsri_layout_text *text, const void *object)
{
    text_entry *entry = tsri_arena_alloc(&pool->arena, sizeof *entry);
    if (!entry)
        return TSR_ERR_NOMEM;
    *entry = (text_entry){*text, object};
    return tsri_table_add(&pool->by_text, text->hash, entry);
}

/* tsr_mesh_equal() ignores the names, which a reader must keep. */
static bool is_mesh(const void *item, const void *key)
{
    const tsr_mesh *a = item;
    const tsr_mesh *b = key;
    bool same = tsr_mesh_equal(a, b);
    for (int axis = 0; same && axis < a->axis_count; axis++)
        same = strcmp(a->names[axis], b->names[axis]) == 0;
    return same;
}

tsr_status tsri_layout_pool_add_mesh(tsri_layout_pool *pool, const tsri_layout_text *text,
                                     const tsr_mesh *mesh, const tsr_mesh **out)
{
    uint64_t hash = tsri_mesh_hash(mesh);
    for (int axis = 0; axis < mesh->axis_count; axis++)
        hash = tsri_hash_text(hash, mesh->names[axis]);
    *out = tsri_table_find(&pool->meshes, hash, is_mesh, mesh);
    if (!*out) {
        TSRI_TRY(tsri_table_add(&pool->meshes, hash, mesh));
        *out = tsri_mesh_share(mesh);
    }
    return add_text(pool, text, *out);
}

/* tsr_layout_equal() ignores an `order` that has no effect, which a reader must keep. */
static bool is_layout(const void *item, const void *key)
{
    const tsr_layout *a = item;
    const tsr_layout *b = key;
    return a->mesh == b->mesh && memcmp(a->order, b->order, sizeof a->order) == 0 &&
           tsri_layout_equal_but_for_mesh(a, b);
}

tsr_status tsri_layout_pool_add_layout(tsri_layout_pool *pool, const tsri_layout_text *text,
                                       const tsr_layout *layout, const tsr_layout **out)
{
    uint64_t hash = tsri_hash_bytes(layout->hash ^ (uintptr_t)layout->mesh, layout->order,
                                    sizeof layout->order);
    *out = tsri_table_find(&pool->layouts, hash, is_layout, layout);
    if (!*out) {
        TSRI_TRY(tsri_table_add(&pool->layouts, hash, layout));
        *out = tsri_layout_share(layout);
    }
    return add_text(pool, text, *out);
}

static void release_mesh(void *mesh)
{
    tsr_mesh_destroy(mesh);
}

static void release_layout(void *layout)
{
    tsr_layout_destroy(layout);
}

void tsri_layout_pool_free(tsri_layout_pool *pool)
{
    tsri_table_free(&pool->meshes, release_mesh);
    tsri_table_free(&pool->layouts, release_layout);
    tsri_table_free(&pool->by_text, NULL);
    (void)tsri_arena_finish(&pool->arena); /* Each allocation was checked when it was made. */
}
