/* What NCCL can do, apart from its library, so that a run can be previewed without it. */
#ifndef TSRI_COMM_NCCL_RULES_H
#define TSRI_COMM_NCCL_RULES_H

#include "base/dtype.h"
#include "comm/net.h"

enum {
    TSRI_NCCL_CHUNK_BYTES = 32 << 20,
    TSRI_NCCL_LARGE_BYTES = 256 << 10
};

/* NCCL's maxima of floats drop NaN and its averages scale each term. Except over NVLS, it also
 * rounds narrow floats at every step. Its fp8 needs a recent GPU, and is not used. */
static inline bool tsri_nccl_reduces(tsr_dtype dtype, tsr_op op, bool any_arithmetic)
{
    bool compares = op == TSR_MAX || op == TSR_MIN;
    size_t size = tsr_dtype_size(dtype);
    switch (tsri_dtype_kind(dtype)) {
    case TSRI_KIND_SIGNED:
    case TSRI_KIND_UNSIGNED:
        return size != 2 && (op == TSR_SUM || op == TSR_PROD || compares);
    case TSRI_KIND_FLOAT:
        if (op == TSR_SUM || op == TSR_PROD)
            return size >= (any_arithmetic ? 2 : 4);
        return any_arithmetic && size >= 2 && (op == TSR_AVG || compares);
    case TSRI_KIND_COMPLEX:
        return op == TSR_SUM || (any_arithmetic && op == TSR_AVG);
    default:
        return false;
    }
}

#endif
