#include "base/options.h"

#include <string.h>

#include "base/integer.h"
#include "base/status.h"

enum {
    LARGEST_STRUCT = 4096 /* Anything longer is an uninitialised size. */
};

static tsr_status read_size(const void *given, const char *type_name, size_t *size)
{
    memcpy(size, given, sizeof *size);
    if (*size == 0 || *size > LARGEST_STRUCT || *size % sizeof *size != 0)
        return tsri_fail(TSR_ERR_INVALID, "%s.struct_size is %zu; set it to the struct's size",
                         type_name, *size);
    return TSR_OK;
}

/* Each struct keeps its own `struct_size`. */
static void copy_fields(void *to, const void *from, size_t size)
{
    memcpy((char *)to + sizeof size, (const char *)from + sizeof size, size - sizeof size);
}

tsr_status tsri_options_read(const void *given, const char *type_name, size_t size, void *out)
{
    memset(out, 0, size);
    memcpy(out, &size, sizeof size);
    if (!given)
        return TSR_OK;
    size_t given_size;
    TSRI_TRY(read_size(given, type_name, &given_size));
    copy_fields(out, given, TSRI_MIN(size, given_size));
    for (size_t at = size; at < given_size; at++)
        if (((const char *)given)[at])
            return tsri_fail(TSR_ERR_UNSUPPORTED,
                             "%s sets a field at byte %zu that this version does not know",
                             type_name, at);
    return TSR_OK;
}

tsr_status tsri_options_check_reserved(const char *type_name, int32_t reserved)
{
    if (reserved)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "%s.reserved is %d, which this version does not know",
                         type_name, (int)reserved);
    return TSR_OK;
}

tsr_status tsri_options_check_arithmetic(int32_t reproducible, int32_t native_reductions)
{
    if (reproducible && native_reductions)
        return tsri_fail(TSR_ERR_INVALID, "native_reductions and reproducible exclude each other");
    return TSR_OK;
}

tsr_status tsri_result_write(const void *result, const char *type_name, size_t size, void *out)
{
    size_t room;
    TSRI_TRY(read_size(out, type_name, &room));
    copy_fields(out, result, TSRI_MIN(size, room));
    return TSR_OK;
}
