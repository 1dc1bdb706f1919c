/* What the library needs to know about element types and reductions. */
#ifndef TSRI_BASE_DTYPE_H
#define TSRI_BASE_DTYPE_H

#include <tessera/base.h>

TSR_BEGIN_DECLS

enum {
    TSRI_DTYPE_END = TSR_C128 + 1,
    TSRI_OP_END = TSR_ALL + 1,
    TSRI_MAX_ELEMENT_BYTES = 16
};

static inline bool tsri_dtype_is_complex(tsr_dtype dtype)
{
    return dtype >= TSR_C64;
}

/* Real or complex floating point. */
static inline bool tsri_dtype_is_inexact(tsr_dtype dtype)
{
    return dtype >= TSR_F8E4M3;
}

/* The type in which terms of `dtype` are combined. */
static inline tsr_dtype tsri_dtype_accumulator(tsr_dtype dtype)
{
    return dtype >= TSR_F8E4M3 && dtype <= TSR_BF16 ? TSR_F32 : dtype;
}

/* Refuses an average of integers or bools, and an ordering of complex numbers. */
tsr_status tsri_op_check(tsr_op op, tsr_dtype dtype);

TSR_END_DECLS

#endif
