/* The plain calls that `bench --baseline` times beside Tessera's. */
#include <limits.h>
#include <string.h>

#include "bench/rig.h"

#ifdef CLI_HAVE_MPI
#include <mpi.h>

/* MPI_DATATYPE_NULL if MPI cannot reduce it. */
static MPI_Datatype mpi_type(tsr_dtype dtype)
{
    switch (dtype) {
    case TSR_I8:
        return MPI_INT8_T;
    case TSR_I16:
        return MPI_INT16_T;
    case TSR_I32:
        return MPI_INT32_T;
    case TSR_I64:
        return MPI_INT64_T;
    case TSR_U8:
        return MPI_UINT8_T;
    case TSR_U16:
        return MPI_UINT16_T;
    case TSR_U32:
        return MPI_UINT32_T;
    case TSR_U64:
        return MPI_UINT64_T;
    case TSR_F32:
        return MPI_FLOAT;
    case TSR_F64:
        return MPI_DOUBLE;
    case TSR_C64:
        return MPI_C_FLOAT_COMPLEX;
    case TSR_C128:
        return MPI_C_DOUBLE_COMPLEX;
    case TSR_DTYPE_NONE:
    case TSR_BOOL:
    case TSR_F8E4M3:
    case TSR_F8E5M2:
    case TSR_F16:
    case TSR_BF16:
    case TSR_F8E8M0:
    case TSR_F8E4M3FNUZ:
    case TSR_F8E5M2FNUZ:
    case TSR_F4E2M1X2:
        break;
    }
    return MPI_DATATYPE_NULL;
}

static MPI_Op mpi_op(tsr_op op)
{
    const MPI_Op ops[] = {MPI_SUM, MPI_MAX, MPI_MIN, MPI_PROD};
    return op <= TSR_PROD ? ops[op] : MPI_OP_NULL;
}

static tsr_status call_mpi(const rig *r)
{
    MPI_Datatype type = mpi_type(r->dtype);
    int64_t length = r->count;
    if (type == MPI_DATATYPE_NULL && !rig_reduces(r)) {
        type = MPI_BYTE;
        length *= (int64_t)tsr_dtype_size(r->dtype);
    }
    if (length > INT_MAX)
        return tsr_fail(TSR_ERR_UNSUPPORTED, "MPI cannot count %lld elements", (long long)length);
    const int count = (int)length;
    const void *input = r->in_place ? MPI_IN_PLACE : r->input;
    const bool root_in_place = r->in_place && r->ranks->rank == 0;
    MPI_Comm world = MPI_COMM_WORLD;
    if (r->collective == TSR_ALL_GATHER) {
        MPI_Allgather(input, count, type, r->output, count, type, world);
    } else if (r->collective == TSR_REDUCE_SCATTER) {
        MPI_Reduce_scatter_block(input, r->in_place ? r->input : r->output, count, type,
                                 mpi_op(r->op), world);
    } else if (r->collective == TSR_ALL_REDUCE) {
        MPI_Allreduce(input, r->output, count, type, mpi_op(r->op), world);
    } else if (r->collective == TSR_ALL_TO_ALL) {
        MPI_Alltoall(input, count, type, r->output, count, type, world);
    } else if (r->collective == TSR_REDUCE) {
        MPI_Reduce(root_in_place ? MPI_IN_PLACE : r->input, r->output, count, type, mpi_op(r->op),
                   0, world);
    } else if (r->collective == TSR_GATHER) {
        MPI_Gather(root_in_place ? MPI_IN_PLACE : r->input, count, type, r->output, count, type, 0,
                   world);
    } else if (r->collective == TSR_SCATTER) {
        MPI_Scatter(r->input, count, type, root_in_place ? MPI_IN_PLACE : r->output, count, type, 0,
                    world);
    } else {
        if (!r->in_place && r->ranks->rank == 0)
            memcpy(r->output, r->input, r->bytes);
        MPI_Bcast(r->output, count, type, 0, world);
    }
    return TSR_OK;
}

static tsr_status accept_mpi(const rig *r)
{
    if (rig_reduces(r) && (mpi_type(r->dtype) == MPI_DATATYPE_NULL || mpi_op(r->op) == MPI_OP_NULL))
        return tsr_fail(TSR_ERR_UNSUPPORTED, "--baseline: MPI has no %s of %s", tsr_op_name(r->op),
                        tsr_dtype_name(r->dtype));
    return TSR_OK;
}

static const rig_baseline mpi_baseline = {accept_mpi, call_mpi, NULL, NULL};
#endif

tsr_status rig_find_baseline(rig *r, const char *backend)
{
    (void)backend;
#ifdef CLI_HAVE_MPI
    if (!strcmp(backend, "mpi") && r->opts.memory == TSR_MEMORY_HOST)
        r->baseline = &mpi_baseline;
#endif
#ifdef CLI_HAVE_NCCL
    if (!strcmp(backend, "nccl"))
        r->baseline = &nccl_baseline;
#endif
    return r->baseline
               ? r->baseline->accept(r)
               : tsr_fail(TSR_ERR_UNSUPPORTED,
                          "--baseline needs --backend mpi with host buffers, or --backend nccl");
}
