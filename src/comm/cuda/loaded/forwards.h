/* Defines the functions of NCCL that both the library and the program load on first use. The file
 * that includes this first includes <nccl.h>, and defines FORWARD as TSRI_FORWARD with its own way
 * to find a name.
 *
 * The program includes this too, so it may use nothing private. */
#ifndef TSRI_COMM_CUDA_LOADED_FORWARDS_H
#define TSRI_COMM_CUDA_LOADED_FORWARDS_H

const char *ncclGetErrorString(ncclResult_t result)
{
    FORWARD(ncclGetErrorString, "NCCL is not loaded, or lacks a function", result);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    FORWARD(ncclGetUniqueId, ncclSystemError, uniqueId);
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    FORWARD(ncclCommAbort, ncclSystemError, comm);
}

/* NCCL's header declares the next two with empty parentheses, which make no prototype. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

ncclResult_t ncclGroupStart(void)
{
    FORWARD(ncclGroupStart, ncclSystemError, );
}

ncclResult_t ncclGroupEnd(void)
{
    FORWARD(ncclGroupEnd, ncclSystemError, );
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    FORWARD(ncclSend, ncclSystemError, sendbuff, count, datatype, peer, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    FORWARD(ncclRecv, ncclSystemError, recvbuff, count, datatype, peer, comm, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    FORWARD(ncclAllGather, ncclSystemError, sendbuff, recvbuff, sendcount, datatype, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream)
{
    FORWARD(ncclReduceScatter, ncclSystemError, sendbuff, recvbuff, recvcount, datatype, op, comm,
            stream);
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    FORWARD(ncclReduce, ncclSystemError, sendbuff, recvbuff, count, datatype, op, root, comm,
            stream);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    FORWARD(ncclAllReduce, ncclSystemError, sendbuff, recvbuff, count, datatype, op, comm, stream);
}

#endif
