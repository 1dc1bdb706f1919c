#include "trace/names.h"

#include "base/dtype.h"

const char *tsri_trace_op_name(tsri_trace_op op)
{
    static const char *const names[TSRI_TRACE_OP_END] = {
        [TSRI_TRACE_AGREE] = "agreement",       [TSRI_TRACE_BARRIER] = "barrier",
        [TSRI_TRACE_ALL_GATHER] = "all_gather", [TSRI_TRACE_REDUCE_SCATTER] = "reduce_scatter",
        [TSRI_TRACE_ALL_REDUCE] = "all_reduce", [TSRI_TRACE_ALL_TO_ALL] = "all_to_all",
        [TSRI_TRACE_BROADCAST] = "broadcast",   [TSRI_TRACE_SEND] = "send",
        [TSRI_TRACE_RECEIVE] = "recv",          [TSRI_TRACE_COALESCED] = "coalesced",
    };
    return names[op];
}

const char *tsri_torch_dtype_name(tsr_dtype dtype)
{
    static const char *const names[TSRI_DTYPE_END] = {
        [TSR_DTYPE_NONE] = "Undefined",
        [TSR_BOOL] = "Bool",
        [TSR_I8] = "Char",
        [TSR_I16] = "Short",
        [TSR_I32] = "Int",
        [TSR_I64] = "Long",
        [TSR_U8] = "Byte",
        [TSR_U16] = "UInt16",
        [TSR_U32] = "UInt32",
        [TSR_U64] = "UInt64",
        [TSR_F8E4M3] = "Float8_e4m3fn",
        [TSR_F8E5M2] = "Float8_e5m2",
        [TSR_F16] = "Half",
        [TSR_BF16] = "BFloat16",
        [TSR_F32] = "Float",
        [TSR_F64] = "Double",
        [TSR_C64] = "ComplexFloat",
        [TSR_C128] = "ComplexDouble",
    };
    return names[dtype];
}

const char *tsri_trace_state_name(const tsri_trace_entry *entry)
{
    return entry->completed ? "completed" : entry->started ? "started" : "scheduled";
}
