/* NCCL's plain calls, on a communicator of their own, for `bench --baseline`. */
#include <nccl.h>

#include "bench/rig.h"

static tsr_status check(ncclResult_t result)
{
    return result == ncclSuccess ? TSR_OK
                                 : tsr_fail(TSR_ERR_SYSTEM, "NCCL: %s", ncclGetErrorString(result));
}

/* ncclNumTypes if NCCL lacks it. */
static ncclDataType_t nccl_type(tsr_dtype dtype)
{
    static const struct {
        tsr_dtype ours;
        ncclDataType_t theirs;
    } types[] = {{TSR_I8, ncclInt8},     {TSR_U8, ncclUint8},      {TSR_I32, ncclInt32},
                 {TSR_U32, ncclUint32},  {TSR_I64, ncclInt64},     {TSR_U64, ncclUint64},
                 {TSR_F16, ncclFloat16}, {TSR_BF16, ncclBfloat16}, {TSR_F32, ncclFloat32},
                 {TSR_F64, ncclFloat64}};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (types[i].ours == dtype)
            return types[i].theirs;
    return ncclNumTypes;
}

/* Whether a block goes from one rank to another in an all-to-all, a gather or a scatter. */
static bool has_block(const rig *r, int from, int to)
{
    return (r->collective != TSR_GATHER || to == 0) && (r->collective != TSR_SCATTER || from == 0);
}

/* These three are calls of their own only from NCCL 2.28, which makes the same transfers. */
static tsr_status exchange_blocks(const rig *r, size_t block)
{
    ncclResult_t result = ncclGroupStart();
    for (int peer = 0; result == ncclSuccess && peer < r->ranks->size; peer++) {
        const size_t at = (size_t)peer * block;
        if (has_block(r, r->ranks->rank, peer))
            result =
                ncclSend((char *)r->input + at, block, ncclUint8, peer, r->baseline_state, NULL);
        if (result == ncclSuccess && has_block(r, peer, r->ranks->rank))
            result =
                ncclRecv((char *)r->output + at, block, ncclUint8, peer, r->baseline_state, NULL);
    }
    const ncclResult_t closed = ncclGroupEnd();
    return check(result != ncclSuccess ? result : closed);
}

static tsr_status call_nccl(const rig *r)
{
    static const ncclRedOp_t ops[] = {ncclSum, ncclMax, ncclMin, ncclProd, ncclAvg};
    const size_t count = (size_t)r->count;
    const size_t block = count * tsr_dtype_size(r->dtype);
    ncclComm_t comm = r->baseline_state;
    switch (r->collective) {
    case TSR_ALL_GATHER:
        return check(ncclAllGather(r->input, r->output, block, ncclUint8, comm, NULL));
    case TSR_REDUCE_SCATTER:
        return check(ncclReduceScatter(r->input, r->output, count, nccl_type(r->dtype), ops[r->op],
                                       comm, NULL));
    case TSR_ALL_REDUCE:
        return check(
            ncclAllReduce(r->input, r->output, count, nccl_type(r->dtype), ops[r->op], comm, NULL));
    case TSR_REDUCE:
        return check(
            ncclReduce(r->input, r->output, count, nccl_type(r->dtype), ops[r->op], 0, comm, NULL));
    default:
        return exchange_blocks(r, block);
    }
}

static tsr_status accept(const rig *r)
{
    if (rig_reduces(r) && (nccl_type(r->dtype) == ncclNumTypes || r->op > TSR_AVG))
        return tsr_fail(TSR_ERR_UNSUPPORTED, "--baseline: NCCL has no %s of %s", tsr_op_name(r->op),
                        tsr_dtype_name(r->dtype));
    if (r->collective == TSR_BROADCAST)
        return tsr_fail(TSR_ERR_UNSUPPORTED, "--baseline times a broadcast only beside MPI");
    if (r->collective == TSR_ALL_TO_ALL && r->in_place)
        return tsr_fail(TSR_ERR_UNSUPPORTED, "--baseline: NCCL has no all-to-all in place");
    return TSR_OK;
}

static tsr_status open_communicator(rig *r)
{
    ncclUniqueId id = {0};
    ncclComm_t comm = NULL;
    tsr_status status =
        team_agree(r->ranks, r->ranks->rank == 0 ? check(ncclGetUniqueId(&id)) : TSR_OK);
    team_broadcast(r->ranks, &id, sizeof id);
    if (status == TSR_OK)
        status = check(ncclCommInitRank(&comm, r->ranks->size, id, r->ranks->rank));
    r->baseline_state = comm;
    return status;
}

static void close_communicator(rig *r)
{
    if (r->baseline_state)
        ncclCommAbort(r->baseline_state);
}

const rig_baseline nccl_baseline = {accept, call_nccl, open_communicator, close_communicator};
