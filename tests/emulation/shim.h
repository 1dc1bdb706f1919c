/* Included before every line of a .cu file, so that a host compiler can build it. */
#ifndef TESTS_EMULATION_SHIM_H
#define TESTS_EMULATION_SHIM_H

#pragma GCC system_header

#define TESSERA_EMULATED 1
#define __launch_bounds__(...)
#define __noinline__ __attribute__((noinline))
/* Written after the type. Threads then share the parameter, as on a device, and do not copy it. */
#define __grid_constant__ &
/* A block that never sleeps runs to its end before the next starts, so blocks can share it. */
#define __shared__ static

#include <math.h>
#include <stdint.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include <cuda_runtime.h>

#include "launch.h"

/* The C++ library spells an attribute this way. */
#undef __noinline__

namespace emu
{

template <class... Parameters, class... Arguments>
cudaError_t launch_typed(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                         Arguments &&...arguments)
{
    static_assert((std::is_trivially_copyable_v<std::decay_t<Parameters>> && ...));
    static_assert((sizeof(Parameters) + ... + 0) <= 32764, "too many bytes of parameters");
    return [&](Parameters... values) {
        auto call = [=] { kernel(values...); };
        auto entry = [](const void *copy) { (*static_cast<const decltype(call) *>(copy))(); };
        return launch(*config, entry, &call, sizeof call);
    }(static_cast<Arguments &&>(arguments)...);
}

template <class To, class From> To same_bits(From value)
{
    static_assert(sizeof(To) == sizeof(From));
    return __builtin_bit_cast(To, value);
}

} // namespace emu

#define cudaLaunchKernelEx emu::launch_typed

constexpr int warpSize = 32;

/* clang-format off */
inline void __syncthreads() { emu::block_barrier(false); }
inline int __syncthreads_or(int vote) { return emu::block_barrier(vote) != 0; }
inline int __syncthreads_and(int vote) { return emu::block_barrier(!vote) == 0; }
inline unsigned __shfl_xor_sync(unsigned m, unsigned x, int d) { return emu::shuffle_xor(m, x, d); }
inline void __nanosleep(unsigned) { emu::yield_thread(); }
inline void __threadfence() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __sync_synchronize(); }

template <class T> T __ldg(const T *from) { return *from; }
template <class T> T __ldcg(const T *from) { return *from; }
template <class T> T __ldcs(const T *from) { return *from; }
template <class T> void __stcg(T *to, T value) { *to = value; }
template <class T> void __stcs(T *to, T value) { *to = value; }
template <class T> T atomicAdd(T *to, T value) { return __sync_fetch_and_add(to, value); }
inline unsigned atomicMax(unsigned *to, unsigned x) { return std::exchange(*to, *to < x ? x : *to); }

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (uint64_t)a * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return (unsigned __int128)a * b >> 64; }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned __float_as_uint(float x) { return emu::same_bits<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return emu::same_bits<float>(x); }
inline long long __double_as_longlong(double x) { return emu::same_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return emu::same_bits<double>(x); }
/* clang-format on */

#endif
