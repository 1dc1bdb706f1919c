/* Layouts in JSON. A layout object is what a case file has under "src": it has no shape. */
#ifndef TSRI_PLACEMENT_LAYOUT_JSON_H
#define TSRI_PLACEMENT_LAYOUT_JSON_H

#include "base/json.h"
#include "placement/layout.h"

/* Of stored layouts, cases and plans. */
#define TSRI_FILE_VERSION 1

typedef struct tsri_shape {
    int ndim;
    int64_t extents[TSR_MAX_DIMS];
} tsri_shape;

tsr_status tsri_shape_read(const tsri_json *array, tsri_shape *shape);

/* An absent value leaves `dtype` as it is. */
tsr_status tsri_dtype_read(const tsri_json *value, tsr_dtype *dtype);

tsr_status tsri_layout_read(const tsri_json *object, const tsri_shape *shape, tsr_layout **out);

/* Reads a layout object, a bare list of placements or an absent value. Without a mesh of its own,
 * it takes the other layout keys that it lacks from the object `outer`. */
tsr_status tsri_layout_read_within(const tsri_json *outer, const tsri_json *value,
                                   const tsri_shape *shape, tsr_layout **out);

/* Appends a layout object, without the keys that have their defaults. */
void tsri_layout_write(const tsr_layout *layout, tsri_text *text);

#endif
