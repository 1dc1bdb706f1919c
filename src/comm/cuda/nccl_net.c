/* NCCL as a net: each launch of transfers or collectives is one NCCL group. */
#include "comm/cuda/communicators.h"
#include "comm/nccl_rules.h"

static tsr_status group_start(void *user, const tsri_group *group, void *stream, bool overlap)
{
    tsri_nccl *nccl = user;
    TSRI_TRY(tsri_ipc_flush(nccl->gpu->ipc, true));
    nccl->overlaps = overlap;
    /* A non-blocking communicator launches from another thread, whose default stream is not ours.
     */
    nccl->stream = overlap || stream == cudaStreamPerThread ? nccl->side : stream;
    nccl->group = group;
    nccl->comm = group ? group->communicator : nccl->world;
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

static int rank_in_communicator(const tsri_nccl *nccl, int rank)
{
    return nccl->group ? tsri_member_index(nccl->group->size, nccl->group->members, rank) : rank;
}

static tsr_status send(void *user, int peer, int tag, const void *data, size_t bytes,
                       void **request)
{
    const tsri_nccl *nccl = user;
    (void)tag;
    *request = current_launch(nccl);
    return tsri_nccl_status(ncclSend(data, bytes, ncclUint8, rank_in_communicator(nccl, peer),
                                     nccl->comm, nccl->stream),
                            "send");
}

static tsr_status receive(void *user, int peer, int tag, void *data, size_t bytes, void **request)
{
    const tsri_nccl *nccl = user;
    (void)tag;
    *request = current_launch(nccl);
    return tsri_nccl_status(ncclRecv(data, bytes, ncclUint8, rank_in_communicator(nccl, peer),
                                     nccl->comm, nccl->stream),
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

static bool supports(void *user, const tsri_native_args *call, bool any_arithmetic)
{
    const tsri_nccl *nccl = user;
    if (tsri_native_reduces(call->kind))
        return tsri_nccl_reduces(call->dtype, call->op, any_arithmetic);
    if (call->kind == TSRI_NATIVE_GATHER)
        return nccl->gather != NULL;
    if (call->kind == TSRI_NATIVE_SCATTER)
        return nccl->scatter != NULL;
    return call->kind != TSRI_NATIVE_ALL_TO_ALL || nccl->all_to_all;
}

static tsr_status reduce(const tsri_nccl *nccl, const tsri_native_args *call, const char *input,
                         char *output)
{
    static const ncclRedOp_t ops[] = {[TSR_SUM] = ncclSum,
                                      [TSR_AVG] = ncclAvg,
                                      [TSR_MAX] = ncclMax,
                                      [TSR_MIN] = ncclMin,
                                      [TSR_PROD] = ncclProd};
    static const ncclDataType_t types[] = {
        [TSR_I8] = ncclInt8,     [TSR_U8] = ncclUint8,      [TSR_I32] = ncclInt32,
        [TSR_U32] = ncclUint32,  [TSR_I64] = ncclInt64,     [TSR_U64] = ncclUint64,
        [TSR_F16] = ncclFloat16, [TSR_BF16] = ncclBfloat16, [TSR_F32] = ncclFloat32,
        [TSR_F64] = ncclFloat64};
    tsr_dtype part = tsri_dtype_part(call->dtype);
    size_t count = call->count * (part == call->dtype ? 1 : 2);
    if (call->kind == TSRI_NATIVE_REDUCE)
        return tsri_nccl_status(ncclReduce(input, output, count, types[part], ops[call->op],
                                           call->root, nccl->comm, nccl->stream),
                                "reduce");
    ncclResult_t result =
        (call->kind == TSRI_NATIVE_ALL_REDUCE ? ncclAllReduce : ncclReduceScatter)(
            input, output, count, types[part], ops[call->op], nccl->comm, nccl->stream);
    return tsri_nccl_status(result, "reduce");
}

static tsr_status post(void *user, const tsri_native_args *call, const char *input, char *output)
{
    const tsri_nccl *nccl = user;
    size_t bytes = call->count * tsr_dtype_size(call->dtype);
    switch (call->kind) {
    case TSRI_NATIVE_ALL_GATHER:
        return tsri_nccl_status(
            ncclAllGather(input, output, bytes, ncclUint8, nccl->comm, nccl->stream), "all-gather");
    case TSRI_NATIVE_ALL_TO_ALL:
        return tsri_nccl_status(
            nccl->all_to_all(input, output, bytes, ncclUint8, nccl->comm, nccl->stream),
            "exchange blocks");
    case TSRI_NATIVE_BROADCAST:
        return tsri_nccl_status(
            ncclBroadcast(input, output, bytes, ncclUint8, call->root, nccl->comm, nccl->stream),
            "broadcast");
    case TSRI_NATIVE_GATHER:
        return tsri_nccl_status(
            nccl->gather(input, output, bytes, ncclUint8, call->root, nccl->comm, nccl->stream),
            "gather");
    case TSRI_NATIVE_SCATTER:
        return tsri_nccl_status(
            nccl->scatter(input, output, bytes, ncclUint8, call->root, nccl->comm, nccl->stream),
            "scatter");
    default:
        return reduce(nccl, call, input, output);
    }
}

/* These came with 2.28, so they are looked up when Tessera runs and not when it is built. */
static void find_newer_calls(tsri_nccl *nccl)
{
    if (nccl->version < NCCL_VERSION(2, 28, 0))
        return;
    *(void **)&nccl->all_to_all = tsri_nccl_symbol("ncclAlltoAll");
    *(void **)&nccl->gather = tsri_nccl_symbol("ncclGather");
    *(void **)&nccl->scatter = tsri_nccl_symbol("ncclScatter");
}

tsr_status tsri_nccl_net_init(tsri_nccl *nccl)
{
    static const tsri_native_ops native = {supports, tsri_nccl_has_room, tsri_nccl_connect, post};
    find_newer_calls(nccl);
    nccl->transport = (tsr_transport){
        .user = nccl, .send = send, .receive = receive, .test = test, .cancel = cancel};
    nccl->gpu->net = (tsri_net){.transport = &nccl->transport,
                                .memory = TSR_MEMORY_CUDA,
                                .chunk_bytes = TSRI_NCCL_CHUNK_BYTES,
                                .large_bytes = TSRI_NCCL_LARGE_BYTES,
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
