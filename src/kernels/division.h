/* Division of many values by one scale, for a device on which dividing is slow. Compiles as C11,
 * C++ and CUDA device code. */
#ifndef TSRI_KERNELS_DIVISION_H
#define TSRI_KERNELS_DIVISION_H

#include <math.h>

#include "kernels/scalar.h"

/* A power of two for both operands. It keeps the reciprocal finite, and keeps the remainder from
 * underflowing for any quotient whose code is not zero. */
TSRI_INLINE float tsri_division_boost(float divisor)
{
    return divisor < 0x1p-60F ? 0x1p64F : 1;
}

/* The product with the rounded reciprocal, corrected by its remainder. It has the code of the true
 * quotient, as tests/kernels/test_division.c shows. This order of signs keeps that of a zero. */
TSRI_INLINE float tsri_corrected_quotient(float value, float divisor, float reciprocal)
{
    const float estimate = TSRI_F32_MUL(value, reciprocal);
    return fmaf(fmaf(estimate, divisor, -value), -reciprocal, estimate);
}

/* Negative if the true quotient is, and does not round to zero. The corrected one may underflow
 * differently, which matters to the one formula that drops the sign of a zero. */
TSRI_INLINE float tsri_sign_unless_zero(float value, float divisor)
{
    return fmaf(value, 0x1p100F, TSRI_F32_MUL(divisor, 0x1p-50F));
}

#endif
