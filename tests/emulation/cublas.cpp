/* The cuBLAS calls that the examples make, over CBLAS. */
#include <cblas.h>
#include <cublas_v2.h>

#include "allocation.h"
#include "stream.h"

using namespace emu;

struct cublasContext {
    int device;
    cudaStream_t stream;
};

namespace
{

struct Matrix {
    const float *values;
    int rows;
    int columns;
    int pitch;

    size_t span() const
    {
        return rows && columns ? static_cast<size_t>(columns - 1) * pitch + rows : 0;
    }

    bool usable_on(int device) const
    {
        return rows >= 0 && columns >= 0 && pitch >= 1 && pitch >= rows &&
               device_can_reach(device, values, span() * sizeof(float));
    }

    std::vector<float> copy() const
    {
        return {values, values + span()};
    }
};

Matrix stored(cublasOperation_t operation, const float *values, int rows, int columns, int pitch)
{
    return operation == CUBLAS_OP_N ? Matrix{values, rows, columns, pitch}
                                    : Matrix{values, columns, rows, pitch};
}

CBLAS_TRANSPOSE to_cblas(cublasOperation_t operation)
{
    return operation == CUBLAS_OP_N ? CblasNoTrans : CblasTrans;
}

} // namespace

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    if (device_count() <= 0)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = new cublasContext{host_thread.device, nullptr};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId)
{
    handle->stream = streamId;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS ? "success" : "the emulated call failed";
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa,
                           cublasOperation_t transb, int m, int n, int k, const float *alpha,
                           const float *A, int lda, const float *B, int ldb, const float *beta,
                           float *C, int ldc)
{
    std::lock_guard<std::mutex> guard(runtime_lock);
    Matrix a = stored(transa, A, m, k, lda);
    Matrix b = stored(transb, B, k, n, ldb);
    Matrix c = {C, m, n, ldc};
    if (!a.usable_on(handle->device) || !b.usable_on(handle->device) ||
        !c.usable_on(handle->device))
        return CUBLAS_STATUS_INVALID_VALUE;
    /* On copies: CBLAS may use threads of its own, to which device memory is closed. */
    auto multiply = [=, a_scale = *alpha, c_scale = *beta] {
        std::vector<float> product = c.copy();
        cblas_sgemm(CblasColMajor, to_cblas(transa), to_cblas(transb), m, n, k, a_scale,
                    a.copy().data(), lda, b.copy().data(), ldb, c_scale, product.data(), ldc);
        std::copy(product.begin(), product.end(), C);
        return Step::done;
    };
    cudaStream_t stream = handle->stream;
    if (resolve(stream) || stream->device != handle->device || enqueue(stream, multiply))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    return CUBLAS_STATUS_SUCCESS;
}
