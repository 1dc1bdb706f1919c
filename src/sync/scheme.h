/* What each scheme stores. */
#ifndef TSRI_SYNC_SCHEME_H
#define TSRI_SYNC_SCHEME_H

#include <tessera/quantize.h>

/* The length of a block that covers its dimension. */
#define TSRI_WHOLE (INT64_C(1) << 62)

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

static inline bool tsri_scheme_is_int4(const tsr_scheme *scheme)
{
    return scheme->kind >= TSR_SCHEME_INT4;
}

static inline bool tsri_scheme_is_mx(const tsr_scheme *scheme)
{
    return scheme->kind == TSR_SCHEME_MXFP8 || scheme->kind == TSR_SCHEME_MXFP4;
}

#endif
