/* The 4x4 matrix that the manual's fragments are given to move, on two ranks. */
#ifndef TESTS_DOCS_MATRIX_H
#define TESTS_DOCS_MATRIX_H

#include "support/test.h"

#include <tessera/tessera.h>

enum {
    SHARD_COUNT = 8
};

static const int32_t matrix_rows[2][SHARD_COUNT] = {{0, 1, 2, 3, 4, 5, 6, 7},
                                                    {8, 9, 10, 11, 12, 13, 14, 15}};
static const int32_t matrix_columns[2][SHARD_COUNT] = {{0, 1, 4, 5, 8, 9, 12, 13},
                                                       {2, 3, 6, 7, 10, 11, 14, 15}};

static inline tsr_layout *matrix_layout(tsr_placement placement)
{
    tsr_mesh *mesh;
    tsr_layout *layout;
    assert_ok(tsr_mesh_create(1, (int[]){2}, NULL, NULL, &mesh));
    assert_ok(tsr_layout_create(mesh, 2, (int64_t[]){4, 4}, 1, &placement, NULL, &layout));
    tsr_mesh_destroy(mesh);
    return layout;
}

/* Each rank is given the move from rows to columns. */
static inline void run_on_two_ranks(tsr_rank_main rank_main)
{
    tsr_layout *rows = matrix_layout(tsr_shard(0));
    tsr_layout *columns = matrix_layout(tsr_shard(1));
    tsr_move move = {.from = rows, .to = columns, .dtype = TSR_I32};
    assert_ok(tsr_launch_threads(2, NULL, rank_main, &move));
    tsr_layout_destroy(rows);
    tsr_layout_destroy(columns);
}

/* For a rank's thread, where cmocka's assertions may not be used. */
static inline tsr_status expect_bytes(tsr_status status, const void *got, const void *want,
                                      size_t bytes)
{
    if (status == TSR_OK && memcmp(got, want, bytes) != 0)
        return tsr_fail(TSR_ERR_INVALID, "the result is wrong");
    return status;
}

#endif
