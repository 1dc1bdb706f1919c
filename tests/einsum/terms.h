/* Made-up contents for distributed tensors. */
#ifndef TESTS_EINSUM_TERMS_H
#define TESTS_EINSUM_TERMS_H

#include <tessera/layout.h>

/* The global row-major index of each element that a rank holds, in local order. For free(). */
int64_t *global_indices(const tsr_layout *layout, int rank);

/* A rank's local tensor of small whole numbers, none zero. Copies of an element agree, and each of
 * its terms is drawn on its own. For free(). */
double *local_terms(const tsr_layout *layout, int rank, uint64_t seed);

#endif
