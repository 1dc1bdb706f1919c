/* A caller's tensor, plain or quantised, checked and described as components. */
#ifndef TSRI_SYNC_WEIGHT_H
#define TSRI_SYNC_WEIGHT_H

#include "sync/component.h"
#include "sync/scheme.h"

typedef struct tsri_weight {
    const char *name;
    size_t index;      /* In its list. */
    tsr_scheme scheme; /* Of TSR_SCHEME_NONE if it is plain. */
    int ndim;
    int64_t shape[TSR_MAX_DIMS];
    tsri_component components[TSRI_ROLES];
} tsri_weight;

/* What fills a part of a target. */
typedef struct tsri_fill {
    const tsri_weight *source; /* NULL for padding. */
    const tsri_piece *piece;   /* NULL for all of a plain source, to a plain target. */
    size_t target;
    size_t number;
} tsri_fill;

/* Checks its `struct_size`, and that it sets no field of a later release. Accepts NULL. */
tsr_status tsri_quantization_check(const tsr_quantization *given);

/* NULL if the tensor has none. */
const tsr_named_tensor *tsri_tensor_in_role(const tsr_named_tensor *tensor, tsri_role role);

/* Adds the tensor's arrays to the program, in the order of their roles. `checked` remembers the
 * targets' layouts that have passed; free it with no items. */
tsr_status tsri_weight_add(tsri_program *program, const tsr_named_tensor *tensor, tsr_side side,
                           tsri_table *checked, tsri_weight *out);

/* The layout that the weight's elements have in its values. Its scheme is not transposed. */
tsr_status tsri_weight_layout(tsri_program *program, const tsri_weight *weight,
                              const tsr_layout **out);

/* A task of `op` on a box, with no operands. `blocks` is by the weight's dimension. */
tsri_sync_task tsri_weight_task(const tsri_program *program, const tsri_weight *weight,
                                tsri_block_op op, const tsri_range_box *box, const int64_t *blocks);

/* Covers all that its tasks depend on, apart from layouts. */
uint64_t tsri_weight_hash(const tsri_program *program, const tsri_weight *weight);

/* The most elements of a weight whose components fit in a wave's staging. */
uint64_t tsri_weight_window(const tsri_program *program, const tsri_weight *weight);

/* Refuses a run of `length` indices that does not end between blocks, and gives the nearest lengths
 * that do. `who` begins the message. */
tsr_status tsri_refuse_cut(const char *who, int dim, int ndim, int64_t length, int64_t block,
                           const char *unit);

static inline bool tsri_is_wide(tsr_dtype dtype)
{
    return dtype == TSR_F16 || dtype == TSR_BF16 || dtype == TSR_F32;
}

bool tsri_layout_is_partial(const tsr_layout *layout);

#endif
