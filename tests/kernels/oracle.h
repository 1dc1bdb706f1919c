/* The rules of docs/arithmetic.md, by other means than the kernels use: values are long doubles,
 * and rounding is done with <math.h>. Slow, and shares no code with src/kernels. */
#ifndef TESTS_KERNELS_ORACLE_H
#define TESTS_KERNELS_ORACLE_H

#include "kernels/kernel.h"

/* Holds any element exactly. */
typedef struct number {
    long double re;
    long double im;
} number;

number oracle_read(tsr_dtype dtype, const char *address);

/* Converts as a cast from a floating-point type does. */
void oracle_write(tsr_dtype dtype, char *address, number value);

/* Does what tsri_host_run() must. */
void oracle_run(const tsri_task *task);

#endif
