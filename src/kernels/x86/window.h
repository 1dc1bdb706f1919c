/* Moves several short rows between memory and one vector, in which they follow each other. Needs
 * AVX-512 with VBMI2. Masks keep every access inside the rows, so a gap may be unmapped, or be
 * written by someone else. Masked accesses do not start AMD's hardware prefetchers, so these
 * functions prefetch for themselves. */
#ifndef TSRI_KERNELS_X86_WINDOW_H
#define TSRI_KERNELS_X86_WINDOW_H

#include "base/integer.h"
#include "kernels/host.h"
#include "kernels/x86/vector.h"

enum {
    WINDOW_BYTES = 2 * VECTOR_BYTES
};

/* Rows within two vectors of memory. */
typedef struct window {
    vec to_gather;
    vec to_scatter[2];
    __mmask64 mask[2];
    bool split; /* The rows reach into the second vector. */
} window;

/* How many rows fit both in a window and in a vector. 0 if they overlap, descend or are far apart.
 */
static inline int window_rows(int64_t bytes, int64_t step)
{
    if (bytes > VECTOR_BYTES || step < bytes || step > WINDOW_BYTES)
        return 0;
    return (int)TSRI_MIN(VECTOR_BYTES / (unsigned)bytes,
                         1 + (WINDOW_BYTES - (unsigned)bytes) / (unsigned)step);
}

/* For 0 < `count` <= 64. */
static inline uint64_t low_bits(int64_t count)
{
    return UINT64_MAX >> (64 - count);
}

/* Keeps the first `rows` rows, which are at least one. */
TSRI_INLINE void window_limit(window *w, int64_t bytes, int64_t step, int64_t rows)
{
    const int64_t span = (rows - 1) * step + bytes;
    w->split = span > VECTOR_BYTES;
    w->mask[0] &= low_bits(TSRI_MIN(span, VECTOR_BYTES));
    w->mask[1] &= w->split ? low_bits(span - VECTOR_BYTES) : 0;
}

TSRI_INLINE window window_of(int64_t bytes, int64_t step, int rows)
{
    __extension__ unsigned __int128 bits = low_bits(bytes);
    for (int have = 1; have < rows; have *= 2)
        bits |= bits << (have * step);
    window w = {.mask = {(uint64_t)bits, (uint64_t)(bits >> 64)}};
    window_limit(&w, bytes, step, rows);

    const vec index = _mm512_setr_epi64(0x0706050403020100, 0x0f0e0d0c0b0a0908, 0x1716151413121110,
                                        0x1f1e1d1c1b1a1918, 0x2726252423222120, 0x2f2e2d2c2b2a2928,
                                        0x3736353433323130, 0x3f3e3d3c3b3a3938);
    const int in_first = __builtin_popcountll(w.mask[0]);
    w.to_gather = _mm512_mask_expand_epi8(
        _mm512_maskz_compress_epi8(w.mask[0], index), ~low_bits(in_first),
        _mm512_maskz_compress_epi8(w.mask[1], (vec)((vec_u8)index + VECTOR_BYTES)));
    w.to_scatter[0] = _mm512_maskz_expand_epi8(w.mask[0], index);
    w.to_scatter[1] = _mm512_maskz_expand_epi8(w.mask[1], (vec)((vec_u8)index + (uint8_t)in_first));
    return w;
}

/* Lanes past the last row repeat bytes of the rows, or are zero. */
TSRI_INLINE vec window_gather(const window *w, const char *in)
{
    const vec first = _mm512_maskz_loadu_epi8(w->mask[0], in);
    __builtin_prefetch(in + PREFETCH_BYTES);
    if (!w->split)
        return _mm512_permutexvar_epi8(w->to_gather, first);
    __builtin_prefetch(in + PREFETCH_BYTES + VECTOR_BYTES);
    return _mm512_permutex2var_epi8(first, w->to_gather,
                                    _mm512_maskz_loadu_epi8(w->mask[1], in + VECTOR_BYTES));
}

TSRI_INLINE void window_scatter(const window *w, char *out, vec rows)
{
    __builtin_prefetch(out + PREFETCH_BYTES);
    _mm512_mask_storeu_epi8(out, w->mask[0], _mm512_permutexvar_epi8(w->to_scatter[0], rows));
    if (!w->split)
        return;
    __builtin_prefetch(out + PREFETCH_BYTES + VECTOR_BYTES);
    _mm512_mask_storeu_epi8(out + VECTOR_BYTES, w->mask[1],
                            _mm512_permutexvar_epi8(w->to_scatter[1], rows));
}

#endif
