/* src/comm/cuda/loaded/nccl.h agrees with NCCL's own header. */
#include "support/test.h"

#include "install/nccl_facts.h"

static void the_headers_agree(void **state)
{
    (void)state;
    const nccl_facts real = real_facts();
    const nccl_facts declared = declared_facts();
    assert_memory_equal(declared.numbers, real.numbers, sizeof real.numbers);
    assert_in_range(declared.settings_bytes, 1, real.settings_bytes);
    assert_memory_equal(declared.settings, real.settings, declared.settings_bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_headers_agree)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
