/* C = A B with A cut into rows and B into columns, as in a sequence-parallel layer. Every rank
 * needs all of A, and multiplies the rows that it has while the others arrive. */
#include "matrix.h"

enum {
    M = 250,
    K = 70,
    N = 30,
    ROWS_BETWEEN_POLLS = 16
};

/* Host runs have no thread of their own, and advance when they are tested. */
static tsr_status multiply_own_rows(const worker *w, tsr_executor *gather, block a, block b,
                                    block c)
{
    for (int row = 0; row < a.rows; row += ROWS_BETWEEN_POLLS) {
        const int count = a.rows - row < ROWS_BETWEEN_POLLS ? a.rows - row : ROWS_BETWEEN_POLLS;
        bool done;
        TRY(multiply(w, 1, rows_of(a, row, count), b, 0, rows_of(c, row, count)));
        TRY(tsr_executor_test(gather, &done));
    }
    return TSR_OK;
}

static tsr_status run(worker *w)
{
    matrix a;
    matrix all_of_a;
    matrix b;
    matrix c;
    TRY(matrix_new(w, w->mesh, M, K, "S0", sample_a, &a));
    TRY(matrix_new(w, w->mesh, M, K, "R", NULL, &all_of_a));
    TRY(matrix_new(w, w->mesh, K, N, "S1", sample_b, &b));
    TRY(matrix_new(w, w->mesh, M, N, "S1", NULL, &c));
    tsr_plan *plan;
    tsr_executor *gather;
    TRY(tsr_plan_create(1, &(tsr_move){a.layout, all_of_a.layout, .dtype = TSR_F32}, NULL, &plan));
    TRY(plan_prepare(w, plan, &gather));
    tsr_box own = {0};
    size_t box_count;
    TRY(tsr_layout_boxes(a.layout, w->rank, 1, &own, &box_count));
    const int first = (int)own.offset[0];
    const int end = first + a.local.rows;

    TRY(tsr_executor_start(gather, &(tsr_buffers){a.local.data, all_of_a.local.data},
                           w->device.side_stream));
    TRY(multiply_own_rows(w, gather, a.local, b.local, rows_of(c.local, first, end - first)));
    TRY(tsr_executor_wait(gather));
    TRY(multiply(w, 1, rows_of(all_of_a.local, 0, first), b.local, 0, rows_of(c.local, 0, first)));
    TRY(multiply(w, 1, rows_of(all_of_a.local, end, M - end), b.local, 0,
                 rows_of(c.local, end, M - end)));

    worker_say(w, "Rank 0 multiplied %d of %d rows between the all-gather's start and its wait.\n",
               a.local.rows, M);
    return matrix_check_product(w, &c, K);
}

int main(int argc, char **argv)
{
    static const example overlap = {"Usage: overlap [--device cpu|cuda] [--mesh RANKS]\n", 1, NULL,
                                    run};
    return example_main(&overlap, argc, argv);
}
