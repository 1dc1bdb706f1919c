/* Child processes, for mistakes that are fatal and for ranks that must be apart. */
#ifndef TESTS_EMULATION_CHILDREN_H
#define TESTS_EMULATION_CHILDREN_H

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/test.h"

static inline bool exited_cleanly(pid_t child)
{
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

/* Returns 0 in the child, where a failed assertion or a fault ends the process. */
static inline pid_t fork_plain(void)
{
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(SIGSEGV, SIG_DFL);
    }
    return child;
}

/* The child must fail with `complaint` in `log`, or succeed if that is NULL. Closes the log. */
static inline void assert_child_said(pid_t child, FILE *log, const char *complaint)
{
    bool clean = exited_cleanly(child);
    char text[2048] = "";
    assert_true(pread(fileno(log), text, sizeof text - 1, 0) >= 0);
    fclose(log);
    if (complaint ? clean || !strstr(text, complaint) : !clean)
        fail_msg("the child %s and said \"%s\"", clean ? "succeeded" : "failed", text);
}

#endif
