/* Checks on calls that are given a bad argument. A program's main() returns `failures`. */
#ifndef TESTS_API_REFUSALS_H
#define TESTS_API_REFUSALS_H

#include "api/objects.h"

#define BAD 99 /* In no enum, and past the end of every list. */

/* Checks go on after one has failed, so that a run shows them all. */
static int failures;

static inline void expect(bool holds, const char *what, int line)
{
    if (!holds)
        print_error("line %d: %s (last error: %s)\n", line, what, tsr_last_error());
    failures += !holds;
}

#define EXPECT(condition) expect((condition), #condition, __LINE__)

/* The call is refused with a message of its own. */
#define REFUSED(call)                                                                              \
    (tsr_fail(TSR_OK, "%s", ""),                                                                   \
     expect((call) == TSR_ERR_INVALID && *tsr_last_error(), #call, __LINE__))

/* The same for a call whose last argument, left out here, is a `type **` that must become NULL. */
#define NOT_MADE(type, function, ...)                                                              \
    do {                                                                                           \
        type *made = (type *)(void *)&failures;                                                    \
        REFUSED(function(__VA_ARGS__, &made));                                                     \
        expect(!made, #function " leaves its output set", __LINE__);                               \
    } while (0)

#endif
