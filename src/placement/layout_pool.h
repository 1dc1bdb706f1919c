/* The meshes and layouts of one file. A model repeats a few of them thousands of times, so each is
 * built once and shared. They are found by their text, which then need not be read. One that is
 * spelt in another way is found by its value, after it has been read. */
#ifndef TSRI_PLACEMENT_LAYOUT_POOL_H
#define TSRI_PLACEMENT_LAYOUT_POOL_H

#include "base/arena.h"
#include "base/json.h"
#include "base/table.h"
#include "placement/layout.h"

/* The keys of a layout object. Those of the mesh come first. */
enum {
    TSRI_MESH_KEY_COUNT = 3,
    TSRI_LAYOUT_KEY_COUNT = 6
};

typedef struct tsri_dims {
    int ndim;
    int64_t extents[TSR_MAX_DIMS];
} tsri_dims;

/* How a file spells a mesh or a layout. It borrows the file's text. */
typedef struct tsri_layout_text {
    uint64_t hash;
    tsri_dims shape; /* Its `ndim` is -1 for a mesh. */
    struct {
        const char *begin;
        size_t bytes; /* 0 for an absent member. */
    } members[TSRI_LAYOUT_KEY_COUNT];
} tsri_layout_text;

/* All zeros is an empty pool. It must not outlive the file's text. */
typedef struct tsri_layout_pool {
    tsri_table meshes;  /* By value. The pool holds a reference to each. */
    tsri_table layouts; /* By value. The pool holds a reference to each. */
    tsri_table by_text;
    tsri_arena arena; /* Holds the items of `by_text`. */
} tsri_layout_pool;

/* The texts of a mesh and of a layout on it, from the members of the layout's object. */
tsri_layout_text tsri_text_of_mesh(const tsri_json *members);
tsri_layout_text tsri_text_of_layout(const tsri_layout_text *mesh, const tsri_json *members,
                                     const tsri_dims *shape);

/* The pool's mesh or layout with this text, or NULL. */
const void *tsri_layout_pool_find(const tsri_layout_pool *pool, const tsri_layout_text *text);

/* Adds what has been read from `text`, and gives the pool's equal object. The caller keeps its own
 * reference. A layout's mesh must be the pool's. */
tsr_status tsri_layout_pool_add_mesh(tsri_layout_pool *pool, const tsri_layout_text *text,
                                     const tsr_mesh *mesh, const tsr_mesh **out);
tsr_status tsri_layout_pool_add_layout(tsri_layout_pool *pool, const tsri_layout_text *text,
                                       const tsr_layout *layout, const tsr_layout **out);

void tsri_layout_pool_free(tsri_layout_pool *pool);

#endif
