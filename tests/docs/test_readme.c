/* The fragment in the README, on two threads. */
#include "docs/matrix.h"

static tsr_status trade_rows_for_columns(tsr_context *context, void *mesh)
{
    const int rank = tsr_context_rank(context);
    const int32_t *my_rows = matrix_rows[rank];
    int32_t my_columns[SHARD_COUNT] = {0};
#include "readme_1.inc"
    tsr_layout_destroy(from);
    tsr_layout_destroy(to);
    return expect_bytes(status, my_columns, matrix_columns[rank], sizeof my_columns);
}

static void each_rank_gets_its_columns(void **state)
{
    (void)state;
    tsr_mesh *mesh;
    assert_ok(tsr_mesh_create(1, (int[]){2}, NULL, NULL, &mesh));
    assert_ok(tsr_launch_threads(2, NULL, trade_rows_for_columns, mesh));
    tsr_mesh_destroy(mesh);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_rank_gets_its_columns)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
