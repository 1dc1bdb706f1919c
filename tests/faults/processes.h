/* Ranks as forked processes, and a small move for them to make. */
#ifndef TESTS_FAULTS_PROCESSES_H
#define TESTS_FAULTS_PROCESSES_H

#include <tessera/tessera.h>

#include "support/test.h"

/* In a forked process, where a failed assertion of cmocka's would go on to the next test. */
#define expect(condition) ((condition) ? (void)0 : process_fail(__FILE__, __LINE__, #condition))
#define expect_ok(call) expect((call) == TSR_OK)
#define expect_refused(call, status, fragment)                                                     \
    expect((call) == (status) && strstr(tsr_last_error(), (fragment)))

_Noreturn void process_fail(const char *file, int line, const char *condition);

/* The transport serves any number of contexts, which take turns. */
typedef void (*process_main)(const tsr_transport *transport, const void *user);

/* Asserts that every rank returns. */
void run_processes(int size, process_main rank_main, const void *user);

/* An i32 vector goes from the even shards of all ranks to the same shards in the reverse order. */
typedef struct reversal {
    tsr_context *context;
    int64_t count; /* On each rank. */
    tsr_move move;
    tsr_executor *executor;
    int32_t *source; /* From tsr_buffer_alloc(). */
    int32_t *target; /* Private. */
} reversal;

/* Collective. */
reversal reversal_open(tsr_context *context, int64_t count);
void reversal_close(reversal *r);

void reversal_fill(const reversal *r, int round);
void reversal_check(const reversal *r, int round);

/* Collective. Fills, runs and checks. */
void reversal_run(const reversal *r, int round);

#endif
