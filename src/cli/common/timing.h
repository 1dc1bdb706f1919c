#ifndef CLI_TIMING_H
#define CLI_TIMING_H

#include <stddef.h>

/* From a clock that never goes back. */
double timing_seconds(void);

/* Sorts the values, of which there is at least one. */
double timing_median(double *values, size_t count);

#endif
