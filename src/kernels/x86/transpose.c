#include "kernels/x86/transpose.h"

#include "base/integer.h"
#include "kernels/nest.h"
#include "kernels/x86/vector_copy.h"

/* A block is transposed in registers: 16 bytes from each of enough input rows to fill a vector.
 * A tile of blocks is gathered in a buffer and written out by rows, because rows whose stride is a
 * power of two would evict each other before their cache lines were complete. */
enum {
    LANE_BYTES = 16,
    TILE_ROW_BYTES = 256,
    TILE_ROWS = 64
};

TSRI_INLINE vec interleave(int64_t size, bool high, vec a, vec b)
{
    if (size == 1)
        return high ? _mm256_unpackhi_epi8(a, b) : _mm256_unpacklo_epi8(a, b);
    if (size == 2)
        return high ? _mm256_unpackhi_epi16(a, b) : _mm256_unpacklo_epi16(a, b);
    if (size == 4)
        return high ? _mm256_unpackhi_epi32(a, b) : _mm256_unpacklo_epi32(a, b);
    return high ? _mm256_unpackhi_epi64(a, b) : _mm256_unpacklo_epi64(a, b);
}

/* Each lane holds an n by n matrix, which log2(n) perfect shuffles transpose. */
TSRI_INLINE void transpose_block(int64_t size, char *out, int64_t out_step, const char *in,
                                 int64_t in_step)
{
    const int n = (int)(LANE_BYTES / size);
    vec x[LANE_BYTES];
    UNROLLED
    for (int i = 0; i < n; i++)
        x[i] = vec_join(half_load(in + i * in_step), half_load(in + (i + n) * in_step));
    UNROLLED
    for (int round = 0; round < __builtin_ctz((unsigned)n); round++) {
        vec shuffled[LANE_BYTES];
        UNROLLED
        for (int i = 0; i < n; i++)
            shuffled[i] = interleave(size, i % 2 == 1, x[i / 2], x[i / 2 + n / 2]);
        UNROLLED
        for (int i = 0; i < n; i++)
            x[i] = shuffled[i];
    }
    UNROLLED
    for (int i = 0; i < n; i++)
        vec_store(out + i * out_step, x[i]);
}

/* Where a step of `step` from `at` would pass `end`, it moves back to overlap the one before. */
static inline int64_t fitted(int64_t at, int64_t step, int64_t end)
{
    return TSRI_MIN(at, end - step);
}

/* Fills `rows` rows of `width` items, at least one block, at `out`. */
TSRI_INLINE void transpose_tile(int64_t size, char *out, int64_t out_step, const char *in,
                                int64_t in_step, int64_t width, int64_t rows)
{
    const int64_t n = LANE_BYTES / size;
    for (int64_t column = 0; column < width; column += 2 * n) {
        const int64_t x = fitted(column, 2 * n, width);
        for (int64_t row = 0; row < rows; row += n) {
            const int64_t y = fitted(row, n, rows);
            transpose_block(size, out + y * out_step + x * size, out_step,
                            in + x * in_step + y * size, in_step);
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
        stream_row(out + row * out_step, buffer + row * TILE_ROW_BYTES, bytes);
}

TSRI_INLINE void transpose(int64_t size, const tsri_plane *plane)
{
    _Alignas(TSRI_CACHE_LINE) char buffer[TILE_ROWS * TILE_ROW_BYTES];
    const int64_t n = LANE_BYTES / size;
    const int64_t tile_width = TILE_ROW_BYTES / size;
    const int64_t out_step = plane->out_stride[1];
    const bool buffered = tsri_stride_length(out_step) > TILE_ROW_BYTES;
    const bool streaming =
        buffered && plane->streaming && worth_streaming(plane->extent[0] * size, plane->extent[1]);
    for (int64_t column = 0; column < plane->extent[0]; column += tile_width) {
        const int64_t x = fitted(column, 2 * n, plane->extent[0]);
        const int64_t width = TSRI_MIN(tile_width, plane->extent[0] - x);
        for (int64_t row = 0; row < plane->extent[1]; row += TILE_ROWS) {
            const int64_t y = fitted(row, n, plane->extent[1]);
            const int64_t rows = TSRI_MIN(TILE_ROWS, plane->extent[1] - y);
            char *out = plane->out + y * out_step + x * size;
            transpose_tile(size, buffered ? buffer : out, buffered ? TILE_ROW_BYTES : out_step,
                           plane->in + x * plane->in_stride[0] + y * size, plane->in_stride[0],
                           width, rows);
            if (buffered)
                write_tile(out, out_step, buffer, width * size, rows, streaming);
        }
    }
    if (streaming)
        _mm_sfence();
}

void tsri_avx2_copy_plane(const tsri_plane *plane)
{
    const int64_t size = plane->size;
    const bool has_block = plane->out_stride[0] == size && plane->in_stride[1] == size &&
                           plane->extent[0] * size >= VECTOR_BYTES &&
                           plane->extent[1] * size >= LANE_BYTES;
    if (has_block && size == 1)
        transpose(1, plane);
    else if (has_block && size == 2)
        transpose(2, plane);
    else if (has_block && size == 4)
        transpose(4, plane);
    else if (has_block && size == 8)
        transpose(8, plane);
    else if (has_block && size == 16)
        transpose(16, plane);
    else
        tsri_reference_copy_plane(plane);
}
