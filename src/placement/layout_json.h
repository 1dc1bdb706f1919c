/* Layouts in JSON. A layout object is what a case file has under "src": it has no shape. */
#ifndef TSRI_PLACEMENT_LAYOUT_JSON_H
#define TSRI_PLACEMENT_LAYOUT_JSON_H

#include "base/json_write.h"
#include "placement/layout_pool.h"

/* The latest, of stored layouts and plans. */
#define TSRI_FILE_VERSION 2

/* The lowest version that can hold the layout. */
int tsri_layout_file_version(const tsr_layout *layout);

/* An array, or text such as "8x8". */
tsr_status tsri_dims_read(const tsri_json *value, tsri_dims *shape);

/* An absent value leaves `dtype` as it is. */
tsr_status tsri_dtype_read(const tsri_json *value, tsr_dtype *dtype);

/* Gives a reference to a layout of the pool, for tsr_layout_destroy(); NULL on failure. */
tsr_status tsri_layout_read(tsri_layout_pool *pool, const tsri_json *object, const tsri_dims *shape,
                            const tsr_layout **out);

/* The layout keys of a case that has many layouts. They are found once, since the case and its list
 * of ranks may both be long. */
typedef struct tsri_layout_defaults {
    tsri_json members[TSRI_LAYOUT_KEY_COUNT];
    tsri_layout_text mesh_text;
} tsri_layout_defaults;

void tsri_layout_defaults_find(const tsri_json *object, tsri_layout_defaults *out);

/* Like tsri_layout_read(), but `value` may also be a bare list of placements, or absent. If it has
 * no mesh, the keys that it lacks come from `defaults`. */
tsr_status tsri_layout_read_within(tsri_layout_pool *pool, const tsri_layout_defaults *defaults,
                                   const tsri_json *value, const tsri_dims *shape,
                                   const tsr_layout **out);

/* A layout object, without the keys that have their defaults; NULL if memory runs out. */
json_t *tsri_layout_json(const tsr_layout *layout);

#endif
