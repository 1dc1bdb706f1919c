/* Reads a safetensors file: an 8-byte length, a JSON header of that length, then the data. */
#ifndef EXAMPLES_SAFETENSORS_H
#define EXAMPLES_SAFETENSORS_H

#include <tessera/base.h>

typedef struct stored_tensor {
    const char *name;
    tsr_dtype dtype;
    int ndim;
    int64_t shape[TSR_MAX_DIMS];
    const char *data; /* Mapped, so only the pages that a rank touches are read. */
    size_t bytes;
} stored_tensor;

typedef struct safetensors {
    size_t count;
    stored_tensor *tensors;
    struct json_t *header;
    void *mapping;
    size_t bytes;
} safetensors;

/* Refuses a damaged file. Call safetensors_close() even then. */
tsr_status safetensors_open(const char *path, safetensors *out);
void safetensors_close(safetensors *file);

#endif
