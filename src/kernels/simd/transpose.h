/* Transposed copies. Defines vector_copy_plane(). */
#ifndef TSRI_KERNELS_SIMD_TRANSPOSE_H
#define TSRI_KERNELS_SIMD_TRANSPOSE_H

#include "base/integer.h"
#include "kernels/simd/copy.h"

/* A block is a square with a vector in each row, and is transposed in registers. Blocks go in
 * tiles, and each prefetches its place in the next tile, since no hardware follows so many rows. */
enum {
    LANE_BYTES = 16,
    LANES = VECTOR_BYTES / LANE_BYTES,
    TILE_ROW_BYTES = 256,
    TILE_ROWS = 64,
    WIDE_TILE_ROW_BYTES = 4096,
    /* Rows a multiple of this apart evict each other from the caches, so such a tile is gathered
     * in a buffer and then written one row at a time. */
    COLLIDING_STEP = 1024
};

/* Where one side of a tile or a block is. */
typedef struct strided {
    char *data;
    int64_t step;
    int64_t ahead; /* To the same place in the next tile. */
} strided;

/* Moves to the next row. The empty asm stops the compiler from keeping every row's address in
 * memory. */
TSRI_INLINE void next_row(strided *side)
{
    side->data += side->step;
    __asm__("" : "+r"(side->data));
}

/* Transposes the `n` by `n` matrix in each 16-byte lane of `x`, by log2(n) perfect shuffles. */
TSRI_INLINE void transpose_in_lanes(int n, vec *x)
{
    UNROLLED
    for (int round = 0; round < __builtin_ctz((unsigned)n); round++) {
        vec shuffled[LANE_BYTES];
        UNROLLED
        for (int i = 0; i < n; i++)
            shuffled[i] = vec_interleave(LANE_BYTES / n, i % 2, x[i / 2], x[i / 2 + n / 2]);
        UNROLLED
        for (int i = 0; i < n; i++)
            x[i] = shuffled[i];
    }
}

/* Transposes the matrix whose items are the lanes of `x`. */
TSRI_INLINE void transpose_lanes(vec x[LANES])
{
    UNROLLED
    for (int round = 0; round < __builtin_ctz(LANES); round++) {
        vec shuffled[LANES];
        UNROLLED
        for (int i = 0; i < LANES; i++)
            shuffled[i] = vec_unzip_lanes(2 * i >= LANES, x[2 * i % LANES], x[2 * i % LANES + 1]);
        UNROLLED
        for (int i = 0; i < LANES; i++)
            x[i] = shuffled[i];
    }
}

TSRI_INLINE void transpose_block(int64_t size, strided out, strided in)
{
    const int n = (int)(LANE_BYTES / size);
    vec bands[LANES][LANE_BYTES];
    UNROLLED
    for (int band = 0; band < LANES; band++) {
        UNROLLED
        for (int i = 0; i < n; i++, next_row(&in)) {
            prefetch_to_second_level(in.data + in.ahead);
            bands[band][i] = vec_load(in.data);
        }
        transpose_in_lanes(n, bands[band]);
    }
    UNROLLED
    for (int i = 0; i < n; i++, next_row(&out)) {
        vec x[LANES];
        UNROLLED
        for (int band = 0; band < LANES; band++)
            x[band] = bands[band][i];
        transpose_lanes(x);
        UNROLLED
        for (int lane = 0; lane < LANES; lane++) {
            prefetch_to_second_level(out.data + lane * n * out.step + out.ahead);
            vec_store(out.data + lane * n * out.step, x[lane]);
        }
    }
}

/* Moves a block of `step` items back from `at`, if need be, so that it does not pass `end`. */
static inline int64_t clamp_start(int64_t at, int64_t step, int64_t end)
{
    return TSRI_MIN(at, end - step);
}

/* Fills `rows` rows of `width` items, at least one block. */
TSRI_INLINE void transpose_tile(int64_t size, strided out, strided in, int64_t width, int64_t rows)
{
    const int64_t n = VECTOR_BYTES / size;
    for (int64_t column = 0; column < width; column += n) {
        const int64_t x = clamp_start(column, n, width);
        for (int64_t row = 0; row < rows; row += n) {
            const int64_t y = clamp_start(row, n, rows);
            transpose_block(size,
                            (strided){out.data + y * out.step + x * size, out.step, out.ahead},
                            (strided){in.data + x * in.step + y * size, in.step, in.ahead});
        }
    }
}

static void write_tile(char *out, int64_t out_step, const char *buffer, int64_t bytes, int64_t rows,
                       bool streaming)
{
    if (!streaming || bytes < STREAMED_ROW) {
        vector_copy_rows(out, out_step, buffer, TILE_ROW_BYTES, bytes, rows);
        return;
    }
    for (int64_t row = 0; row < rows; row++)
        stream_row(out + row * out_step, buffer + row * TILE_ROW_BYTES, bytes, 0);
}

TSRI_INLINE void transpose(int64_t size, const tsri_plane *plane, char *buffer)
{
    const int64_t n = VECTOR_BYTES / size;
    const int64_t out_step = plane->out_stride[1];
    const int64_t in_step = plane->in_stride[0];
    const bool buffered = out_step % COLLIDING_STEP == 0;
    const bool large =
        plane->streaming && worth_streaming(plane->extent[0] * size, plane->extent[1]);
    /* What cannot be streamed from a buffer goes to memory in long runs instead. */
    const int64_t tile_width = (large && !buffered ? WIDE_TILE_ROW_BYTES : TILE_ROW_BYTES) / size;
    const int64_t tile_rows = large && !buffered ? TSRI_CACHE_LINE / size : TILE_ROWS;
    for (int64_t column = 0; column < plane->extent[0]; column += tile_width) {
        const int64_t x = clamp_start(column, n, plane->extent[0]);
        const int64_t width = TSRI_MIN(tile_width, plane->extent[0] - x);
        for (int64_t row = 0; row < plane->extent[1]; row += tile_rows) {
            const int64_t y = clamp_start(row, n, plane->extent[1]);
            const int64_t rows = TSRI_MIN(tile_rows, plane->extent[1] - y);
            char *out = plane->out + y * out_step + x * size;
            const strided to = buffered ? (strided){buffer, TILE_ROW_BYTES, 0}
                                        : (strided){out, out_step, tile_rows * out_step};
            const strided from = {(char *)plane->in + x * in_step + y * size, in_step,
                                  TSRI_MAX(tile_rows * size, 2 * TSRI_CACHE_LINE)};
            transpose_tile(size, to, from, width, rows);
            if (buffered)
                write_tile(out, out_step, buffer, width * size, rows, large);
        }
    }
    if (large && buffered)
        vec_stream_fence();
}

/* Not inlined, so that its buffer is not on the stack while the narrower kernels use theirs. */
static __attribute__((noinline)) void transpose_plane(const tsri_plane *plane)
{
    _Alignas(TSRI_CACHE_LINE) char buffer[TILE_ROWS * TILE_ROW_BYTES];
    if (plane->size == 1)
        transpose(1, plane, buffer);
    else if (plane->size == 2)
        transpose(2, plane, buffer);
    else if (plane->size == 4)
        transpose(4, plane, buffer);
    else if (plane->size == 8)
        transpose(8, plane, buffer);
    else
        transpose(LANE_BYTES, plane, buffer);
}

static void vector_copy_plane(const tsri_plane *plane)
{
    const int64_t size = plane->size;
    if (LANE_BYTES % size == 0 && plane->out_stride[0] == size && plane->in_stride[1] == size &&
        TSRI_MIN(plane->extent[0], plane->extent[1]) * size >= VECTOR_BYTES)
        transpose_plane(plane);
    else
        NARROWER_KERNELS.copy_plane(plane);
}

#endif
