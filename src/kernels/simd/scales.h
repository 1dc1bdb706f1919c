/* The scales of a panel's blocks. The MX schemes and nvfp4 have one for every few vectors, so their
 * loops are given constants, with which the compiler vectorises the formulas of schemes.h. */
#ifndef TSRI_KERNELS_SIMD_SCALES_H
#define TSRI_KERNELS_SIMD_SCALES_H

#include "kernels/host.h"

/* Replaces each maximum by the stored scale. */
TSRI_INLINE void make_scales_by(tsri_formula formula, int64_t count, uint32_t *restrict maxima,
                                float *restrict factors)
{
    for (int64_t j = 0; j < count; j++) {
        const tsri_scale scale = tsri_block_scale(formula, maxima[j]);
        maxima[j] = scale.stored;
        factors[j] = scale.factor;
    }
}

TSRI_INLINE void make_mx_scales(tsr_scheme_kind kind, tsr_scale_rule rule, int64_t count,
                                uint32_t *maxima, float *factors)
{
    if (rule == TSR_SCALE_POW2)
        make_scales_by((tsri_formula){kind, TSR_SCALE_POW2, TSR_F8E8M0, false, 1}, count, maxima,
                       factors);
    else if (rule == TSR_SCALE_EVEN)
        make_scales_by((tsri_formula){kind, TSR_SCALE_EVEN, TSR_F8E8M0, false, 1}, count, maxima,
                       factors);
    else
        make_scales_by((tsri_formula){kind, 0, TSR_F8E8M0, false, 1}, count, maxima, factors);
}

static void make_scales(const tsri_panel *panel, uint32_t *maxima, float *factors)
{
    const tsri_formula f = panel->formula;
    const int64_t count = panel->blocks;
    if (f.kind == TSR_SCHEME_MXFP8)
        make_mx_scales(TSR_SCHEME_MXFP8, f.rule, count, maxima, factors);
    else if (f.kind == TSR_SCHEME_MXFP4)
        make_mx_scales(TSR_SCHEME_MXFP4, f.rule, count, maxima, factors);
    else if (f.kind != TSR_SCHEME_NVFP4)
        make_scales_by(f, count, maxima, factors);
    else if (f.reciprocal)
        make_scales_by((tsri_formula){TSR_SCHEME_NVFP4, 0, TSR_F8E4M3, true, f.global}, count,
                       maxima, factors);
    else
        make_scales_by((tsri_formula){TSR_SCHEME_NVFP4, 0, TSR_F8E4M3, false, f.global}, count,
                       maxima, factors);
}

static void store_scales(const tsri_panel *panel, const uint32_t *restrict stored)
{
    const tsr_dtype dtype = panel->formula.scale_dtype;
    const int64_t stride = panel->scales.stride[1];
    const int64_t count = panel->blocks;
    char *out = panel->scales.data;
    if (stride == 1 && tsri_dtype_size(dtype) == 1) {
        for (int64_t j = 0; j < count; j++)
            tsri_bits_store(TSR_U8, out + j, stored[j]);
        return;
    }
    for (int64_t j = 0; j < count; j++)
        tsri_bits_store(dtype, out + j * stride, stored[j]);
}

TSRI_INLINE void load_multipliers_by(const tsri_panel *panel, tsr_dtype dtype, bool reciprocal,
                                     int64_t stride, float *restrict multipliers)
{
    const tsri_formula formula = {
        .scale_dtype = dtype, .reciprocal = reciprocal, .global = panel->formula.global};
    const char *in = panel->scales.data;
    const int64_t count = panel->blocks;
    for (int64_t j = 0; j < count; j++)
        multipliers[j] = tsri_multiplier(formula, tsri_bits_load(dtype, in + j * stride));
}

static void load_multipliers(const tsri_panel *panel, float *multipliers)
{
    const tsri_formula f = panel->formula;
    const int64_t stride = panel->scales.stride[1];
    if (stride == 1 && f.scale_dtype == TSR_F8E4M3 && f.reciprocal)
        load_multipliers_by(panel, TSR_F8E4M3, true, 1, multipliers);
    else if (stride == 1 && f.scale_dtype == TSR_F8E4M3)
        load_multipliers_by(panel, TSR_F8E4M3, false, 1, multipliers);
    else if (stride == 1 && f.scale_dtype == TSR_F8E8M0)
        load_multipliers_by(panel, TSR_F8E8M0, false, 1, multipliers);
    else
        load_multipliers_by(panel, f.scale_dtype, f.reciprocal, stride, multipliers);
}

#endif
