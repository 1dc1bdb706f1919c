/* Where an example's matrices live and are multiplied: the host with CBLAS, or a GPU with cuBLAS.
 */
#ifndef EXAMPLES_DEVICE_H
#define EXAMPLES_DEVICE_H

#include <tessera/context.h>

/* Row-major, in the device's memory. */
typedef struct block {
    float *data;
    int rows;
    int columns;
    bool transposed; /* Multiply by its transpose. */
} block;

typedef struct device {
    tsr_memory memory;
    void *stream;      /* Of the copies and products. */
    void *side_stream; /* For a move that runs beside them. */
    void *blas;
    tsr_context *context;
    /* To or from the host. It follows the work on `stream`, and is complete on return. */
    tsr_status (*copy)(const struct device *self, void *to, const void *from, size_t bytes);
    /* c = alpha a b + beta c. None is empty. */
    tsr_status (*multiply)(const struct device *self, float alpha, block a, block b, float beta,
                           block c);
    void (*close)(const struct device *self); /* May be NULL. */
} device;

/* Collective. Gives each rank a GPU. `out` is to be closed even if this fails. */
tsr_status device_open_cuda(tsr_context *context, device *out);

#endif
