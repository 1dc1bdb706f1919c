/* NCCL as a net: each launch of transfers or collectives is one NCCL group. */
#include "base/dtype.h"
#include "comm/cuda/communicators.h"

enum {
    CHUNK_BYTES = 32 << 20,
    LARGE_BYTES = 256 << 10
};

static tsr_status group_start(void *user, void *stream, bool overlap)
{
    tsri_nccl *nccl = user;
    TSRI_TRY(tsri_ipc_flush(nccl->gpu->ipc, true));
    nccl->overlaps = overlap;
    /* A non-blocking communicator launches from another thread, whose default stream is not ours.
     */
    nccl->stream = overlap || stream == cudaStreamPerThread ? nccl->side : stream;
    nccl->comm = nccl->world;
    if (nccl->stream == nccl->side) {
        TSRI_TRY(tsri_cuda_status(cudaEventRecord(nccl->ready, stream), "start a transfer"));
        TSRI_TRY(
            tsri_cuda_status(cudaStreamWaitEvent(nccl->side, nccl->ready, 0), "start a transfer"));
    }
    return tsri_nccl_begin_launch(nccl);
}

/* Makes the caller's stream follow one of the last two launches. */
static tsr_status join(tsri_nccl *nccl, uintptr_t launch)
{
    nccl->joined = launch;
    return tsri_cuda_status(
        cudaStreamWaitEvent(nccl->gpu->batch.stream, nccl->moved[launch % 2], 0),
        "wait for a transfer");
}

static tsr_status group_end(void *user, bool more)
{
    tsri_nccl *nccl = user;
    TSRI_TRY(tsri_nccl_end_launch(nccl));
    if (nccl->stream != nccl->side)
        return TSR_OK;
    nccl->posted++;
    nccl->visible = nccl->posted - (nccl->overlaps && more);
    TSRI_TRY(tsri_cuda_status(cudaEventRecord(nccl->moved[nccl->posted % 2], nccl->side),
                              "mark a transfer"));
    return nccl->overlaps ? TSR_OK : join(nccl, nccl->posted);
}

/* A request is the number of its launch on the side stream, or 0. */
static void *current_launch(const tsri_nccl *nccl)
{
    return (void *)(nccl->overlaps ? nccl->posted + 1 : 0);
}

static tsr_status send(void *user, int peer, int tag, const void *data, size_t bytes,
                       void **request)
{
    const tsri_nccl *nccl = user;
    (void)tag;
    *request = current_launch(nccl);
    return tsri_nccl_status(ncclSend(data, bytes, ncclUint8, peer, nccl->world, nccl->stream),
                            "send");
}

static tsr_status receive(void *user, int peer, int tag, void *data, size_t bytes, void **request)
{
    const tsri_nccl *nccl = user;
    (void)tag;
    *request = current_launch(nccl);
    return tsri_nccl_status(ncclRecv(data, bytes, ncclUint8, peer, nccl->world, nccl->stream),
                            "receive");
}

static tsr_status test(void *user, void *request, bool *done)
{
    tsri_nccl *nccl = user;
    uintptr_t launch = (uintptr_t)request;
    *done = launch <= nccl->visible;
    return *done && launch > nccl->joined ? join(nccl, launch) : TSR_OK;
}

/* The context's failure aborts the communicators, which ends their kernels. */
static bool cancel(void *user, void *request)
{
    (void)user;
    (void)request;
    return true;
}

#define BIT(op) (1U << (op))
#define INTEGER_OPS (BIT(TSR_SUM) | BIT(TSR_PROD) | BIT(TSR_MAX) | BIT(TSR_MIN))

/* NCCL's maxima drop NaN, its averages scale each term, and it rounds narrow floats at every
 * step. Those reductions are left to Tessera's kernels. */
static const struct {
    unsigned ops;
    ncclDataType_t type;
    size_t per_element;
} reductions[TSRI_DTYPE_END] = {
    [TSR_I8] = {INTEGER_OPS, ncclInt8, 1},
    [TSR_U8] = {INTEGER_OPS, ncclUint8, 1},
    [TSR_I32] = {INTEGER_OPS, ncclInt32, 1},
    [TSR_U32] = {INTEGER_OPS, ncclUint32, 1},
    [TSR_I64] = {INTEGER_OPS, ncclInt64, 1},
    [TSR_U64] = {INTEGER_OPS, ncclUint64, 1},
    [TSR_F32] = {BIT(TSR_SUM) | BIT(TSR_PROD), ncclFloat32, 1},
    [TSR_F64] = {BIT(TSR_SUM) | BIT(TSR_PROD), ncclFloat64, 1},
    [TSR_C64] = {BIT(TSR_SUM), ncclFloat32, 2},
    [TSR_C128] = {BIT(TSR_SUM), ncclFloat64, 2},
};

static bool reduces(tsr_dtype dtype, tsr_op op)
{
    return (reductions[dtype].ops & BIT(op)) != 0;
}

static tsr_status post(void *user, const tsri_native_args *call, const char *input, char *output)
{
    static const ncclRedOp_t ops[] = {
        [TSR_SUM] = ncclSum, [TSR_MAX] = ncclMax, [TSR_MIN] = ncclMin, [TSR_PROD] = ncclProd};
    tsri_nccl *nccl = user;
    nccl->comm = call->group->communicator;
    if (call->kind == TSRI_NATIVE_ALL_GATHER)
        return tsri_nccl_status(ncclAllGather(input, output,
                                              call->count * tsr_dtype_size(call->dtype), ncclUint8,
                                              nccl->comm, nccl->stream),
                                "all-gather");
    ncclResult_t result =
        (call->kind == TSRI_NATIVE_ALL_REDUCE ? ncclAllReduce : ncclReduceScatter)(
            input, output, call->count * reductions[call->dtype].per_element,
            reductions[call->dtype].type, ops[call->op], nccl->comm, nccl->stream);
    return tsri_nccl_status(result, "reduce");
}

tsr_status tsri_nccl_net_init(tsri_nccl *nccl)
{
    static const tsri_native_ops native = {reduces, tsri_nccl_has_room, tsri_nccl_connect, post};
    nccl->transport = (tsr_transport){
        .user = nccl, .send = send, .receive = receive, .test = test, .cancel = cancel};
    nccl->gpu->net = (tsri_net){.transport = &nccl->transport,
                                .memory = TSR_MEMORY_CUDA,
                                .chunk_bytes = CHUNK_BYTES,
                                .large_bytes = LARGE_BYTES,
                                .group_start = group_start,
                                .group_end = group_end,
                                .native = &native};
    nccl->gpu->device.net = &nccl->gpu->net;
    cudaEvent_t *events[] = {&nccl->ready, &nccl->moved[0], &nccl->moved[1]};
    for (int i = 0; i < 3; i++)
        TSRI_TRY(tsri_cuda_status(cudaEventCreateWithFlags(events[i], cudaEventDisableTiming),
                                  "create an event"));
    return tsri_cuda_status(cudaStreamCreateWithFlags(&nccl->side, cudaStreamNonBlocking),
                            "create a stream");
}

void tsri_nccl_net_finish(tsri_nccl *nccl)
{
    const cudaEvent_t events[] = {nccl->ready, nccl->moved[0], nccl->moved[1]};
    for (int i = 0; i < 3; i++)
        if (events[i])
            (void)cudaEventDestroy(events[i]);
    if (nccl->side)
        (void)cudaStreamDestroy(nccl->side);
}
