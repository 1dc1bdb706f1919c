#include "trace/names.h"

#include "base/dtype.h"

const char *tsri_trace_op_name(tsri_trace_op op)
{
    static const char *const names[TSRI_TRACE_OP_END] = {
        [TSRI_TRACE_AGREE] = "agreement",
        [TSRI_TRACE_BARRIER] = "barrier",
        [TSRI_TRACE_ALL_GATHER] = "all_gather",
        [TSRI_TRACE_REDUCE_SCATTER] = "reduce_scatter",
        [TSRI_TRACE_ALL_REDUCE] = "all_reduce",
        [TSRI_TRACE_ALL_TO_ALL] = "all_to_all",
        [TSRI_TRACE_BROADCAST] = "broadcast",
        [TSRI_TRACE_REDUCE] = "reduce",
        [TSRI_TRACE_GATHER] = "gather",
        [TSRI_TRACE_SCATTER] = "scatter",
        [TSRI_TRACE_SEND] = "send",
        [TSRI_TRACE_RECEIVE] = "recv",
        [TSRI_TRACE_COALESCED] = "coalesced",
    };
    return names[op];
}

#define TORCH_NAME(arg, id, kind, size, accumulator, part, torch, ...) [TSR_##id] = (torch),

const char *tsri_torch_dtype_name(tsr_dtype dtype)
{
    static const char *const names[TSRI_DTYPE_END] = {[TSR_DTYPE_NONE] = "Undefined",
                                                      TSRI_DTYPES(TORCH_NAME, )};
    return names[dtype];
}

const char *tsri_trace_state_name(const tsri_trace_entry *entry)
{
    return entry->completed ? "completed" : entry->started ? "started" : "scheduled";
}
