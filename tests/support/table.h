/* Runs each row of a table as a test of its own. */
#ifndef TESTS_SUPPORT_TABLE_H
#define TESTS_SUPPORT_TABLE_H

#include <stdlib.h>

#include "support/test.h"

/* A row starts with its name. `check` finds its row in `*state`. Returns the number of failures. */
#define RUN_TABLE(rows, check)                                                                     \
    run_rows(#rows, (rows), sizeof(rows) / sizeof((rows)[0]), sizeof((rows)[0]), (check))

static inline int run_rows(const char *table, const void *rows, size_t count, size_t row_size,
                           CMUnitTestFunction check)
{
    struct CMUnitTest *tests = calloc(count, sizeof *tests);
    if (!tests)
        return 1;
    for (size_t i = 0; i < count; i++) {
        void *row = (char *)rows + i * row_size;
        tests[i] = (struct CMUnitTest){
            .name = *(const char **)row, .test_func = check, .initial_state = row};
    }
    int failures = _cmocka_run_group_tests(table, tests, count, NULL, NULL);
    free(tests);
    return failures;
}

#endif
