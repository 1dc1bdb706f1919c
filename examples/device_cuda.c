#include <cublas_v2.h>

#include <tessera/cuda.h>

#include "device.h"
#include "launch.h"

#define TRY_CUDA(call)                                                                             \
    do {                                                                                           \
        const int code = (int)(call);                                                              \
        if (code != 0)                                                                             \
            return tsr_fail(TSR_ERR_SYSTEM, "%s gave %d", #call, code);                            \
    } while (0)

static tsr_status copy(const device *self, void *to, const void *from, size_t bytes)
{
    /* Unlike CUDA's own waits, this gives up if a move is waiting for a rank that is gone. */
    TRY(tsr_context_wait_stream(self->context, self->stream));
    TRY_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, self->stream));
    TRY_CUDA(cudaStreamSynchronize(self->stream));
    return TSR_OK;
}

/* cuBLAS is column-major, so it is asked for the transpose of the product. */
static tsr_status multiply(const device *self, float alpha, block a, block b, float beta, block c)
{
    TRY_CUDA(cublasSgemm(self->blas, b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                         a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, c.columns, c.rows,
                         a.transposed ? a.rows : a.columns, &alpha, b.data, b.columns, a.data,
                         a.columns, &beta, c.data, c.columns));
    return TSR_OK;
}

static void close_device(const device *self)
{
    if (self->blas)
        cublasDestroy(self->blas);
    if (self->stream)
        cudaStreamDestroy(self->stream);
    if (self->side_stream)
        cudaStreamDestroy(self->side_stream);
}

static tsr_status make_stream(void **out)
{
    cudaStream_t stream;
    TRY_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    *out = stream;
    return TSR_OK;
}

tsr_status device_open_cuda(tsr_context *context, device *out)
{
    *out = (device){TSR_MEMORY_CUDA, .context = context, .copy = copy, .multiply = multiply,
                    .close = close_device};
    tsr_cuda_opts opts = TSR_CUDA_OPTS_INIT;
    opts.choose_device = true;
    TRY(tsr_context_enable_cuda(context, &opts));
    TRY(make_stream(&out->stream));
    TRY(make_stream(&out->side_stream));
    cublasHandle_t blas;
    TRY_CUDA(cublasCreate(&blas));
    out->blas = blas;
    TRY_CUDA(cublasSetStream(blas, out->stream));
    return TSR_OK;
}
