/* The words that dumps use, shared by their writer and reader. */
#ifndef TSRI_TRACE_NAMES_H
#define TSRI_TRACE_NAMES_H

#include "trace/recorder.h"

#define TSRI_TRACE_VERSION 1

/* The version of c10d's format whose fields a dump has. */
#define TSRI_C10D_VERSION "2.10"

/* "all_gather", "send" and so on. */
const char *tsri_trace_op_name(tsri_trace_op op);

/* PyTorch's name for a type, such as "Float". */
const char *tsri_torch_dtype_name(tsr_dtype dtype);

/* "scheduled", "started" or "completed". */
const char *tsri_trace_state_name(const tsri_trace_entry *entry);

#endif
