#include "matmul_cuda.h"

#include <cublas_v2.h>

#include <tessera/cuda.h>

#include "launch.h"

#define TRY_CUDA(call)                                                                             \
    do {                                                                                           \
        const int code = (int)(call);                                                              \
        if (code != 0)                                                                             \
            return tsr_fail(TSR_ERR_SYSTEM, "%s gave %d", #call, code);                            \
    } while (0)

typedef struct gpu_work {
    cudaStream_t stream;
    cublasHandle_t blas;
    void *a;
    void *b;
    void *product;
    void *result;
} gpu_work;

tsr_status gpu_open(tsr_context *context)
{
    tsr_cuda_opts opts = TSR_CUDA_OPTS_INIT;
    opts.choose_device = true;
    return tsr_context_enable_cuda(context, &opts);
}

/* NULL gives zeros. */
static tsr_status upload(tsr_context *context, cudaStream_t stream, const float *values,
                         size_t count, void **out)
{
    const size_t bytes = count * sizeof *values;
    TRY(tsr_buffer_alloc(context, TSR_MEMORY_CUDA, bytes, out));
    if (count > 0)
        TRY_CUDA(values ? cudaMemcpyAsync(*out, values, bytes, cudaMemcpyHostToDevice, stream)
                        : cudaMemsetAsync(*out, 0, bytes, stream));
    return TSR_OK;
}

static tsr_status multiply(tsr_context *context, int m, int k, int n, const float *a,
                           const float *b, gpu_work *w)
{
    const float one = 1;
    const float zero = 0;
    TRY_CUDA(cudaStreamCreateWithFlags(&w->stream, cudaStreamNonBlocking));
    TRY_CUDA(cublasCreate(&w->blas));
    TRY_CUDA(cublasSetStream(w->blas, w->stream));
    TRY(upload(context, w->stream, a, (size_t)m * k, &w->a));
    TRY(upload(context, w->stream, b, (size_t)k * n, &w->b));
    TRY(upload(context, w->stream, NULL, (size_t)m * n, &w->product));
    /* cuBLAS is column-major, so it is asked for the transpose of the product. */
    if (m > 0 && k > 0 && n > 0)
        TRY_CUDA(cublasSgemm(w->blas, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, w->b, n, w->a, k,
                             &zero, w->product, n));
    return TSR_OK;
}

/* The move is enqueued behind the multiplication: nothing waits in between. */
static tsr_status move_product(tsr_context *context, const tsr_move *move, float *result,
                               gpu_work *w)
{
    const size_t bytes =
        (size_t)tsr_layout_local_count(move->to, tsr_context_rank(context)) * sizeof *result;
    tsr_reshard_opts opts = TSR_RESHARD_OPTS_INIT;
    opts.memory = TSR_MEMORY_CUDA;
    opts.stream = w->stream;
    TRY(tsr_buffer_alloc(context, TSR_MEMORY_CUDA, bytes, &w->result));
    TRY(tsr_reshard(context, 1, move, &(tsr_buffers){w->product, w->result}, &opts));
    TRY(tsr_context_wait_stream(context, w->stream));
    if (bytes > 0)
        TRY_CUDA(cudaMemcpy(result, w->result, bytes, cudaMemcpyDeviceToHost));
    return TSR_OK;
}

tsr_status gpu_multiply_and_move(tsr_context *context, int m, int k, int n, const float *a,
                                 const float *b, const tsr_move *move, float *result)
{
    gpu_work w = {0};
    tsr_status status = multiply(context, m, k, n, a, b, &w);
    if (status == TSR_OK)
        status = move_product(context, move, result, &w);
    void *const buffers[] = {w.a, w.b, w.product, w.result};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        tsr_buffer_free(context, TSR_MEMORY_CUDA, buffers[i]);
    if (w.blas)
        cublasDestroy(w.blas);
    if (w.stream)
        cudaStreamDestroy(w.stream);
    return status;
}
