/* How a quantised weight is stored: the names, types and shapes of its tensors, or *parts*. */
#ifndef TSRI_CHECKPOINT_STORAGE_H
#define TSRI_CHECKPOINT_STORAGE_H

#include <tessera/mapping.h>

#include "base/arena.h"
#include "sync/scheme.h"

/* These follow the roles. */
enum {
    TSRI_NOTE = TSRI_ROLES, /* A tensor that follows from the shape: weight_shape or g_idx. */
    TSRI_VIEW
};

/* By the name of the scales, or of the values. */
typedef enum tsri_naming {
    TSRI_NAMING_SCALE_INV,
    TSRI_NAMING_SCALE,
    TSRI_NAMING_PACKED,
    TSRI_NAMING_QWEIGHT,
    TSRI_NAMINGS
} tsri_naming;

/* All zeros for a plain tensor. */
typedef struct tsri_storage {
    tsr_scheme scheme; /* Checked. */
    tsri_naming naming;
    tsr_dtype dtypes[TSRI_NOTE + 1]; /* By role; none if there is no such part. */
    bool has_scalar;                 /* The scale of a lone matrix has no dimension. */
} tsri_storage;

/* The usual storage of a scheme. `dtypes` is by role, or NULL for those that quantising gives. */
tsri_storage tsri_storage_of(const tsr_scheme *scheme, const tsr_dtype *dtypes);

/* NULL if the naming has no such role, or the arena fails. */
const char *tsri_part_name(const char *weight, tsri_naming naming, int role, tsri_arena *arena);

/* The weight's name, if `values` is one of a weight's values; or else NULL. */
const char *tsri_weight_name(const char *values, tsri_naming naming, tsri_arena *arena);

/* The name is NULL if the arena fails. */
tsr_tensor_info tsri_part_info(const tsr_tensor_info *weight, const tsri_storage *storage, int role,
                               tsri_arena *arena);

/* Element `index` of a weight's note. */
int64_t tsri_note_at(const tsr_tensor_info *weight, const tsr_scheme *scheme, int64_t index);

int64_t tsri_matrix_count(const tsr_tensor_info *weight);

/* Saturates. */
uint64_t tsri_info_bytes(const tsr_tensor_info *info);

bool tsri_ends_with(const char *text, const char *end);

static inline bool tsri_is_wide_float(tsr_dtype dtype)
{
    return dtype == TSR_F16 || dtype == TSR_BF16 || dtype == TSR_F32 || dtype == TSR_F64;
}

#endif
