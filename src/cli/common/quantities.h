/* Numbers with units in a flag's value. Each reader is false for text of another kind. */
#ifndef CLI_QUANTITIES_H
#define CLI_QUANTITIES_H

#include <stdbool.h>

/* "30", "30s", "2.5 ms", "10min", or a timedelta as Python prints it. */
bool quantity_seconds(const char *text, double *out);

/* "2e11", "200 GB/s" or "25 GiB/s". */
bool quantity_byte_rate(const char *text, double *out);

/* "1e14" or "100 TFLOP/s". */
bool quantity_flop_rate(const char *text, double *out);

/* "0.05" or "5%". */
bool quantity_fraction(const char *text, double *out);

#endif
