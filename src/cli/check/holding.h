/* Which elements a mesh position holds, worked out from a layout's description alone. The library
 * intersects interval lists; this traces each local index back through the splits that chose it. */
#ifndef CHECK_HOLDING_H
#define CHECK_HOLDING_H

#include <tessera/layout.h>

/* What one split keeps of a section: `length` indices from `from`, renumbered from `to`. */
typedef struct holding_span {
    int64_t from;
    int64_t to;
    int64_t length;
} holding_span;

typedef struct holding {
    int ndim;
    const int64_t *global_shape;
    int64_t shape[TSR_MAX_DIMS];
    int64_t count;
    int coordinate[TSR_MAX_AXES];
    int split_count;
    struct holding_split {
        int dim;
        int64_t span_count;
        holding_span *spans;
        int64_t period; /* If not 0, the one span comes again after this many indices. */
    } splits[TSR_MAX_DIMS + TSR_MAX_AXES];
} holding;

/* Borrows the layout. Call holding_close() even after a failure. */
tsr_status holding_open(const tsr_layout *layout, int position, holding *out);
void holding_close(holding *held);

/* Gives the row-major global position of the local element `local`. Returns how many elements
 * from there on, at least one, are consecutive in both tensors. */
int64_t holding_run(const holding *held, int64_t local, int64_t *global);

#endif
