/* Failing allocations on purpose. Link it in with tessera_fails_allocations(). */
#ifndef TESTS_SUPPORT_ALLOCATIONS_H
#define TESTS_SUPPORT_ALLOCATIONS_H

#include <tessera/base.h>

/* Runs `work` once for each allocation that it makes, failing that one. Each such run must return
 * TSR_ERR_NOMEM with a message and free all that it allocated; a run with no failure must succeed.
 * Only allocations by the library's own code are seen. */
void assert_survives_each_failed_allocation(tsr_status (*work)(void *user), void *user);

/* None of this thread's allocations will be failed, so that another's come in a fixed order. */
void spare_this_thread(void);

long allocations_by_this_thread(void);

#endif
