/* Moves several short rows between memory and one vector, in which they follow each other. Needs
 * AVX-512 with VBMI2. Masks keep every access inside the rows, so a gap may be unmapped, or be
 * written by someone else. Masked accesses do not start AMD's hardware prefetchers, so these
 * functions prefetch for themselves. */
#ifndef TSRI_KERNELS_X86_ROW_GATHER_H
#define TSRI_KERNELS_X86_ROW_GATHER_H

#include "base/integer.h"
#include "kernels/host.h"
#include "kernels/x86/intrinsics.h"

enum {
    ROW_GATHER_SPAN = 2 * VECTOR_BYTES
};

/* The masks and permutations for rows that lie within two vectors of memory. */
typedef struct row_gather {
    vec to_gather;
    vec to_scatter[2];
    __mmask64 mask[2];
    bool split; /* The rows reach into the second vector. */
} row_gather;

/* How many rows one gather can take: they must span at most two vectors and fill at most one.
 * Returns 0 if the rows overlap, descend or are far apart. */
static inline int row_gather_capacity(int64_t bytes, int64_t step)
{
    if (bytes > VECTOR_BYTES || step < bytes || step > ROW_GATHER_SPAN)
        return 0;
    return (int)TSRI_MIN(VECTOR_BYTES / (unsigned)bytes,
                         1 + (ROW_GATHER_SPAN - (unsigned)bytes) / (unsigned)step);
}

/* For 0 < `count` <= 64. */
static inline uint64_t low_bits(int64_t count)
{
    return UINT64_MAX >> (64 - count);
}

/* Masks off all but the first `rows` rows. `rows` is at least 1. */
TSRI_INLINE void row_gather_limit(row_gather *gather, int64_t bytes, int64_t step, int64_t rows)
{
    const int64_t span = (rows - 1) * step + bytes;
    gather->split = span > VECTOR_BYTES;
    gather->mask[0] &= low_bits(TSRI_MIN(span, VECTOR_BYTES));
    gather->mask[1] &= gather->split ? low_bits(span - VECTOR_BYTES) : 0;
}

TSRI_INLINE row_gather row_gather_of(int64_t bytes, int64_t step, int rows)
{
    __extension__ unsigned __int128 bits = low_bits(bytes);
    for (int have = 1; have < rows; have *= 2)
        bits |= bits << (have * step);
    row_gather gather = {.mask = {(uint64_t)bits, (uint64_t)(bits >> 64)}};
    row_gather_limit(&gather, bytes, step, rows);

    const vec index = _mm512_setr_epi64(0x0706050403020100, 0x0f0e0d0c0b0a0908, 0x1716151413121110,
                                        0x1f1e1d1c1b1a1918, 0x2726252423222120, 0x2f2e2d2c2b2a2928,
                                        0x3736353433323130, 0x3f3e3d3c3b3a3938);
    const int in_first = __builtin_popcountll(gather.mask[0]);
    gather.to_gather = _mm512_mask_expand_epi8(
        _mm512_maskz_compress_epi8(gather.mask[0], index), ~low_bits(in_first),
        _mm512_maskz_compress_epi8(gather.mask[1], (vec)((vec_u8)index + VECTOR_BYTES)));
    gather.to_scatter[0] = _mm512_maskz_expand_epi8(gather.mask[0], index);
    gather.to_scatter[1] =
        _mm512_maskz_expand_epi8(gather.mask[1], (vec)((vec_u8)index + (uint8_t)in_first));
    return gather;
}

/* Bytes past the last row repeat bytes of the rows, or are zero. */
TSRI_INLINE vec row_gather_load(const row_gather *gather, const char *in)
{
    const vec first = _mm512_maskz_loadu_epi8(gather->mask[0], in);
    __builtin_prefetch(in + PREFETCH_BYTES);
    if (!gather->split)
        return _mm512_permutexvar_epi8(gather->to_gather, first);
    __builtin_prefetch(in + PREFETCH_BYTES + VECTOR_BYTES);
    return _mm512_permutex2var_epi8(first, gather->to_gather,
                                    _mm512_maskz_loadu_epi8(gather->mask[1], in + VECTOR_BYTES));
}

TSRI_INLINE void row_gather_store(const row_gather *gather, char *out, vec rows)
{
    __builtin_prefetch(out + PREFETCH_BYTES);
    _mm512_mask_storeu_epi8(out, gather->mask[0],
                            _mm512_permutexvar_epi8(gather->to_scatter[0], rows));
    if (!gather->split)
        return;
    __builtin_prefetch(out + PREFETCH_BYTES + VECTOR_BYTES);
    _mm512_mask_storeu_epi8(out + VECTOR_BYTES, gather->mask[1],
                            _mm512_permutexvar_epi8(gather->to_scatter[1], rows));
}

#endif
