/* Transposed copies. AVX-512 shares the AVX2 version. */
#ifndef TSRI_KERNELS_X86_TRANSPOSE_H
#define TSRI_KERNELS_X86_TRANSPOSE_H

#include "kernels/host.h"

void tsri_avx2_copy_plane(const tsri_plane *plane);

#endif
