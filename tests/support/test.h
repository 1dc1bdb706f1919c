/* cmocka, with the headers it needs first, and assertions on Tessera's statuses. */
#ifndef TESTS_SUPPORT_TEST_H
#define TESTS_SUPPORT_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include <tessera/base.h>

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != TSR_OK)                                                                      \
            fail_msg("%s: %s", #call, tsr_last_error());                                           \
    } while (0)

/* The call returns `status` and its message contains `fragment`. */
#define assert_refused(call, status, fragment)                                                     \
    do {                                                                                           \
        assert_int_equal((call), (status));                                                        \
        if (!strstr(tsr_last_error(), (fragment)))                                                 \
            fail_msg("\"%s\" lacks \"%s\"", tsr_last_error(), (fragment));                         \
    } while (0)

#endif
