/* The maxima of a panel's blocks. Magnitudes are compared as integers, in the elements' own type.
 */
#ifndef TSRI_KERNELS_SIMD_MAXIMA_H
#define TSRI_KERNELS_SIMD_MAXIMA_H

#include "base/integer.h"
#include "kernels/host.h"
#include "kernels/simd/codes.h"

TSRI_INLINE vec vec_load_magnitudes(int size, const char *in)
{
    return vec_load(in) & vec_splat(size, size == 2 ? 0x7fff : ~TSRI_F32_SIGN);
}

/* Merges each pair of adjacent 32-bit words, of `a` and then of `b`. */
TSRI_INLINE vec vec_merge_words(int size, vec a, vec b)
{
    return vec_max_unsigned(size, vec_unzip_words(false, a, b), vec_unzip_words(true, a, b));
}

/* One word for each of the FLOATS blocks, of `words` words each, that lie end to end at `in`. */
TSRI_INLINE vec vec_merge_blocks(int size, int words, const char *in)
{
    const int half = words / 2;
    vec x[32];
    UNROLLED
    for (int k = 0; k < half; k++)
        x[k] = vec_merge_words(size, vec_load_magnitudes(size, in + 2 * k * VECTOR_BYTES),
                               vec_load_magnitudes(size, in + (2 * k + 1) * VECTOR_BYTES));
    /* A binary tree, level by level: each merge takes the two oldest results. */
    const int merges = half - 1;
    UNROLLED
    for (int k = 0; k < merges; k++)
        x[half + k] = vec_merge_words(size, x[2 * k], x[2 * k + 1]);
    return x[words - 2];
}

/* For one row of at least FLOATS blocks, of 16 or 32 columns. */
TSRI_INLINE void merge_small_blocks(int size, int width, const tsri_panel *panel, uint32_t *words)
{
    for (int64_t next = 0; next < panel->blocks; next += FLOATS) {
        const int64_t j = TSRI_MIN(next, panel->blocks - FLOATS);
        vec_store((char *)(words + j),
                  vec_merge_blocks(size, width * size / 4, panel->wide.data + j * width * size));
    }
}

/* The last vector may overlap the one before. */
TSRI_INLINE vec vec_merge_run(int size, vec most, const char *in, int64_t bytes)
{
    if (bytes < VECTOR_BYTES) {
        vec padded = {0};
        memcpy(&padded, in, (size_t)bytes);
        return vec_max_unsigned(size, most, vec_load_magnitudes(size, (const char *)&padded));
    }
    int64_t x = 0;
    for (; x + 4 * VECTOR_BYTES <= bytes; x += 4 * VECTOR_BYTES) {
        vec four[4];
        UNROLLED
        for (int k = 0; k < 4; k++)
            four[k] = vec_load_magnitudes(size, in + x + k * VECTOR_BYTES);
        most = vec_max_unsigned(size, most,
                                vec_max_unsigned(size, vec_max_unsigned(size, four[0], four[1]),
                                                 vec_max_unsigned(size, four[2], four[3])));
    }
    for (; x < bytes; x += VECTOR_BYTES)
        most = vec_max_unsigned(size, most,
                                vec_load_magnitudes(size, in + TSRI_MIN(x, bytes - VECTOR_BYTES)));
    return most;
}

/* Reads several blocks of a row before the next row, since memory is fastest in long runs. */
TSRI_INLINE void merge_large_blocks(int size, const tsri_panel *panel, uint32_t *words)
{
    enum {
        TOGETHER = 32
    };
    const int64_t bytes = panel->width * size;
    for (int64_t first = 0; first < panel->blocks; first += TOGETHER) {
        const int64_t count = TSRI_MIN(TOGETHER, panel->blocks - first);
        vec most[TOGETHER];
        for (int64_t row = 0; row < panel->rows; row++) {
            const char *in = panel->wide.data + row * panel->wide.stride[0] + first * bytes;
            for (int64_t j = 0; j < count; j++)
                most[j] = vec_merge_run(size, row ? most[j] : (vec){0}, in + j * bytes, bytes);
        }
        for (int64_t j = 0; j < count; j++) {
            vec x = most[j];
            UNROLLED
            for (int level = 0; level < __builtin_ctz(FLOATS); level++)
                x = vec_merge_words(size, x, x);
            words[first + j] = ((vec_u32)x)[0];
        }
    }
}

TSRI_INLINE void find_maxima_of(int size, const tsri_panel *panel, uint32_t *maxima)
{
    const bool small = panel->rows == 1 && panel->blocks >= FLOATS;
    if (small && panel->width == 16)
        merge_small_blocks(size, 16, panel, maxima);
    else if (small && panel->width == 32)
        merge_small_blocks(size, 32, panel, maxima);
    else
        merge_large_blocks(size, panel, maxima);
}

/* A word holds one magnitude of f32, or two narrow ones. */
TSRI_INLINE void maxima_from_words(tsr_dtype dtype, int64_t count, uint32_t *words)
{
    for (int64_t j = 0; j < count; j++) {
        const uint32_t bits =
            dtype == TSR_F32 ? words[j] : TSRI_MAX(words[j] >> 16, words[j] & 0xffff);
        words[j] = tsri_maximum_of(tsri_float_widen(dtype, bits));
    }
}

static void find_maxima(const tsri_panel *panel, uint32_t *maxima)
{
    if (panel->wide_dtype == TSR_F32) {
        find_maxima_of(4, panel, maxima);
        maxima_from_words(TSR_F32, panel->blocks, maxima);
        return;
    }
    find_maxima_of(2, panel, maxima);
    if (panel->wide_dtype == TSR_BF16)
        maxima_from_words(TSR_BF16, panel->blocks, maxima);
    else
        maxima_from_words(TSR_F16, panel->blocks, maxima);
}

#endif
