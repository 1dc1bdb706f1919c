/* Functions that the host and a CUDA device share. Compiles as C11, C++ and CUDA. */
#ifndef TSRI_BASE_INLINE_H
#define TSRI_BASE_INLINE_H

/* Forces inlining, so that a constant dtype or reduction leaves only its own branch. That is slow
 * to compile, so it is off with sanitizers and in a file that defines TSRI_NO_FORCED_INLINE. */
#ifdef __CUDACC__
#define TSRI_INLINE static __host__ __device__ __forceinline__
#elif defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) &&  \
    !defined(TSRI_NO_FORCED_INLINE)
#define TSRI_INLINE static inline __attribute__((always_inline))
#else
#define TSRI_INLINE static inline
#endif

/* An inline function that C++ can also call in a constant expression. */
#ifdef __cplusplus
#define TSRI_CONSTEXPR TSRI_INLINE constexpr
#else
#define TSRI_CONSTEXPR TSRI_INLINE
#endif

#endif
