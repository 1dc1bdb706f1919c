/* Takes NCCL's place in a build without it. */
#include "comm/cuda/gpu.h"

static tsr_status refuse(void)
{
    return tsri_fail(TSR_ERR_UNSUPPORTED, "Tessera was built without NCCL");
}

tsr_status tsri_nccl_find(int *version)
{
    *version = 0;
    return refuse();
}

tsr_status tsri_nccl_open(tsri_gpu *gpu, struct ncclComm **borrowed)
{
    (void)gpu;
    (void)borrowed;
    return refuse();
}

tsr_status tsr_context_create_nccl(const tsr_cuda_opts *cuda_opts, const tsr_context_opts *opts,
                                   tsr_context **out)
{
    (void)cuda_opts;
    (void)opts;
    TSRI_REQUIRE(out);
    *out = NULL;
    return refuse();
}

tsr_status tsri_nccl_check(tsri_nccl *nccl, bool borrowed_too)
{
    (void)nccl;
    (void)borrowed_too;
    return TSR_OK;
}

uint64_t tsri_nccl_current_launch(const tsri_nccl *nccl)
{
    (void)nccl;
    return 0;
}

void tsri_nccl_stop(tsri_nccl *nccl)
{
    (void)nccl;
}

void tsri_nccl_abort(tsri_nccl *nccl)
{
    (void)nccl;
}

void tsri_nccl_join_side_stream(tsri_nccl *nccl, void *stream)
{
    (void)nccl;
    (void)stream;
}

void tsri_nccl_close(tsri_nccl *nccl)
{
    (void)nccl;
}
