/* All the code that only a real GPU runs, each piece beside the portable code that it equals. */
#ifndef TSRI_KERNELS_CUDA_INTRINSICS_CUH
#define TSRI_KERNELS_CUDA_INTRINSICS_CUH

#include "kernels/scalar.h"

#ifdef __CUDACC__
#define TSRI_DEVICE __device__ __forceinline__
#define TSRI_UNROLL _Pragma("unroll")
#define TSRI_NO_UNROLL _Pragma("unroll 1")
#else
#define TSRI_DEVICE inline
#define TSRI_UNROLL
#define TSRI_NO_UNROLL
#endif

namespace tsri
{

/* The hardware's max.NaN and min.NaN follow the host's rules for NaN and for signed zeros. */
template <tsr_op Op> TSRI_DEVICE float combine_f32(float a, float b)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    if (Op == TSR_MAX || Op == TSR_MIN) {
        float result;
        if (Op == TSR_MAX)
            asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
        else
            asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
        return result;
    }
#endif
    return tsri_f32_combine(Op, a, b);
}

/* One of the two f16 or bf16 values in a word. */
template <tsr_dtype Type> TSRI_DEVICE float widen_half(uint32_t pair, int which)
{
    const uint16_t code = static_cast<uint16_t>(pair >> (16 * which));
#ifdef __CUDA_ARCH__
    if (Type == TSR_F16) {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(code));
        return value;
    }
#endif
    if (Type == TSR_BF16 && which == 1)
        return tsri_f32_from_bits(pair & 0xffff0000U);
    return tsri_f32_from_narrow(Type, code);
}

/* Two values as f16 or bf16. The hardware rounds as the host does, but has another NaN. */
template <tsr_dtype Type> TSRI_DEVICE uint32_t round_pair(float low, float high)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    uint32_t pair;
    if (Type == TSR_F16)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    const uint32_t excess = 0x7fffU ^ tsri_narrow_format_of(Type).nan;
    if (low != low)
        pair ^= excess;
    if (high != high)
        pair ^= excess << 16;
    return pair;
#else
    return tsri_narrow_from_f32(Type, low) | tsri_narrow_from_f32(Type, high) << 16;
#endif
}

/* Two values as f8e4m3. The hardware saturates as the host does, and has the same NaN. */
TSRI_DEVICE uint32_t round_e4m3_pair(float low, float high)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    uint16_t pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return tsri_narrow_from_f32(TSR_F8E4M3, low) | tsri_narrow_from_f32(TSR_F8E4M3, high) << 8;
#endif
}

/* One of two f8e4m3 values. */
TSRI_DEVICE float widen_e4m3(uint16_t pair, int which)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    uint32_t halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
    return widen_half<TSR_F16>(halves, which);
#else
    return tsri_f32_from_narrow(TSR_F8E4M3, pair >> 8 * which & 0xff);
#endif
}

} // namespace tsri

#endif
