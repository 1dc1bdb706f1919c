/* Sharded f32 matrices on a worker's device. The worker owns all that these calls make. */
#ifndef EXAMPLES_MATRIX_H
#define EXAMPLES_MATRIX_H

#include "worker.h"

typedef struct matrix {
    const tsr_layout *layout;
    block local;
} matrix;

/* Gives each element of a whole matrix, on any rank. */
typedef float (*formula)(int row, int column);

/* Two matrices of small whole numbers, which make every order of addition exact. */
float sample_a(int row, int column);
float sample_b(int row, int column);

/* `placements` is text such as "S0,R". */
tsr_status layout_make(worker *w, const tsr_mesh *mesh, int rows, int columns,
                       const char *placements, const tsr_layout **out);

/* Collective. NULL gives zeros. */
tsr_status matrix_make(worker *w, const tsr_layout *layout, formula values, matrix *out);

/* layout_make(), then matrix_make(). */
tsr_status matrix_new(worker *w, const tsr_mesh *mesh, int rows, int columns,
                      const char *placements, formula values, matrix *out);

/* Collective. Makes a matrix with the same value in another layout. */
tsr_status matrix_reshard(worker *w, const matrix *from, const tsr_layout *layout, matrix *out);

/* Collective. Checks on every rank that `c` is the unsharded product of the two samples. */
tsr_status matrix_check_product(worker *w, const matrix *c, int inner_length);

/* Collective. Prepares a plan for the device, and takes it over. */
tsr_status plan_prepare(worker *w, tsr_plan *plan, tsr_executor **out);

/* Between a local block and row-major host memory. */
tsr_status block_read(const worker *w, block from, float *to);
tsr_status block_write(const worker *w, const float *from, block to);

/* c = alpha a b + beta c, on the device's stream. Beta is 0 or 1. */
tsr_status multiply(const worker *w, float alpha, block a, block b, float beta, block c);

static inline block transposed(block b)
{
    b.transposed = !b.transposed;
    return b;
}

static inline block rows_of(block b, int first, int count)
{
    return (block){b.data ? b.data + first * b.columns : NULL, count, b.columns, false};
}

#endif
