/* What the ranks of the tests of overlap share. */
#ifndef TESTS_OVERLAP_RANKS_H
#define TESTS_OVERLAP_RANKS_H

#include <string.h>

#include <tessera/tessera.h>

/* For a rank's thread or process, where cmocka cannot fail a test. They end the program. */
#define require(condition) ((condition) ? (void)0 : rank_fail(__FILE__, __LINE__, #condition))
#define require_ok(call) require((call) == TSR_OK)
#define require_refused(call, status, fragment)                                                    \
    require((call) == (status) && strstr(tsr_last_error(), (fragment)))

_Noreturn void rank_fail(const char *file, int line, const char *condition);

/* Options that give a call the request at this address. */
#define STARTING(out) (&(tsr_collective_opts){sizeof(tsr_collective_opts), .request = (out)})

/* The group of these ranks, which include this one. */
tsr_group *group_of(tsr_context *context, int count, const int *ranks);
tsr_group *world_of(tsr_context *context);

/* Element i is `seed` + i. */
int32_t *new_ramp(int64_t count, int32_t seed);

/* Whether element i is `seed` + `step` * i. */
bool is_ramp(const int32_t *values, int64_t count, int32_t seed, int32_t step);

/* Collective over the first `ranks` ranks. Replicates an i32 vector from a placement. */
tsr_status prepare_replication(tsr_context *context, int ranks, int64_t count, const char *from,
                               bool independent, tsr_executor **out);

/* Sleeps until nothing is in flight, and makes no call that could advance a job. */
void sleep_until_idle(tsr_context *context);

#endif
