/* The kernels on a matrix of whole blocks that lies row-major in this rank's host memory. */
#ifndef TSRI_SYNC_MATRIX_H
#define TSRI_SYNC_MATRIX_H

#include "sync/scheme.h"

typedef struct tsri_host_matrix {
    tsr_scheme scheme; /* Checked. */
    int64_t extent[2];
    char *wide;
    tsr_dtype wide_dtype;
    char *parts[TSRI_ROLES]; /* As the scheme stores them; NULL if there is none. */
    tsr_dtype scale_dtype;
} tsri_host_matrix;

/* Raises `maximum`, which is the bits of an f32, to the largest magnitude in `wide`. */
void tsri_matrix_measure(const tsri_host_matrix *matrix, uint32_t *maximum);

/* `maximum` is that of all that the scale of a whole matrix covers, or NULL if there is none. */
void tsri_matrix_quantize(const tsri_host_matrix *matrix, uint32_t *maximum);

void tsri_matrix_dequantize(const tsri_host_matrix *matrix);

/* Takes E4M3 numbers from under the matrix scale `scales[0]` to under its rival `scales[1]`. */
void tsri_matrix_rescale(const tsr_scheme *scheme, char *numbers, int64_t count,
                         const float scales[2]);

#endif
