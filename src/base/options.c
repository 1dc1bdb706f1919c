#include "base/options.h"

#include <string.h>

#include "base/integer.h"
#include "base/status.h"

enum {
    LARGEST_STRUCT = 4096 /* Anything longer is an uninitialised size. */
};

tsr_status tsri_options_read(const void *given, const char *type_name, size_t size, void *out)
{
    memset(out, 0, size);
    if (!given)
        return TSR_OK;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof(size_t) || given_size > LARGEST_STRUCT || given_size % 4 != 0)
        return tsri_fail(TSR_ERR_INVALID, "%s.struct_size is %zu; set it to the struct's size",
                         type_name, given_size);
    for (size_t at = size; at < given_size; at++)
        if (((const char *)given)[at])
            return tsri_fail(TSR_ERR_UNSUPPORTED,
                             "%s sets a field at byte %zu that this version does not know",
                             type_name, at);
    memcpy(out, given, TSRI_MIN(size, given_size));
    return TSR_OK;
}
