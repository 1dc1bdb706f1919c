/* Copies of rows. Defines vector_copy_rows() and vector_stream_rows(). */
#ifndef TSRI_KERNELS_SIMD_COPY_H
#define TSRI_KERNELS_SIMD_COPY_H

#include "kernels/host.h"
#include "kernels/simd/vector.h"

enum {
    MEMCPY_ROW = 8192,     /* Shorter rows do not repay the start-up cost of memcpy(). */
    MEMCPY_TOTAL = 32768,  /* A smaller copy fits in the first-level cache. */
    STREAMED_ROW = 256,    /* Shorter rows have too many partial cache lines. */
    STREAMED_TOTAL = 16384 /* A smaller copy does not repay the fence. */
};

static inline bool worth_streaming(int64_t bytes, int64_t rows)
{
    return bytes >= STREAMED_ROW && bytes * rows >= STREAMED_TOTAL;
}

TSRI_INLINE void move_vectors(char *out, const char *in, int count, bool streaming)
{
    vec x[4];
    UNROLLED
    for (int k = 0; k < count; k++)
        x[k] = vec_load(in + k * VECTOR_BYTES);
    vec_put(out, x, count, streaming);
}

/* For rows of `count` to twice `count` vectors: moves that many from each end. */
TSRI_INLINE void copy_row_ends(char *out, int64_t out_step, const char *in, int64_t in_step,
                               int64_t bytes, int64_t rows, int count)
{
    const int64_t last = bytes - count * VECTOR_BYTES;
    for (int64_t row = 0; row < rows; row++) {
        move_vectors(out + row * out_step, in + row * in_step, count, false);
        if (last > 0)
            move_vectors(out + row * out_step + last, in + row * in_step + last, count, false);
    }
}

/* For more than four vectors. All stores but those at the ends are aligned. */
TSRI_INLINE void copy_long_row(char *out, const char *in, int64_t bytes)
{
    const int64_t last = bytes - 4 * VECTOR_BYTES;
    int64_t x = (int64_t)(-(uintptr_t)out % VECTOR_BYTES);
    if (x > 0)
        move_vectors(out, in, 1, false);
    for (; x < last; x += 4 * VECTOR_BYTES)
        move_vectors(out + x, in + x, 4, false);
    move_vectors(out + last, in + last, 4, false);
}

/* Beyond the first-level cache memcpy() is faster than a loop, because it need not read
 * the lines that it overwrites. But on Zen 3 it is over ten times slower when the output's offset
 * in its page is a few bytes past the input's, as malloc() makes likely. */
static inline bool suits_memcpy(const char *out, const char *in, int64_t bytes, int64_t rows)
{
    const uintptr_t lead = ((uintptr_t)out - (uintptr_t)in) % 4096;
    return bytes >= MEMCPY_ROW && bytes * rows >= MEMCPY_TOTAL &&
           (lead == 0 || lead >= TSRI_CACHE_LINE);
}

static void copy_long_rows(char *out, int64_t out_step, const char *in, int64_t in_step,
                           int64_t bytes, int64_t rows)
{
    for (int64_t row = 0; row < rows; row++) {
        if (suits_memcpy(out + row * out_step, in + row * in_step, bytes, rows))
            memcpy(out + row * out_step, in + row * in_step, (size_t)bytes);
        else
            copy_long_row(out + row * out_step, in + row * in_step, bytes);
    }
}

static inline void vector_copy_rows(char *out, int64_t out_step, const char *in, int64_t in_step,
                                    int64_t bytes, int64_t rows)
{
    if (bytes < VECTOR_BYTES) {
        NARROWER_KERNELS.copy_rows(out, out_step, in, in_step, bytes, rows);
    } else if (bytes <= 2 * VECTOR_BYTES) {
        copy_row_ends(out, out_step, in, in_step, bytes, rows, 1);
    } else if (bytes <= 4 * VECTOR_BYTES) {
        copy_row_ends(out, out_step, in, in_step, bytes, rows, 2);
    } else {
        copy_long_rows(out, out_step, in, in_step, bytes, rows);
    }
}

/* Streams whole cache lines only, and prefetches `ahead` of the input. The caller fences. */
TSRI_INLINE void stream_row(char *out, const char *in, int64_t bytes, int64_t ahead)
{
    int64_t x = (int64_t)(-(uintptr_t)out % TSRI_CACHE_LINE);
    if (x > 0)
        memcpy(out, in, (size_t)x);
    for (; x + TSRI_CACHE_LINE <= bytes; x += TSRI_CACHE_LINE) {
        prefetch_to_second_level(in + x + ahead);
        move_vectors(out + x, in + x, TSRI_CACHE_LINE / VECTOR_BYTES, true);
    }
    if (x < bytes)
        memcpy(out + x, in + x, (size_t)(bytes - x));
}

static inline void vector_stream_rows(char *out, int64_t out_step, const char *in, int64_t in_step,
                                      int64_t bytes, int64_t rows)
{
    if (!worth_streaming(bytes, rows)) {
        vector_copy_rows(out, out_step, in, in_step, bytes, rows);
        return;
    }
    /* The hardware prefetcher takes some lines to get going after each gap. */
    const int64_t ahead = bytes <= PREFETCH_BYTES ? (1 + PREFETCH_BYTES / bytes) * in_step : 0;
    for (int64_t row = 0; row < rows; row++)
        stream_row(out + row * out_step, in + row * in_step, bytes, ahead);
    vec_stream_fence();
}

#endif
