/* Copies in portable C. */
#include "base/integer.h"
#include "kernels/formats.h"
#include "kernels/host.h"
#include "kernels/nest.h"

enum {
    STRIP_ITEMS = 64, /* One cache line for each item fits in the first-level cache. */
    FEW_ITEMS = 8     /* A shorter dimension is not worth being the inner loop. */
};

/* Copies a row as one move of `move` bytes, and a second at offset `last` unless that is 0. */
TSRI_INLINE void copy_ends(char *out, const char *in, size_t move, int64_t last)
{
    memcpy(out, in, move);
    if (last != 0)
        memcpy(out + last, in + last, move);
}

/* Unrolled by four, because the pointer additions would otherwise be the bottleneck. */
TSRI_INLINE void copy_rows_by_ends(char *out, int64_t out_step, const char *in, int64_t in_step,
                                   int64_t rows, size_t move, int64_t last)
{
    int64_t row = 0;
    for (; row + 4 <= rows; row += 4) {
        char *to = out + row * out_step;
        const char *from = in + row * in_step;
        copy_ends(to, from, move, last);
        copy_ends(to + out_step, from + in_step, move, last);
        copy_ends(to + 2 * out_step, from + 2 * in_step, move, last);
        copy_ends(to + 3 * out_step, from + 3 * in_step, move, last);
    }
    for (; row < rows; row++)
        copy_ends(out + row * out_step, in + row * in_step, move, last);
}

/* For `move` <= `bytes` < 2 * `move`. */
TSRI_INLINE void copy_short_rows(char *out, int64_t out_step, const char *in, int64_t in_step,
                                 int64_t bytes, int64_t rows, size_t move)
{
    if (bytes == (int64_t)move)
        copy_rows_by_ends(out, out_step, in, in_step, rows, move, 0);
    else
        copy_rows_by_ends(out, out_step, in, in_step, rows, move, bytes - (int64_t)move);
}

void tsri_reference_copy_rows(char *out, int64_t out_step, const char *in, int64_t in_step,
                              int64_t bytes, int64_t rows)
{
    if (bytes >= 64) {
        for (int64_t row = 0; row < rows; row++)
            memcpy(out + row * out_step, in + row * in_step, (size_t)bytes);
    } else if (bytes >= 32) {
        copy_short_rows(out, out_step, in, in_step, bytes, rows, 32);
    } else if (bytes >= 16) {
        copy_short_rows(out, out_step, in, in_step, bytes, rows, 16);
    } else if (bytes >= 8) {
        copy_short_rows(out, out_step, in, in_step, bytes, rows, 8);
    } else if (bytes >= 4) {
        copy_short_rows(out, out_step, in, in_step, bytes, rows, 4);
    } else if (bytes >= 2) {
        copy_short_rows(out, out_step, in, in_step, bytes, rows, 2);
    } else {
        copy_short_rows(out, out_step, in, in_step, 1, rows, 1);
    }
}

void tsri_reference_copy_plane(const tsri_plane *plane)
{
    const int inner = plane->extent[0] < FEW_ITEMS && plane->extent[1] > plane->extent[0] ? 1 : 0;
    const int outer = 1 - inner;
    const int64_t *in_stride = plane->in_stride;
    const int64_t *out_stride = plane->out_stride;
    /* Where successive passes share cache lines, keep the passes short. */
    const bool transposed =
        inner == 1 || tsri_stride_length(in_stride[1]) < tsri_stride_length(in_stride[0]);
    const int64_t strip = transposed ? STRIP_ITEMS : plane->extent[inner];
    for (int64_t start = 0; start < plane->extent[inner]; start += strip) {
        char *out = plane->out + start * out_stride[inner];
        const char *in = plane->in + start * in_stride[inner];
        const int64_t count = TSRI_MIN(strip, plane->extent[inner] - start);
        for (int64_t i = 0; i < plane->extent[outer]; i++)
            tsri_reference_copy_rows(out + i * out_stride[outer], out_stride[inner],
                                     in + i * in_stride[outer], in_stride[inner], plane->size,
                                     count);
    }
}
