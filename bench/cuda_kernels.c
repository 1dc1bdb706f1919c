/* Times the CUDA kernels beside the runtime's own copies. Rates count bytes read plus bytes
 * written, on buffers far larger than the cache; each is also a share of cudaMemcpyAsync()'s. */
#include <stdio.h>
#include <stdlib.h>

#include <cuda_runtime_api.h>

#include "block_cases.h"
#include "kernels/cuda/batch.h"

enum {
    BOX_BYTES = 256 << 20,
    MAX_INPUTS = 8,
    POOL_BOXES = MAX_INPUTS + 4, /* Room for the output and for one operand with gaps. */
    SAMPLES = 9,
    RUNS_PER_SAMPLE = 4,
    RUNS_PER_SMALL_SAMPLE = 200
};

typedef struct bench {
    cudaStream_t stream;
    cudaEvent_t start;
    cudaEvent_t stop;
    char *out; /* Two boxes long. */
    char *in;  /* The rest of the pool. */
    double copy_rate;
    int box_count; /* The task is run so many times in one batch, each further on. */
    tsri_task task;
    tsri_view inputs[MAX_INPUTS];
    tsri_reduction reduction;
    tsri_block_task blocks;
    tsri_cuda_batch batch;
} bench;

static void check(cudaError_t error)
{
    if (error != cudaSuccess) {
        fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
        exit(1);
    }
}

static void check_status(tsr_status status)
{
    if (status != TSR_OK) {
        fprintf(stderr, "%s\n", tsr_last_error());
        exit(1);
    }
}

static void run_kernel(bench *b)
{
    tsri_task task = b->task;
    tsri_cuda_batch_begin(&b->batch, b->stream);
    for (int i = 0; i < b->box_count; i++) {
        check_status(tsri_cuda_batch_add(&b->batch, &task));
        task.out.data += task.extent[0] * task.out.stride[0];
    }
    check_status(tsri_cuda_batch_flush(&b->batch));
}

static void run_memcpy(bench *b)
{
    check(cudaMemcpyAsync(b->out, b->in, BOX_BYTES, cudaMemcpyDeviceToDevice, b->stream));
}

static void run_memcpy_2d(bench *b)
{
    const tsri_task *task = &b->task;
    for (int i = 0; i < b->box_count; i++)
        check(cudaMemcpy2DAsync(task->out.data + i * task->extent[0] * task->out.stride[0],
                                task->out.stride[0], task->inputs[0].data,
                                task->inputs[0].stride[0], task->extent[1] * task->out.stride[1],
                                task->extent[0], cudaMemcpyDeviceToDevice, b->stream));
}

static int by_value(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* The median time of a run among others on the stream. */
static double seconds(bench *b, void (*run)(bench *), int runs)
{
    float milliseconds[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        run(b);
        check(cudaEventRecord(b->start, b->stream));
        for (int k = 0; k < runs; k++)
            run(b);
        check(cudaEventRecord(b->stop, b->stream));
        check(cudaEventSynchronize(b->stop));
        check(cudaEventElapsedTime(&milliseconds[i], b->start, b->stop));
    }
    qsort(milliseconds, SAMPLES, sizeof *milliseconds, by_value);
    return milliseconds[SAMPLES / 2] * 1e-3 / runs;
}

static void print_share(bench *b, void (*run)(bench *))
{
    const tsri_task *task = &b->task;
    const size_t element_bytes =
        task->input_count * tsr_dtype_size(task->in_dtype) + tsr_dtype_size(task->out_dtype);
    const double bytes = (double)(task->extent[0] * task->extent[1]) * (double)element_bytes;
    printf(" %6.0f%%", 100 * bytes / seconds(b, run, RUNS_PER_SAMPLE) / b->copy_rate);
}

/* A copy, or a sum of several inputs, over dense rows. */
static void set_task(bench *b, tsr_dtype dtype, int input_count, int64_t row_bytes)
{
    const int64_t size = (int64_t)tsr_dtype_size(dtype);
    b->box_count = 1;
    b->reduction = (tsri_reduction){1, {{TSR_SUM, input_count}}};
    b->task = (tsri_task){.ndim = 2,
                          .input_count = input_count,
                          .extent = {BOX_BYTES / row_bytes, row_bytes / size},
                          .out = {b->out, {row_bytes, size}},
                          .inputs = b->inputs,
                          .reduction = input_count > 1 ? &b->reduction : NULL,
                          .in_dtype = dtype,
                          .result_dtype = dtype,
                          .out_dtype = dtype};
    for (int i = 0; i < input_count; i++)
        b->inputs[i] = (tsri_view){b->in + (size_t)(i + (i > 0)) * BOX_BYTES, {row_bytes, size}};
}

/* One operand is the left half of a matrix: the output of an unpack, or else the first input. */
static void print_by_row(bench *b, const char *name, tsr_dtype dtype, int input_count, bool unpack,
                         void (*run)(bench *))
{
    static const int64_t row_bytes[] = {16, 64, 256, 1024, 4096, 28672, 1 << 20};
    printf("%-26s", name);
    for (size_t i = 0; i < sizeof row_bytes / sizeof *row_bytes; i++) {
        if (!run) {
            printf(" %7lld", (long long)row_bytes[i]);
            continue;
        }
        set_task(b, dtype, input_count, row_bytes[i]);
        (unpack ? &b->task.out : &b->inputs[0])->stride[0] *= 2;
        print_share(b, run);
    }
    printf("\n");
}

static void print_rows(bench *b)
{
    print_by_row(b, "bytes in a row", TSR_F32, 0, false, NULL);
    print_by_row(b, "pack", TSR_F32, 1, false, run_kernel);
    print_by_row(b, "pack, cudaMemcpy2DAsync", TSR_F32, 1, false, run_memcpy_2d);
    print_by_row(b, "unpack", TSR_F32, 1, true, run_kernel);
    print_by_row(b, "unpack, cudaMemcpy2DAsync", TSR_F32, 1, true, run_memcpy_2d);
    for (int narrow = 0; narrow < 2; narrow++) {
        const tsr_dtype dtype = narrow ? TSR_BF16 : TSR_F32;
        for (int count = 2; count <= MAX_INPUTS; count += count < 4 ? 1 : 4) {
            char name[32];
            snprintf(name, sizeof name, "sum of %d %s", count, tsr_dtype_name(dtype));
            print_by_row(b, name, dtype, count, false, run_kernel);
        }
    }
}

static void print_other_tasks(bench *b)
{
    static const struct {
        const char *name;
        tsr_dtype in, out;
        int input_count;
        tsr_op op;
        int shift; /* Elements by which the first input is out of line. */
        bool transposed;
    } cases[] = {
        {"fill", TSR_F32, TSR_F32, .input_count = 0},
        {"cast f32 to bf16", TSR_F32, TSR_BF16, .input_count = 1},
        {"cast bf16 to f32", TSR_BF16, TSR_F32, .input_count = 1},
        {"cast bf16 to f8e4m3", TSR_BF16, TSR_F8E4M3, .input_count = 1},
        {"average of 3 f16", TSR_F16, TSR_F16, 3, .op = TSR_AVG},
        {"max of 4 bf16", TSR_BF16, TSR_BF16, 4, .op = TSR_MAX},
        {"sum of 4 f64", TSR_F64, TSR_F64, .input_count = 4},
        {"sum of 4 i32", TSR_I32, TSR_I32, .input_count = 4},
        {"sum of 4 u8", TSR_U8, TSR_U8, .input_count = 4},
        {"sum of 4 f32, misaligned", TSR_F32, TSR_F32, 4, .shift = 1},
        {"sum of 4 bf16, misaligned", TSR_BF16, TSR_BF16, 4, .shift = 1},
        {"copy f32, misaligned", TSR_F32, TSR_F32, 1, .shift = 1},
        {"copy bf16, misaligned", TSR_BF16, TSR_BF16, 1, .shift = 1},
        {"transpose f32", TSR_F32, TSR_F32, 1, .transposed = true},
        {"transpose bf16", TSR_BF16, TSR_BF16, 1, .transposed = true},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const int64_t in_size = (int64_t)tsr_dtype_size(cases[i].in);
        const int64_t out_size = (int64_t)tsr_dtype_size(cases[i].out);
        set_task(b, cases[i].in, cases[i].input_count, 8192 * in_size);
        b->reduction.levels[0].op = cases[i].op;
        b->task.out_dtype = cases[i].out;
        b->task.out = (tsri_view){b->out, {8192 * out_size, out_size}};
        b->inputs[0].data += cases[i].shift * in_size;
        if (cases[i].transposed)
            b->inputs[0] = (tsri_view){b->in, {in_size, b->task.extent[0] * in_size}};
        printf("%-26s", cases[i].name);
        print_share(b, run_kernel);
        printf("\n");
    }
}

static void run_blocks(bench *b)
{
    tsri_cuda_batch_begin(&b->batch, b->stream);
    check_status(tsri_cuda_batch_add_blocks(&b->batch, &b->blocks));
    check_status(tsri_cuda_batch_flush(&b->batch));
}

/* The bytes of the matrices that the task reads or writes. */
static double block_bytes(const tsri_block_task *task)
{
    const int64_t blocks = tsri_ceil_div(task->extent[0], task->block[0]);
    if (task->op == TSRI_FIND_MAXIMA)
        return BOX_BYTES + (double)(blocks * task->maxima.stride[0]);
    return BOX_BYTES +
           (double)(task->extent[0] * task->values.stride[0] + blocks * task->scales.stride[0]);
}

static void print_block_tasks(bench *b)
{
    const block_buffers buffers = {b->in, b->in + BOX_BYTES, b->in + (size_t)2 * BOX_BYTES,
                                   b->in + (size_t)3 * BOX_BYTES};
    printf("                            maxima quantise dequantise\n");
    for (const block_case *c = block_cases; c < block_cases + TSRI_COUNT(block_cases); c++) {
        printf("%-26s", c->name);
        check(cudaMemsetAsync(buffers.maxima, 0, BOX_BYTES, b->stream));
        for (tsri_block_op op = TSRI_FIND_MAXIMA; op <= TSRI_DEQUANTIZE; op++) {
            b->blocks = block_case_task(c, op, buffers, BOX_BYTES, 4096);
            if (op == TSRI_DEQUANTIZE)
                b->blocks.wide.data = b->out;
            if (c->kind == TSR_SCHEME_INT4 && op != TSRI_DEQUANTIZE)
                printf(" %7s ", "-");
            else
                printf(" %6.0f%% ", 100 * block_bytes(&b->blocks) /
                                        seconds(b, run_blocks, RUNS_PER_SAMPLE) / b->copy_rate);
        }
        printf("\n");
    }
}

static void print_small_steps(bench *b)
{
    printf("boxes of 4 KiB in a step    kernel  cudaMemcpy2DAsync for each (microseconds)\n");
    for (int count = 1; count <= 256; count *= 4) {
        set_task(b, TSR_F32, 1, 256);
        b->task.extent[0] = 16;
        b->inputs[0].stride[0] *= 2;
        b->box_count = count;
        printf("%-26d %7.1f", count, 1e6 * seconds(b, run_kernel, RUNS_PER_SMALL_SAMPLE));
        printf(" %7.1f\n", 1e6 * seconds(b, run_memcpy_2d, RUNS_PER_SMALL_SAMPLE / count + 1));
    }
}

/* Random values that are ordinary numbers in every floating-point type. */
static void fill_pool(char *pool)
{
    static uint16_t values[1 << 20];
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        values[i] = (uint16_t)(0x3c00 | (rand() & 0x83ff));
    for (size_t at = 0; at < (size_t)POOL_BOXES * BOX_BYTES; at += sizeof values)
        check(cudaMemcpy(pool + at, at ? pool : (char *)values, sizeof values, cudaMemcpyDefault));
    check(cudaDeviceSynchronize());
}

int main(void)
{
    static bench b;
    struct cudaDeviceProp device;
    check(cudaGetDeviceProperties(&device, 0));
    check(cudaStreamCreateWithFlags(&b.stream, cudaStreamNonBlocking));
    check(cudaEventCreate(&b.start));
    check(cudaEventCreate(&b.stop));
    check(cudaMalloc((void **)&b.out, (size_t)POOL_BOXES * BOX_BYTES));
    b.in = b.out + (size_t)2 * BOX_BYTES;
    fill_pool(b.out);
    check_status(tsri_cuda_preload_kernels());

    b.copy_rate = 2.0 * BOX_BYTES / seconds(&b, run_memcpy, 10 * RUNS_PER_SAMPLE);
    printf("%s: cudaMemcpyAsync of %d MiB moves %.0f GB/s\n\n", device.name, BOX_BYTES >> 20,
           b.copy_rate * 1e-9);
    print_rows(&b);
    printf("\n");
    print_other_tasks(&b);
    printf("\n");
    print_small_steps(&b);
    printf("\n");
    print_block_tasks(&b);
    check(cudaFree(b.out));
    return 0;
}
