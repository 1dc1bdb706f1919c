/* Times the host kernels beside memcpy() of the same bytes, interleaved, on one core.
 *
 * Usage: bench_kernels [INSTRUCTION_SET [PART_OF_A_CASE_NAME]] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/integer.h"
#include "kernels/kernel.h"

enum {
    MIB = 1 << 20,
    CACHED_BYTES = MIB / 2,
    LARGE_BYTES = 32 * MIB,
    TINY_BYTES = 256,
    STREAMING_BYTES = 8 * MIB, /* From here on the executor sets the hint. */
    ARENA_BYTES = 4 * LARGE_BYTES + MIB,
    MOST_INPUTS = 16,
    ROUNDS = 7
};

enum shape {
    CONTIGUOUS,
    GATHER,  /* Every other run of `width` elements of the inputs: half of a matrix's columns. */
    SCATTER, /* The same, of the output. */
    TRANSPOSE
};

static const struct kernel_case {
    const char *name;
    enum shape shape;
    int width;
    int inputs;
    tsr_op op;
    tsr_dtype from;
    tsr_dtype to;
} cases[] = {
    {"copy", CONTIGUOUS, 1, 1, TSR_SUM, TSR_F32, TSR_F32},
    {"fill", CONTIGUOUS, 1, 0, TSR_SUM, TSR_F32, TSR_F32},
    {"gather rows of 4 B", GATHER, 1, 1, TSR_SUM, TSR_F32, TSR_F32},
    {"gather rows of 8 B", GATHER, 2, 1, TSR_SUM, TSR_F32, TSR_F32},
    {"gather rows of 16 B", GATHER, 4, 1, TSR_SUM, TSR_F32, TSR_F32},
    {"gather rows of 28 B", GATHER, 7, 1, TSR_SUM, TSR_F32, TSR_F32},
    {"gather rows of 64 B", GATHER, 16, 1, TSR_SUM, TSR_F32, TSR_F32},
    {"gather rows of 1,004 B", GATHER, 251, 1, TSR_SUM, TSR_F32, TSR_F32},
    {"gather rows of 8 KiB", GATHER, 2048, 1, TSR_SUM, TSR_F32, TSR_F32},
    {"scatter rows of 4 B", SCATTER, 1, 1, TSR_SUM, TSR_F32, TSR_F32},
    {"scatter rows of 16 B", SCATTER, 4, 1, TSR_SUM, TSR_F32, TSR_F32},
    {"scatter rows of 64 B", SCATTER, 16, 1, TSR_SUM, TSR_F32, TSR_F32},
    {"scatter rows of 1,004 B", SCATTER, 251, 1, TSR_SUM, TSR_F32, TSR_F32},
    {"transpose f32", TRANSPOSE, 512, 1, TSR_SUM, TSR_F32, TSR_F32},
    {"transpose f32, odd", TRANSPOSE, 501, 1, TSR_SUM, TSR_F32, TSR_F32},
    {"transpose bf16", TRANSPOSE, 1024, 1, TSR_SUM, TSR_BF16, TSR_BF16},
    {"transpose u8", TRANSPOSE, 1024, 1, TSR_SUM, TSR_U8, TSR_U8},
    {"transpose f32 to bf16", TRANSPOSE, 512, 1, TSR_SUM, TSR_F32, TSR_BF16},
    {"sum 2 f32", CONTIGUOUS, 1, 2, TSR_SUM, TSR_F32, TSR_F32},
    {"sum 2 f32, rows of 16 B", GATHER, 4, 2, TSR_SUM, TSR_F32, TSR_F32},
    {"sum 2 f32, rows of 64 B", GATHER, 16, 2, TSR_SUM, TSR_F32, TSR_F32},
    {"sum 2 f32, rows of 1,004 B", GATHER, 251, 2, TSR_SUM, TSR_F32, TSR_F32},
    {"sum 16 f32", CONTIGUOUS, 1, 16, TSR_SUM, TSR_F32, TSR_F32},
    {"max 2 f32", CONTIGUOUS, 1, 2, TSR_MAX, TSR_F32, TSR_F32},
    {"sum 2 f64", CONTIGUOUS, 1, 2, TSR_SUM, TSR_F64, TSR_F64},
    {"sum 2 i32", CONTIGUOUS, 1, 2, TSR_SUM, TSR_I32, TSR_I32},
    {"sum 2 bf16", CONTIGUOUS, 1, 2, TSR_SUM, TSR_BF16, TSR_BF16},
    {"average 4 bf16", CONTIGUOUS, 1, 4, TSR_AVG, TSR_BF16, TSR_BF16},
    {"sum 2 f16", CONTIGUOUS, 1, 2, TSR_SUM, TSR_F16, TSR_F16},
    {"sum 2 f8e4m3", CONTIGUOUS, 1, 2, TSR_SUM, TSR_F8E4M3, TSR_F8E4M3},
    {"sum 2 f8e5m2", CONTIGUOUS, 1, 2, TSR_SUM, TSR_F8E5M2, TSR_F8E5M2},
    {"cast f32 to bf16", CONTIGUOUS, 1, 1, TSR_SUM, TSR_F32, TSR_BF16},
    {"cast bf16 to f32", CONTIGUOUS, 1, 1, TSR_SUM, TSR_BF16, TSR_F32},
    {"cast bf16 to f16", CONTIGUOUS, 1, 1, TSR_SUM, TSR_BF16, TSR_F16},
    {"cast f32 to f8e4m3", CONTIGUOUS, 1, 1, TSR_SUM, TSR_F32, TSR_F8E4M3},
    {"cast bf16 to f8e4m3", CONTIGUOUS, 1, 1, TSR_SUM, TSR_BF16, TSR_F8E4M3},
    {"cast f8e4m3 to bf16", CONTIGUOUS, 1, 1, TSR_SUM, TSR_F8E4M3, TSR_BF16},
    {"cast f64 to f32", CONTIGUOUS, 1, 1, TSR_SUM, TSR_F64, TSR_F32},
    {"cast i64 to i32", CONTIGUOUS, 1, 1, TSR_SUM, TSR_I64, TSR_I32},
};

typedef struct workload {
    const tsri_host_kernels *kernels;
    char *source;
    char *target;
    tsri_view inputs[MOST_INPUTS];
    tsri_reduction reduction;
    tsri_task task;
    size_t bytes; /* The size of a memcpy() that reads plus writes as much as the task. */
} workload;

static tsri_view make_view(char *data, int64_t size, int64_t width, bool gaps)
{
    return (tsri_view){data, {width * size * (gaps ? 2 : 1), size}};
}

/* Describes the case at about `bytes`. Returns false if that is less than one row. */
static bool prepare(workload *work, const struct kernel_case *c, int64_t bytes)
{
    const int64_t in_size = (int64_t)tsr_dtype_size(c->from);
    const int64_t out_size = (int64_t)tsr_dtype_size(c->to);
    const int64_t width = c->shape == TRANSPOSE && bytes == LARGE_BYTES ? 8 * c->width : c->width;
    const int64_t row_traffic = width * (c->inputs * in_size + out_size);
    const int64_t rows = 2 * bytes / row_traffic;
    for (int i = 0; i < c->inputs; i++) {
        const int64_t spacing = (int64_t)tsri_round_up((uint64_t)(2 * rows * width * in_size), 64);
        char *data = work->source + i * (spacing + 320); /* Not all in the same cache sets. */
        work->inputs[i] = c->shape == TRANSPOSE
                              ? (tsri_view){data, {in_size, rows * in_size}}
                              : make_view(data, in_size, width, c->shape == GATHER);
    }
    work->reduction = (tsri_reduction){1, {{c->op, c->inputs}}};
    work->task = (tsri_task){
        .ndim = 2,
        .input_count = c->inputs,
        .extent = {rows, width},
        .out = make_view(work->target, out_size, width, c->shape == SCATTER),
        .inputs = work->inputs,
        .reduction = c->inputs > 1 ? &work->reduction : NULL,
        .in_dtype = c->from,
        .result_dtype = c->from,
        .out_dtype = c->to,
        .streaming = bytes >= STREAMING_BYTES,
    };
    work->bytes = (size_t)(rows * row_traffic / 2);
    return rows > 0;
}

/* Nanoseconds a call, after one that warms the cache. */
static double time_calls(const workload *work, bool use_memcpy, int calls)
{
    int64_t start = 0;
    for (int i = -1; i < calls; i++) {
        if (i == 0)
            start = tsri_now_ns();
        if (use_memcpy)
            memcpy(work->target, work->source, work->bytes);
        else
            tsri_host_run(work->kernels, &work->task);
        __asm__ volatile("" ::: "memory");
    }
    return (double)(tsri_now_ns() - start) / calls;
}

/* Prints the best round of the kernel, and its ratio to the best round of memcpy(). */
static void measure(workload *work, const struct kernel_case *c, int64_t bytes)
{
    if (!prepare(work, c, bytes)) {
        printf(" %18s", "");
        return;
    }
    const int calls = (int)TSRI_MAX(1, TSRI_MIN(2000, 8 * MIB / bytes));
    double best[2] = {1e18, 1e18};
    for (int round = 0; round < 2 * ROUNDS; round++) {
        const double time = time_calls(work, round % 2 == 1, calls);
        best[round % 2] = TSRI_MIN(best[round % 2], time);
    }
    if (bytes == TINY_BYTES)
        printf(" %15.0f ns", best[0]);
    else
        printf(" %6.1f GB/s %5.2fx", (double)work->bytes / best[0], best[0] / best[1]);
}

static const tsri_host_kernels *find_kernels(const char *name)
{
    const tsri_host_kernels *kernels = NULL;
    for (int i = 0; (kernels = tsri_host_kernels_at(i)); i++)
        if (strcmp(tsri_host_kernels_name(kernels), name) == 0)
            break;
    return kernels;
}

static void measure_all(workload *work, const char *filter)
{
    /* Bytes that make normal numbers in every floating-point type. */
    for (size_t i = 0; i < ARENA_BYTES; i++)
        work->source[i] = (char)(0x30 + tsri_hash(0, i % 4099) % 16);
    memset(work->target, 1, ARENA_BYTES);
    printf("%-27s %18s %18s %18s\n", tsri_host_kernels_name(work->kernels), "256 B", "512 KiB",
           "32 MiB");
    for (size_t i = 0; i < TSRI_COUNT(cases); i++) {
        if (!strstr(cases[i].name, filter))
            continue;
        printf("%-27s", cases[i].name);
        measure(work, &cases[i], TINY_BYTES);
        measure(work, &cases[i], CACHED_BYTES);
        measure(work, &cases[i], LARGE_BYTES);
        printf("\n");
    }
}

int main(int argc, char **argv)
{
    workload work = {.kernels = argc > 1 ? find_kernels(argv[1]) : tsri_host_kernels_best()};
    if (!work.kernels) {
        fprintf(stderr, "this CPU has no kernels named \"%s\"; try reference, avx2 or avx512\n",
                argv[1]);
        return 2;
    }
    char *memory = aligned_alloc(4096, 2 * (size_t)ARENA_BYTES);
    if (!memory) {
        fprintf(stderr, "cannot allocate %d MiB\n", 2 * (ARENA_BYTES / MIB));
        return 1;
    }
    work.source = memory;
    work.target = memory + ARENA_BYTES;
    measure_all(&work, argc > 2 ? argv[2] : "");
    free(memory);
    return 0;
}
