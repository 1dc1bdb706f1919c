/* Times each of Tessera's ways to enqueue a collective beside the plain NCCL call.
 *
 *     mpirun -np 2 bench_enqueue [SAMPLES]
 *
 * A sample is one call on an idle stream, after a barrier. It has two times: until the call
 * returns, and until the stream has finished. Each figure is the median over the samples of the
 * slowest rank's time. The ways take turns, and each is verified before it is timed.
 * `native_reductions` is on, so that every way does the same arithmetic. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <tessera/cuda.h>
#include <tessera/mpi.h>
#include <tessera/tessera.h>

enum {
    DEFAULT_SAMPLES = 31,
    MAX_SAMPLES = 1001,
    MAX_RANKS = 64, /* Up to here, sums of the inputs are exact in bf16. */
    DEADLINE_SECONDS = 30
};

typedef enum way {
    PLAIN_NCCL,
    EXECUTOR,
    RESHARD,
    CHECK_ONCE,
    COLLECTIVE,
    UNCHECKED,
    WAY_COUNT
} way;
static const char *const way_names[] = {"NCCL",       "executor",   "tsr_reshard",
                                        "check_once", "collective", "unchecked"};

typedef struct team {
    int rank;
    int size;
    int samples;
    cudaStream_t stream;
    ncclComm_t comm; /* A blocking one, as an application would make. */
    tsr_context *context;
    tsr_group *group;
    tsr_mesh *mesh;
} team;

/* One row of the table. The longer buffer has a block of `count` elements for each rank. */
typedef struct problem {
    const team *team;
    tsr_collective collective;
    tsr_dtype dtype;
    size_t count;
    size_t input_count;
    size_t output_count;
    void *input;
    void *output;
    void *host; /* As long as the longer buffer. */
    tsr_layout *from;
    tsr_layout *to;
    tsr_move move;
    tsr_executor *executor;
} problem;

static void require(bool ok, const char *message)
{
    if (!ok) {
        fprintf(stderr, "bench_enqueue: %s\n", message);
        MPI_Abort(MPI_COMM_WORLD, 1);
        exit(1);
    }
}

static void check(tsr_status status)
{
    if (status != TSR_OK)
        require(false, tsr_last_error());
}

static void check_cuda(cudaError_t error)
{
    if (error != cudaSuccess)
        require(false, cudaGetErrorString(error));
}

static void check_nccl(ncclResult_t result)
{
    if (result != ncclSuccess)
        require(false, ncclGetErrorString(result));
}

static void call_nccl(const problem *p)
{
    const team *t = p->team;
    const ncclDataType_t type = p->dtype == TSR_F32 ? ncclFloat32 : ncclBfloat16;
    const size_t block = p->count * tsr_dtype_size(p->dtype);
    switch (p->collective) {
    case TSR_ALL_GATHER:
        check_nccl(ncclAllGather(p->input, p->output, p->count, type, t->comm, t->stream));
        break;
    case TSR_REDUCE_SCATTER:
        check_nccl(
            ncclReduceScatter(p->input, p->output, p->count, type, ncclSum, t->comm, t->stream));
        break;
    case TSR_ALL_REDUCE:
        check_nccl(
            ncclAllReduce(p->input, p->output, p->input_count, type, ncclSum, t->comm, t->stream));
        break;
    default:
        check_nccl(ncclGroupStart());
        for (int peer = 0; peer < t->size; peer++) {
            const size_t at = (size_t)peer * block;
            check_nccl(ncclSend((char *)p->input + at, p->count, type, peer, t->comm, t->stream));
            check_nccl(ncclRecv((char *)p->output + at, p->count, type, peer, t->comm, t->stream));
        }
        check_nccl(ncclGroupEnd());
    }
}

static tsr_status call_collective(const problem *p, bool unchecked)
{
    tsr_group *group = p->team->group;
    const int64_t count = (int64_t)p->count;
    tsr_collective_opts opts = TSR_COLLECTIVE_OPTS_INIT;
    opts.memory = TSR_MEMORY_CUDA;
    opts.stream = p->team->stream;
    opts.unchecked = unchecked;
    opts.native_reductions = true;
    switch (p->collective) {
    case TSR_ALL_GATHER:
        return tsr_all_gather(group, p->input, p->output, count, p->dtype, &opts);
    case TSR_REDUCE_SCATTER:
        return tsr_reduce_scatter(group, p->input, p->output, count, p->dtype, TSR_SUM, &opts);
    case TSR_ALL_REDUCE:
        return tsr_all_reduce(group, p->input, p->output, (int64_t)p->input_count, p->dtype,
                              TSR_SUM, &opts);
    default:
        return tsr_all_to_all(group, p->input, p->output, count, p->dtype, &opts);
    }
}

static void enqueue(const problem *p, way w)
{
    const tsr_buffers buffers = {p->input, p->output};
    if (w == PLAIN_NCCL) {
        call_nccl(p);
    } else if (w == EXECUTOR) {
        check(tsr_executor_start(p->executor, &buffers, p->team->stream));
    } else if (w == RESHARD || w == CHECK_ONCE) {
        tsr_reshard_opts opts = TSR_RESHARD_OPTS_INIT;
        opts.memory = TSR_MEMORY_CUDA;
        opts.stream = p->team->stream;
        opts.native_reductions = true;
        opts.check_once = w == CHECK_ONCE;
        check(tsr_reshard(p->team->context, 1, &p->move, &buffers, &opts));
    } else {
        check(call_collective(p, w == UNCHECKED));
    }
}

/* From 0 to 3. */
static float input_value(size_t rank, size_t index)
{
    return (float)((index * MAX_RANKS + rank + 1) * 0x9e3779b97f4a7c15u >> 62);
}

static float output_value(const problem *p, size_t index)
{
    const size_t own_block = (size_t)p->team->rank * p->count;
    if (p->collective == TSR_ALL_GATHER)
        return input_value(index / p->count, index % p->count);
    if (p->collective == TSR_ALL_TO_ALL)
        return input_value(index / p->count, own_block + index % p->count);
    float sum = 0;
    for (int rank = 0; rank < p->team->size; rank++)
        sum += input_value((size_t)rank, index + (p->collective == TSR_ALL_REDUCE ? 0 : own_block));
    return sum;
}

/* The bytes of an exact value. On a little-endian host, bf16 is the last two of an f32. */
static const void *element_bytes(const float *value, size_t size)
{
    return (const char *)(value + 1) - size;
}

static void fill_input(const problem *p)
{
    const size_t size = tsr_dtype_size(p->dtype);
    for (size_t i = 0; i < p->input_count; i++) {
        const float value = input_value((size_t)p->team->rank, i);
        memcpy((char *)p->host + i * size, element_bytes(&value, size), size);
    }
    check_cuda(cudaMemcpyAsync(p->input, p->host, p->input_count * size, cudaMemcpyHostToDevice,
                               p->team->stream));
    check_cuda(cudaStreamSynchronize(p->team->stream));
}

/* This also makes the connections and fills the caches. */
static void verify(const problem *p, way w)
{
    const size_t size = tsr_dtype_size(p->dtype);
    check_cuda(cudaMemsetAsync(p->output, 0xff, p->output_count * size, p->team->stream));
    enqueue(p, w);
    check(tsr_context_wait_stream(p->team->context, p->team->stream));
    check_cuda(cudaMemcpy(p->host, p->output, p->output_count * size, cudaMemcpyDeviceToHost));
    for (size_t i = 0; i < p->output_count; i++) {
        const float value = output_value(p, i);
        if (memcmp((char *)p->host + i * size, element_bytes(&value, size), size) != 0)
            check(tsr_fail(TSR_ERR_MISMATCH, "%s by %s: element %zu is wrong on rank %d",
                           tsr_collective_name(p->collective), way_names[w], i, p->team->rank));
    }
}

/* Describes the collective as the move of a matrix with a row for each rank. */
static void prepare_move(problem *p)
{
    const team *t = p->team;
    const bool exchanges = p->collective == TSR_ALL_TO_ALL;
    const bool reduces = !exchanges && p->collective != TSR_ALL_GATHER;
    const int64_t shape[] = {t->size, (int64_t)(exchanges ? p->input_count : p->count)};
    const tsr_placement from = reduces ? tsr_partial(TSR_SUM) : tsr_shard(0);
    tsr_placement to = exchanges ? tsr_shard(1) : tsr_replicate();
    if (p->collective == TSR_REDUCE_SCATTER)
        to = tsr_shard(0);
    check(tsr_layout_create(t->mesh, 2, shape, 1, &from, NULL, &p->from));
    check(tsr_layout_create(t->mesh, 2, shape, 1, &to, NULL, &p->to));
    p->move = (tsr_move){.from = p->from, .to = p->to, .dtype = p->dtype};

    tsr_plan *plan;
    tsr_plan_opts plan_opts = TSR_PLAN_OPTS_INIT;
    plan_opts.native_reductions = true;
    check(tsr_context_fill_plan_opts(t->context, &plan_opts));
    check(tsr_plan_create(1, &p->move, &plan_opts, &plan));
    tsr_executor_opts opts = TSR_EXECUTOR_OPTS_INIT;
    opts.memory = TSR_MEMORY_CUDA;
    check(tsr_executor_create(t->context, plan, &opts, &p->executor));
    tsr_plan_destroy(plan);
}

static problem open_problem(const team *t, tsr_collective collective, tsr_dtype dtype, size_t bytes)
{
    const size_t count = bytes / tsr_dtype_size(dtype) / (size_t)t->size;
    const size_t all = count * (size_t)t->size;
    problem p = {.team = t,
                 .collective = collective,
                 .dtype = dtype,
                 .count = count,
                 .input_count = collective == TSR_ALL_GATHER ? count : all,
                 .output_count = collective == TSR_REDUCE_SCATTER ? count : all,
                 .host = malloc(bytes)};
    require(p.host != NULL, "out of memory");
    check_cuda(cudaMalloc(&p.input, bytes));
    check_cuda(cudaMalloc(&p.output, bytes));
    fill_input(&p);
    prepare_move(&p);
    return p;
}

static void close_problem(problem *p)
{
    tsr_executor_destroy(p->executor);
    tsr_layout_destroy(p->from);
    tsr_layout_destroy(p->to);
    check_cuda(cudaFree(p->input));
    check_cuda(cudaFree(p->output));
    free(p->host);
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Collective. */
static double median_microseconds(double *seconds, int count)
{
    MPI_Allreduce(MPI_IN_PLACE, seconds, count, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    qsort(seconds, (size_t)count, sizeof *seconds, by_value);
    return 1e6 * seconds[count / 2];
}

static void print_row(const team *t, tsr_collective collective, tsr_dtype dtype, size_t bytes)
{
    static double returned[WAY_COUNT][MAX_SAMPLES];
    static double finished[WAY_COUNT][MAX_SAMPLES];
    problem p = open_problem(t, collective, dtype, bytes);
    for (way w = 0; w < WAY_COUNT; w++)
        verify(&p, w);
    for (int i = 0; i < t->samples; i++) {
        for (way w = 0; w < WAY_COUNT; w++) {
            MPI_Barrier(MPI_COMM_WORLD);
            const double start = MPI_Wtime();
            enqueue(&p, w);
            returned[w][i] = MPI_Wtime() - start;
            check_cuda(cudaStreamSynchronize(t->stream));
            finished[w][i] = MPI_Wtime() - start;
        }
    }
    check(tsr_context_status(t->context));
    close_problem(&p);

    if (t->rank == 0)
        printf("%-14s %-4s %7zu", tsr_collective_name(collective), tsr_dtype_name(dtype), bytes);
    for (way w = 0; w < WAY_COUNT; w++) {
        const double host = median_microseconds(returned[w], t->samples);
        const double whole = median_microseconds(finished[w], t->samples);
        if (t->rank == 0)
            printf(" %8.1f %7.0f%s", host, whole, w + 1 < WAY_COUNT ? "" : "\n");
    }
}

static void print_heading(const team *t)
{
    int version;
    struct cudaDeviceProp device;
    check_nccl(ncclGetVersion(&version));
    check_cuda(cudaGetDeviceProperties(&device, 0));
    printf("%d ranks, %s, NCCL %d\n", t->size, device.name, version);
    printf("Microseconds until the call returns, and until the stream has finished\n%27s", "bytes");
    for (way w = 0; w < WAY_COUNT; w++)
        printf(" %16s", way_names[w]);
    printf("\n");
}

static void open_team(team *t)
{
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    opts.timeout_seconds = DEADLINE_SECONDS;
    check(tsr_context_create_mpi(MPI_COMM_WORLD, &opts, &t->context));
    tsr_cuda_opts cuda_opts = TSR_CUDA_OPTS_INIT;
    cuda_opts.transport = TSR_CUDA_NCCL;
    cuda_opts.choose_device = true;
    check(tsr_context_enable_cuda(t->context, &cuda_opts));
    check(tsr_context_group(t->context, NULL, TSR_ALL_AXES, &t->group));
    check(tsr_mesh_create(1, &t->size, NULL, NULL, &t->mesh));
    check_cuda(cudaStreamCreateWithFlags(&t->stream, cudaStreamNonBlocking));

    ncclUniqueId id;
    if (t->rank == 0)
        check_nccl(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    check_nccl(ncclCommInitRank(&t->comm, t->size, id, t->rank));
}

static void close_team(team *t)
{
    check_nccl(ncclCommDestroy(t->comm));
    tsr_mesh_destroy(t->mesh);
    tsr_context_destroy(t->context);
    check_cuda(cudaStreamDestroy(t->stream));
}

int main(int argc, char **argv)
{
    static const struct {
        tsr_collective collective;
        tsr_dtype dtype;
    } rows[] = {{TSR_ALL_REDUCE, TSR_F32},     {TSR_ALL_REDUCE, TSR_BF16},
                {TSR_REDUCE_SCATTER, TSR_F32}, {TSR_REDUCE_SCATTER, TSR_BF16},
                {TSR_ALL_GATHER, TSR_BF16},    {TSR_ALL_TO_ALL, TSR_BF16}};
    static const size_t sizes[] = {8 << 10, 1 << 20};

    MPI_Init(&argc, &argv);
    team t = {0};
    MPI_Comm_rank(MPI_COMM_WORLD, &t.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &t.size);
    char *end = NULL;
    const long samples = argc > 1 ? strtol(argv[1], &end, 10) : DEFAULT_SAMPLES;
    if (argc > 2 || (end && *end) || samples < 1 || samples > MAX_SAMPLES || t.size > MAX_RANKS)
        check(tsr_fail(TSR_ERR_INVALID, "takes 1 to %d samples, on at most %d ranks", MAX_SAMPLES,
                       MAX_RANKS));
    t.samples = (int)samples;

    open_team(&t);
    if (t.rank == 0)
        print_heading(&t);
    for (size_t size = 0; size < sizeof sizes / sizeof *sizes; size++)
        for (size_t row = 0; row < sizeof rows / sizeof *rows; row++)
            print_row(&t, rows[row].collective, rows[row].dtype, sizes[size]);
    if (t.rank == 0)
        printf("Every way was verified on every rank.\n");
    close_team(&t);
    MPI_Finalize();
    return 0;
}
