/* Layouts written briefly, for tests. */
#ifndef TESTS_SUPPORT_LAYOUTS_H
#define TESTS_SUPPORT_LAYOUTS_H

#include <stdio.h>

#include <tessera/layout.h>

#include "support/test.h"

/* A copy of `text` with double quotes for single ones, so that JSON needs no escapes in C. It
 * lasts until the next call on this thread. */
static inline const char *requoted(const char *text)
{
    static _Thread_local char copy[4096];
    assert_true((size_t)snprintf(copy, sizeof copy, "%s", text) < sizeof copy);
    for (char *c = copy; (c = strchr(c, '\''));)
        *c = '"';
    return copy;
}

/* As in try_layout("[8, 4]", "'mesh': [2], 'placements': ['S0']", &layout). */
static inline tsr_status try_layout(const char *shape, const char *members, tsr_layout **out)
{
    char text[1024];
    (void)snprintf(text, sizeof text, "{'shape': %s, 'layout': {%s}}", shape, members);
    return tsr_layout_from_json(requoted(text), out);
}

static inline tsr_layout *layout_of(const char *shape, const char *members)
{
    tsr_layout *layout;
    assert_ok(try_layout(shape, members, &layout));
    return layout;
}

/* The call writes the text `want` to its last argument. */
#define assert_text(want, function, ...)                                                           \
    do {                                                                                           \
        char *written;                                                                             \
        assert_ok(function(__VA_ARGS__, &written));                                                \
        assert_string_equal(written, (want));                                                      \
        tsr_text_free(written);                                                                    \
    } while (0)

#endif
