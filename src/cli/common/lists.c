#include "common/lists.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const char *read_number(const char *text, int64_t limit, int64_t *out)
{
    char *end;
    text += strspn(text, " ");
    errno = 0;
    *out = strtoll(text, &end, 10);
    if (!isdigit((unsigned char)*text) || errno != 0 || *out > limit)
        return NULL;
    return end + strspn(end, " ");
}

static tsr_status read_list(const char *name, const char *text, int64_t limit, bool has_ranges,
                            extent_list *out)
{
    for (const char *at = text; at; at = *at ? at + 1 : NULL) {
        int64_t first;
        at = read_number(at, limit, &first);
        int64_t last = first;
        if (at && *at == '-' && has_ranges)
            at = read_number(at + 1, limit, &last);
        if (!at || last < first || !strchr("xX,", *at) ||
            last - first >= TSR_MAX_RANKS - out->count)
            return tsr_fail(TSR_ERR_INVALID,
                            "%s needs whole numbers up to %lld with x or commas between them, "
                            "not \"%s\"",
                            name, (long long)limit, text);
        const size_t count = (size_t)(out->count + (last - first) + 1);
        int64_t *grown = realloc(out->values, count * sizeof *grown);
        if (!grown)
            return tsr_fail(TSR_ERR_NOMEM, "no memory for %s", name);
        out->values = grown;
        for (int64_t step = 0; step <= last - first; step++)
            grown[out->count++] = first + step;
    }
    return TSR_OK;
}

static tsr_status read_ints(const char *name, const char *text, int limit, bool has_ranges,
                            int_list *out)
{
    extent_list wide = {0};
    tsr_status status = read_list(name, text, limit, has_ranges, &wide);
    if (status == TSR_OK && wide.count > 0) {
        out->values = malloc((size_t)wide.count * sizeof *out->values);
        if (!out->values)
            status = tsr_fail(TSR_ERR_NOMEM, "no memory for %s", name);
        for (; out->values && out->count < wide.count; out->count++)
            out->values[out->count] = (int)wide.values[out->count];
    }
    free(wide.values);
    return status;
}

tsr_status list_read_extents(const char *name, const char *text, extent_list *out)
{
    return read_list(name, text, INT64_MAX, false, out);
}

tsr_status list_read_ints(const char *name, const char *text, int limit, int_list *out)
{
    return read_ints(name, text, limit, false, out);
}

tsr_status list_read_ranks(const char *name, const char *text, int_list *out)
{
    return read_ints(name, text, TSR_MAX_RANKS - 1, true, out);
}
