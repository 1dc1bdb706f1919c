/* Times the host kernels beside memcpy() of the same bytes, interleaved, on one core.
 *
 * Usage: bench_kernels [INSTRUCTION_SET [PART_OF_A_CASE_NAME [KIB...]]] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/integer.h"
#include "kernels/kernel.h"

enum {
    KIB = 1 << 10,
    MIB = 1 << 20,
    MOST_BYTES = 32 * MIB,
    STREAMING_BYTES = 8 * MIB, /* From here on the executor sets the hint. */
    ARENA_BYTES = 4 * MOST_BYTES + MIB,
    MOST_INPUTS = 16,
    MOST_SIZES = 8,
    PERIOD = 4099, /* Of the source's values. */
    ROUNDS = 5
};

enum shape {
    CONTIGUOUS,
    MISALIGNED, /* Contiguous, with each operand at its own offset in a cache line. */
    GATHER,     /* Every other row of the inputs: half of a matrix's columns. */
    SCATTER,    /* The same, of the output. */
    TRANSPOSE,  /* Nearly square, with rows of a power of two. */
    ODD_TRANSPOSE
};

/* Each is run contiguously. One marked `every_shape` is also run in all of `shapes`. */
static const struct operation {
    int inputs;
    tsr_op op;
    tsr_dtype from;
    tsr_dtype to;
    bool every_shape;
} operations[] = {
    {1, TSR_SUM, TSR_U8, TSR_U8, true},          {2, TSR_SUM, TSR_F32, TSR_F32, true},
    {2, TSR_SUM, TSR_BF16, TSR_BF16, true},      {1, TSR_SUM, TSR_F32, TSR_BF16, true},
    {0, TSR_SUM, TSR_F32, TSR_F32, false},       {16, TSR_SUM, TSR_F32, TSR_F32, false},
    {2, TSR_MAX, TSR_F32, TSR_F32, false},       {2, TSR_SUM, TSR_F64, TSR_F64, false},
    {2, TSR_SUM, TSR_I32, TSR_I32, false},       {2, TSR_SUM, TSR_F16, TSR_F16, false},
    {2, TSR_MAX, TSR_BF16, TSR_BF16, false},     {2, TSR_AVG, TSR_BF16, TSR_BF16, false},
    {4, TSR_AVG, TSR_BF16, TSR_BF16, false},     {2, TSR_SUM, TSR_F8E4M3, TSR_F8E4M3, false},
    {8, TSR_SUM, TSR_F8E4M3, TSR_F8E4M3, false}, {2, TSR_MAX, TSR_F8E4M3, TSR_F8E4M3, false},
    {2, TSR_AVG, TSR_F8E4M3, TSR_F8E4M3, false}, {2, TSR_SUM, TSR_F8E5M2, TSR_F8E5M2, false},
    {8, TSR_SUM, TSR_F8E5M2, TSR_F8E5M2, false}, {2, TSR_MAX, TSR_F8E5M2, TSR_F8E5M2, false},
    {2, TSR_AVG, TSR_F8E5M2, TSR_F8E5M2, false}, {1, TSR_SUM, TSR_BF16, TSR_F32, false},
    {1, TSR_SUM, TSR_F32, TSR_F16, false},       {1, TSR_SUM, TSR_BF16, TSR_F16, false},
    {1, TSR_SUM, TSR_F32, TSR_F8E4M3, false},    {1, TSR_SUM, TSR_F32, TSR_F8E5M2, false},
    {1, TSR_SUM, TSR_BF16, TSR_F8E4M3, false},   {1, TSR_SUM, TSR_F16, TSR_F8E5M2, false},
    {1, TSR_SUM, TSR_F8E4M3, TSR_F32, false},    {1, TSR_SUM, TSR_F8E4M3, TSR_BF16, false},
    {1, TSR_SUM, TSR_F8E5M2, TSR_F16, false},    {1, TSR_SUM, TSR_F64, TSR_F32, false},
    {1, TSR_SUM, TSR_F32, TSR_F64, false},       {1, TSR_SUM, TSR_F64, TSR_BF16, false},
    {1, TSR_SUM, TSR_I64, TSR_I32, false},       {1, TSR_SUM, TSR_I32, TSR_I64, false},
    {1, TSR_SUM, TSR_I32, TSR_F32, false},       {1, TSR_SUM, TSR_F32, TSR_I32, false},
    {1, TSR_SUM, TSR_I64, TSR_F32, false},       {1, TSR_SUM, TSR_U8, TSR_F32, false},
    {1, TSR_SUM, TSR_I8, TSR_BF16, false},       {1, TSR_SUM, TSR_F32, TSR_I8, false},
    {1, TSR_SUM, TSR_F32, TSR_BOOL, false},
};

static const struct box_shape {
    enum shape kind;
    int row_bytes; /* Of an input. */
} shapes[] = {
    {CONTIGUOUS, 0},    {MISALIGNED, 0}, {GATHER, 4},     {GATHER, 6},     {GATHER, 8},
    {GATHER, 12},       {GATHER, 16},    {GATHER, 20},    {GATHER, 28},    {GATHER, 36},
    {GATHER, 64},       {GATHER, 1004},  {GATHER, 1024},  {SCATTER, 4},    {SCATTER, 6},
    {SCATTER, 8},       {SCATTER, 12},   {SCATTER, 16},   {SCATTER, 20},   {SCATTER, 28},
    {SCATTER, 36},      {SCATTER, 64},   {SCATTER, 1004}, {SCATTER, 1024}, {TRANSPOSE, 0},
    {ODD_TRANSPOSE, 0},
};

/* Only in a transpose does the size of an element matter to a copy. */
static const tsr_dtype transposed[] = {TSR_BF16, TSR_F32, TSR_F64};

typedef struct workload {
    const tsri_host_kernels *kernels;
    const char *filter;
    int size_count;
    int64_t sizes[MOST_SIZES];
    tsr_dtype source_dtype;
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

static int64_t row_elements(struct box_shape shape, int64_t in_size, int64_t elements)
{
    if (shape.kind != TRANSPOSE && shape.kind != ODD_TRANSPOSE)
        return TSRI_MAX(1, shape.row_bytes / in_size);
    int64_t width = 2;
    while (width * width < elements)
        width *= 2;
    return shape.kind == TRANSPOSE ? width : width - width / 16 - 1;
}

/* Describes the case at about `bytes`. */
static void prepare(workload *work, const struct operation *c, struct box_shape shape,
                    int64_t bytes)
{
    const int64_t in_size = (int64_t)tsr_dtype_size(c->from);
    const int64_t out_size = (int64_t)tsr_dtype_size(c->to);
    const int64_t traffic = c->inputs * in_size + out_size;
    const int64_t width = row_elements(shape, in_size, 2 * bytes / traffic);
    const int64_t rows = TSRI_MAX(1, 2 * bytes / traffic / width);
    const int skew = shape.kind == MISALIGNED ? 12 : 0;
    for (int i = 0; i < c->inputs; i++) {
        const int64_t spacing = (int64_t)tsri_round_up((uint64_t)(2 * rows * width * in_size), 64);
        /* Not all in the same cache sets. */
        char *data = work->source + i * (spacing + 320) + (i + 1) * skew;
        work->inputs[i] = shape.kind >= TRANSPOSE
                              ? (tsri_view){data, {in_size, rows * in_size}}
                              : make_view(data, in_size, width, shape.kind == GATHER);
    }
    work->reduction = (tsri_reduction){1, {{c->op, c->inputs}}};
    work->task = (tsri_task){
        .ndim = 2,
        .input_count = c->inputs,
        .extent = {rows, width},
        .out = make_view(work->target + 3 * skew / 2, out_size, width, shape.kind == SCATTER),
        .inputs = work->inputs,
        .reduction = c->inputs > 1 ? &work->reduction : NULL,
        .in_dtype = c->from,
        .result_dtype = c->from,
        .out_dtype = c->to,
        .streaming = bytes >= STREAMING_BYTES,
    };
    work->bytes = (size_t)(rows * width * traffic / 2);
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
static void measure(const workload *work)
{
    const int calls = (int)TSRI_MAX(1, TSRI_MIN(500, 8 * MIB / work->bytes));
    double best[2] = {1e18, 1e18};
    for (int round = 0; round < 2 * ROUNDS; round++) {
        const double time = time_calls(work, round % 2 == 1, calls);
        best[round % 2] = TSRI_MIN(best[round % 2], time);
    }
    printf(" %8.0f ns %5.2fx", best[0], best[0] / best[1]);
}

static void name_case(const struct operation *c, struct box_shape shape, char *name, size_t size)
{
    static const char *const kinds[] = {"contiguous", "misaligned", "gather",
                                        "scatter",    "transpose",  "transpose odd"};
    const char *from = tsr_dtype_name(c->from);
    int at = 0;
    if (c->inputs > 1)
        at = snprintf(name, size, "%s %d %s", tsr_op_name(c->op), c->inputs, from);
    else if (c->from != c->to)
        at = snprintf(name, size, "cast %s to %s", from, tsr_dtype_name(c->to));
    else
        at = snprintf(name, size, "%s %s", c->inputs ? "copy" : "fill", from);
    at += snprintf(name + at, size - (size_t)at, ", %s", kinds[shape.kind]);
    if (shape.row_bytes)
        snprintf(name + at, size - (size_t)at, " %d B", shape.row_bytes);
}

/* Values of both signs from about 2^-10 to 2^4, so that fp8 has its share of zeros and subnormals.
 */
static void fill_source(workload *work, tsr_dtype dtype)
{
    float values[PERIOD];
    for (size_t i = 0; i < PERIOD; i++) {
        const uint64_t noise = tsri_hash(0, i);
        values[i] = (float)(int16_t)noise / (float)(2048 << (noise >> 32) % 14);
    }
    const int64_t size = (int64_t)tsr_dtype_size(dtype);
    const tsri_view input = {(char *)values, {0, sizeof(float)}};
    const tsri_task cast = {.ndim = 2,
                            .input_count = 1,
                            .extent = {ARENA_BYTES / size / PERIOD, PERIOD},
                            .out = make_view(work->source, size, PERIOD, false),
                            .inputs = &input,
                            .in_dtype = TSR_F32,
                            .out_dtype = dtype};
    tsri_host_run(tsri_host_kernels_best(), &cast);
    work->source_dtype = dtype;
}

static void run_case(workload *work, const struct operation *c, struct box_shape shape)
{
    char name[64];
    name_case(c, shape, name, sizeof name);
    if (!strstr(name, work->filter) || (size_t)shape.row_bytes % tsr_dtype_size(c->from) != 0)
        return;
    if (work->source_dtype != c->from)
        fill_source(work, c->from);
    printf("%-34s", name);
    for (int i = 0; i < work->size_count; i++) {
        prepare(work, c, shape, work->sizes[i]);
        measure(work);
    }
    printf("\n");
}

static void run_cases(workload *work)
{
    memset(work->target, 1, ARENA_BYTES);

    printf("%-34s", tsri_host_kernels_name(work->kernels));
    for (int i = 0; i < work->size_count; i++)
        printf(" %14d KiB", (int)(work->sizes[i] / KIB));
    printf("\n");
    for (size_t i = 0; i < TSRI_COUNT(operations); i++)
        for (size_t k = 0; k < (operations[i].every_shape ? TSRI_COUNT(shapes) : 1); k++)
            run_case(work, &operations[i], shapes[k]);
    for (size_t i = 0; i < TSRI_COUNT(transposed); i++) {
        const struct operation copy = {1, TSR_SUM, transposed[i], transposed[i], false};
        run_case(work, &copy, (struct box_shape){TRANSPOSE, 0});
        run_case(work, &copy, (struct box_shape){ODD_TRANSPOSE, 0});
    }
}

static const tsri_host_kernels *find_kernels(const char *name)
{
    const tsri_host_kernels *kernels = NULL;
    for (int i = 0; (kernels = tsri_host_kernels_at(i)); i++)
        if (strcmp(tsri_host_kernels_name(kernels), name) == 0)
            break;
    return kernels;
}

/* Keeps the default sizes if `count` is not positive. */
static bool read_sizes(workload *work, int count, char **words)
{
    if (count > MOST_SIZES)
        return false;
    for (int i = 0; i < count; i++) {
        char *end = NULL;
        const long kib = strtol(words[i], &end, 10);
        if (*end || kib < 1 || kib > MOST_BYTES / KIB)
            return false;
        work->sizes[i] = kib * KIB;
        work->size_count = i + 1;
    }
    return true;
}

int main(int argc, char **argv)
{
    workload work = {.kernels = argc > 1 ? find_kernels(argv[1]) : tsri_host_kernels_best(),
                     .filter = argc > 2 ? argv[2] : "",
                     .size_count = 4,
                     .sizes = {2 * KIB, 128 * KIB, 2 * MIB, MOST_BYTES}};
    if (!work.kernels) {
        fprintf(stderr, "this CPU has no kernels named \"%s\"; it has", argv[1]);
        for (int i = 0; tsri_host_kernels_at(i); i++)
            fprintf(stderr, " %s", tsri_host_kernels_name(tsri_host_kernels_at(i)));
        fprintf(stderr, "\n");
        return 2;
    }
    if (argc > 3 && !read_sizes(&work, argc - 3, argv + 3)) {
        fprintf(stderr, "give at most %d sizes, each from 1 to %d KiB\n", MOST_SIZES,
                MOST_BYTES / KIB);
        return 2;
    }
    char *memory = aligned_alloc(4096, 2 * (size_t)ARENA_BYTES);
    if (!memory) {
        fprintf(stderr, "cannot allocate %d MiB\n", 2 * (ARENA_BYTES / MIB));
        return 1;
    }
    work.source = memory;
    work.target = memory + ARENA_BYTES;
    run_cases(&work);
    free(memory);
    return 0;
}
