/* Times the host's quantisation kernels beside a memcpy() of the wide matrix, in turns, on one
 * core. Each figure is the kernel's best time over memcpy()'s.
 *
 * Usage: bench_block_kernels [PART_OF_A_CASE_NAME] */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "block_cases.h"

enum {
    LARGE_BYTES = 128 << 20,
    LARGE_COLUMNS = 4096,
    SMALL_BYTES = 256 << 10,
    SMALL_COLUMNS = 512,
    SAMPLE_BYTES = 16 << 20, /* A smaller task is repeated. */
    ROUNDS = 3
};

typedef struct bench {
    block_buffers buffers;
    char *copy; /* Takes what memcpy() and dequantising write. */
    double copy_rate;
} bench;

/* Values from 2^-12 to 2^-4, whether they are read as bf16 or as f32. */
static void fill(char *data)
{
    for (uint64_t at = 0; at < LARGE_BYTES; at += 8) {
        const uint64_t bits = (tsri_hash(0, at) & 0x83ff83ff83ff83ff) + 0x3980398039803980;
        memcpy(data + at, &bits, sizeof bits);
    }
}

static double ratio(bench *b, const tsri_host_kernels *kernels, const tsri_block_task *task,
                    int64_t bytes)
{
    void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    const int64_t repeats = tsri_ceil_div(SAMPLE_BYTES, bytes);
    int64_t best_copy = INT64_MAX;
    int64_t best_kernel = INT64_MAX;
    for (int round = 0; round < ROUNDS; round++) {
        const int64_t start = tsri_now_ns();
        for (int64_t i = 0; i < repeats; i++)
            copy(b->copy, b->buffers.wide, (size_t)bytes);
        const int64_t middle = tsri_now_ns();
        for (int64_t i = 0; i < repeats; i++)
            tsri_host_run_blocks(kernels, task);
        const int64_t end = tsri_now_ns();
        best_copy = TSRI_MIN(best_copy, middle - start);
        best_kernel = TSRI_MIN(best_kernel, end - middle);
    }
    b->copy_rate = (double)(bytes * repeats) / (double)best_copy;
    return (double)best_kernel / (double)best_copy;
}

static void print_table(bench *b, const tsri_host_kernels *kernels, const char *filter,
                        int64_t bytes, int64_t columns)
{
    printf("%-7s %7jd KiB      maxima   quantise dequantise  memcpy, GB/s\n",
           tsri_host_kernels_name(kernels), (intmax_t)(bytes >> 10));
    for (const block_case *c = block_cases; c < block_cases + TSRI_COUNT(block_cases); c++) {
        if (!strstr(c->name, filter))
            continue;
        printf("%-24s", c->name);
        memset(b->buffers.maxima, 0, (size_t)bytes / 8);
        for (tsri_block_op op = TSRI_FIND_MAXIMA; op <= TSRI_DEQUANTIZE; op++) {
            tsri_block_task task = block_case_task(c, op, b->buffers, bytes, columns);
            if (op == TSRI_DEQUANTIZE)
                task.wide.data = b->copy;
            if (c->kind == TSR_SCHEME_INT4 && op != TSRI_DEQUANTIZE)
                printf("%7s    ", "-");
            else
                printf("%7.2f    ", ratio(b, kernels, &task, bytes));
        }
        printf("%10.1f\n", b->copy_rate);
    }
    printf("\n");
}

int main(int argc, char **argv)
{
    const size_t part = LARGE_BYTES;
    char *pool = aligned_alloc(4096, 3 * part);
    if (!pool)
        return 1;
    memset(pool, 0, 3 * part);
    fill(pool);
    char *narrow = pool + 2 * part;
    bench b = {{pool, narrow, narrow + part / 2, narrow + part / 4 * 3}, pool + part, 0};
    for (int index = 1; tsri_host_kernels_at(index); index++) {
        const char *filter = argc > 1 ? argv[1] : "";
        print_table(&b, tsri_host_kernels_at(index), filter, LARGE_BYTES, LARGE_COLUMNS);
        print_table(&b, tsri_host_kernels_at(index), filter, SMALL_BYTES, SMALL_COLUMNS);
    }
    free(pool);
    return 0;
}
