#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[TSRI_MESSAGE_BYTES];

const char *tsr_status_name(tsr_status status)
{
    switch (status) {
    case TSR_OK:
        return "ok";
    case TSR_ERR_INVALID:
        return "invalid argument";
    case TSR_ERR_NOMEM:
        return "out of memory";
    case TSR_ERR_UNSUPPORTED:
        return "unsupported";
    case TSR_ERR_MISMATCH:
        return "ranks disagree";
    case TSR_ERR_PEER:
        return "a peer failed";
    case TSR_ERR_TIMEOUT:
        return "timed out";
    case TSR_ERR_SYSTEM:
        return "system failure";
    }
    return "unknown status";
}

const char *tsr_last_error(void)
{
    return last_error;
}

tsr_status tsr_fail(tsr_status status, const char *format, ...)
{
    char message[TSRI_MESSAGE_BYTES] = ""; /* An argument may point into last_error. */
    va_list arguments;
    va_start(arguments, format);
    if (format)
        (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last_error, message, sizeof message);
    return status;
}
