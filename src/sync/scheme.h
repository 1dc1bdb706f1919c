/* What each scheme stores. */
#ifndef TSRI_SYNC_SCHEME_H
#define TSRI_SYNC_SCHEME_H

#include <tessera/quantize.h>

/* The length of a block that covers its dimension. */
#define TSRI_WHOLE (INT64_C(1) << 62)

typedef enum tsri_role {
    TSRI_ROLE_VALUES, /* All that a plain tensor has. */
    TSRI_ROLE_SCALES,
    TSRI_ROLE_GLOBAL_SCALE,
    TSRI_ROLE_ZERO_POINTS,
    TSRI_ROLES
} tsri_role;

/* Arrays of two are the weight's rows and columns. */
typedef struct tsri_scheme_traits {
    const char *name;
    int64_t block[2];   /* The defaults. */
    int64_t packing[2]; /* The elements in one entry of the values. */
    tsr_dtype values_dtype;
    tsr_dtype scales_dtype; /* The usual one. */
    bool is_transposed;     /* Its tensors are [K, N]. */
} tsri_scheme_traits;

/* `kind` is valid. */
const tsri_scheme_traits *tsri_scheme_traits_of(tsr_scheme_kind kind);

/* Refuses options that the kind lacks. `out` has its block filled in, but 0 for TSRI_WHOLE. */
tsr_status tsri_scheme_check(const tsr_scheme *scheme, tsr_scheme *out);

/* The rows, or for `i` of 1 the columns, that one entry of a role's tensor stands for. */
int64_t tsri_scheme_divisor(const tsr_scheme *scheme, tsri_role role, int i);

/* The role whose scales cover a whole matrix each, where a weight has that role. */
static inline tsri_role tsri_scheme_matrix_role(const tsr_scheme *scheme)
{
    return scheme->kind == TSR_SCHEME_FP8_TENSOR ? TSRI_ROLE_SCALES : TSRI_ROLE_GLOBAL_SCALE;
}

static inline bool tsri_scheme_is_int4(const tsr_scheme *scheme)
{
    return scheme->kind >= TSR_SCHEME_INT4;
}

static inline bool tsri_scheme_is_mx(const tsr_scheme *scheme)
{
    return scheme->kind == TSR_SCHEME_MXFP8 || scheme->kind == TSR_SCHEME_MXFP4;
}

#endif
