/* Ranks whose libraries are of different releases. The linker sends tsr_version() here. */
#include <stdatomic.h>

#include "support/test.h"
#include "support/thread_transport.h"

static atomic_int calls;
static int other_version;

int __wrap_tsr_version(void);

/* The first rank to ask has the other version. */
int __wrap_tsr_version(void)
{
    return atomic_fetch_add(&calls, 1) ? TSR_MAKE_VERSION(1, 7, 0) : other_version;
}

static tsr_status meet(tsr_context *context, void *user)
{
    (void)user;
    return tsr_context_barrier(context);
}

static tsr_status launch_with(int version)
{
    atomic_store(&calls, 0);
    other_version = version;
    return launch_on_transport(3, &(tsr_context_opts)TSR_CONTEXT_OPTS_INIT, meet, NULL);
}

static void only_the_patch_number_may_differ(void **state)
{
    (void)state;
    assert_ok(launch_with(TSR_MAKE_VERSION(1, 7, 2)));
    assert_refused(launch_with(TSR_MAKE_VERSION(1, 8, 0)), TSR_ERR_MISMATCH,
                   "run different releases of Tessera; this rank has 1.");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_the_patch_number_may_differ)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
