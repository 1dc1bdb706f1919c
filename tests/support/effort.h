/* Lets a slow build or set-up do less of what a quick one does in full. */
#ifndef TESTS_SUPPORT_EFFORT_H
#define TESTS_SUPPORT_EFFORT_H

#include <stdbool.h>
#include <stdlib.h>

/* How many random cases to try: TESSERA_TEST_PERCENT of the usual number, rounded up. */
static inline int test_draws(int usual)
{
    const char *percent = getenv("TESSERA_TEST_PERCENT");
    return percent ? (int)((usual * strtol(percent, NULL, 10) + 99) / 100) : usual;
}

/* Whether this run tries fewer than usual, and so leaves the largest tensors to a full one. */
static inline bool test_is_shortened(void)
{
    return test_draws(100) < 100;
}

/* Starts a long cmocka test in which ThreadSanitizer has nothing new to find. */
#ifdef __SANITIZE_THREAD__
#define skip_under_thread_sanitizer() skip()
#else
#define skip_under_thread_sanitizer() ((void)0)
#endif

#endif
