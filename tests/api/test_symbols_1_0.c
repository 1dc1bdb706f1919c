/* The functions that have another version for programs that were linked with release 1.0. */
#include <stdio.h>

#include <tessera/algorithm.h>
#include <tessera/cases.h>

#include "support/test.h"

const tsr_plan_opts *plan_opts_1_0(const tsr_case_file *file);
const char *name_1_0(tsr_collective collective);
tsr_status from_text_1_0(const char *text, tsr_collective *out);
__asm__(".symver plan_opts_1_0, tsr_case_file_plan_opts@TESSERA_1.0");
__asm__(".symver name_1_0, tsr_collective_name@TESSERA_1.0");
__asm__(".symver from_text_1_0, tsr_collective_from_text@TESSERA_1.0");

static void they_know_only_the_collectives_of_that_release(void **state)
{
    (void)state;
    tsr_collective found;
    assert_string_equal(name_1_0(TSR_BROADCAST), "broadcast");
    assert_null(name_1_0(TSR_REDUCE));
    assert_string_equal(tsr_collective_name(TSR_REDUCE), "reduce");
    assert_ok(from_text_1_0("Broadcast", &found));
    assert_refused(from_text_1_0("reduce", &found), TSR_ERR_INVALID, "all_to_all or broadcast");
    assert_int_equal(found, TSR_BROADCAST);
    assert_ok(tsr_collective_from_text("reduce", &found));
}

static size_t size_of_options(const char *options)
{
    char text[256];
    (void)snprintf(
        text, sizeof text,
        "{\"moves\": [{\"shape\": [2], \"src\": {\"mesh\": [1]}, \"dst\": {\"mesh\": [1]}}],"
        " \"options\": {\"scratch_limit\": 65536%s}}",
        options);
    tsr_case_file *file;
    assert_ok(tsr_case_file_from_text(text, strlen(text), "plan", &file));
    assert_int_equal(tsr_case_file_plan_opts(file)->struct_size, sizeof(tsr_plan_opts));
    const tsr_plan_opts copy = *plan_opts_1_0(file);
    tsr_case_file_destroy(file);
    assert_int_equal(copy.scratch_limit, 65536);
    return copy.struct_size;
}

static void a_plans_options_are_no_longer_than_they_must_be(void **state)
{
    (void)state;
    assert_int_equal(size_of_options(""), 56);
    assert_int_equal(size_of_options(", \"partial_on_zero\": true"), sizeof(tsr_plan_opts));
    assert_null(plan_opts_1_0(NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(they_know_only_the_collectives_of_that_release),
        cmocka_unit_test(a_plans_options_are_no_longer_than_they_must_be)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
