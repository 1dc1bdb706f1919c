/* libtessera_cuda beside a libtessera of another version. */
#include <tessera/cuda.h>

#include "api/objects.h"

/* The dynamic linker gives libtessera_cuda this one in place of libtessera's. */
int tsr_version(void)
{
    return TSR_MAKE_VERSION(7, 12, 3);
}

static void every_call_is_refused(void **state)
{
    objects *o = *state;
    tsr_context *made;
    const char *message = "of the same version, not 7.12.3";
    assert_refused(tsr_context_enable_cuda(o->context, NULL), TSR_ERR_UNSUPPORTED, message);
    assert_refused(tsr_context_wait_stream(o->context, NULL), TSR_ERR_UNSUPPORTED, message);
    assert_int_equal(tsr_context_create_nccl(NULL, NULL, &made), TSR_ERR_UNSUPPORTED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {WITH_OBJECTS(every_call_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
