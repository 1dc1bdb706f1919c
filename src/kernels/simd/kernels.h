/* The vector kernels, written once in the compiler's vector types and compiled for each instruction
 * set. simd/isa.h says what the including file must supply. */
#ifndef TSRI_KERNELS_SIMD_KERNELS_H
#define TSRI_KERNELS_SIMD_KERNELS_H

#include "kernels/simd/cast.h"
#include "kernels/simd/copy.h"
#include "kernels/simd/fold.h"
#include "kernels/simd/panel.h"
#include "kernels/simd/transpose.h"

#endif
