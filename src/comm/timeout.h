/* A context's deadline, for the waits that come before its options are checked. */
#ifndef TSRI_COMM_TIMEOUT_H
#define TSRI_COMM_TIMEOUT_H

#include <stddef.h>

#include <tessera/context.h>

#include "base/integer.h"

enum {
    TSRI_LONGEST_TIMEOUT_SECONDS = 1000000000 /* Its nanoseconds fit in 64 bits. */
};

/* The caller's timeout; the default if `opts` is NULL or has no valid one. */
static inline double tsri_timeout_seconds(const tsr_context_opts *opts)
{
    bool given = opts && opts->struct_size >= offsetof(tsr_context_opts, max_message_bytes) &&
                 opts->timeout_seconds > 0;
    return given ? TSRI_MIN(opts->timeout_seconds, TSRI_LONGEST_TIMEOUT_SECONDS)
                 : TSR_DEFAULT_TIMEOUT_SECONDS;
}

#endif
