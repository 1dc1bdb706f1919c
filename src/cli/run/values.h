/* Tensor values in JSON: exact integers, "nan", "inf", "-inf", and [re, im]. */
#ifndef CLI_VALUES_H
#define CLI_VALUES_H

#include <tessera/cases.h>

/* One local tensor for each position of a mesh. */
typedef struct local_values {
    int count;
    void **at;
} local_values;

/* Call values_free() even after a failure to allocate or read. */
tsr_status values_allocate(const tsr_layout *layout, tsr_dtype dtype, local_values *out);
tsr_status values_read_input(const tsr_case *c, local_values *out);

void values_free(local_values *values);

/* The size of the local tensor at a mesh position. */
size_t values_bytes(const tsr_layout *layout, tsr_dtype dtype, int position);

void values_print(const tsr_layout *layout, tsr_dtype dtype, const local_values *values);

#endif
