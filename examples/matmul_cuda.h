/* The GPU's part of the matmul example. */
#ifndef EXAMPLES_MATMUL_CUDA_H
#define EXAMPLES_MATMUL_CUDA_H

#include <tessera/tessera.h>

/* Collective. Gives each rank a device. */
tsr_status gpu_open(tsr_context *context);

/* Collective. Multiplies this rank's m x k and k x n matrices with cuBLAS, and moves the product
 * on the same stream. `a`, `b` and this rank's part of the `result` are on the host. */
tsr_status gpu_multiply_and_move(tsr_context *context, int m, int k, int n, const float *a,
                                 const float *b, const tsr_move *move, float *result);

#endif
