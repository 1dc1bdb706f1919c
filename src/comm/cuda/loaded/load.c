/* NCCL, loaded when a context first asks for it. Each function passes its call to the real one. */
#include <dlfcn.h>
#include <nccl.h>

#include "base/forward.h"
#include "comm/cuda/gpu.h"

static _Atomic(void *) library;

/* A library of this name that the process has already is the one that it gets. */
tsr_status tsri_nccl_load(void)
{
    if (atomic_load(&library))
        return TSR_OK;
    void *loaded = dlopen("libnccl.so.2", RTLD_NOW);
    if (!loaded)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "cannot load NCCL 2.27 or later: %s", dlerror());
    atomic_store(&library, loaded);
    return TSR_OK;
}

void *tsri_nccl_symbol(const char *name)
{
    return tsri_nccl_load() == TSR_OK ? dlsym(atomic_load(&library), name) : NULL;
}

#define FORWARD(...) TSRI_FORWARD(tsri_nccl_symbol, __VA_ARGS__)

#include "comm/cuda/loaded/forwards.h"

const char *ncclGetLastError(ncclComm_t comm)
{
    FORWARD(ncclGetLastError, "", comm);
}

ncclResult_t ncclGetVersion(int *version)
{
    FORWARD(ncclGetVersion, ncclSystemError, version);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    FORWARD(ncclCommInitRankConfig, ncclSystemError, comm, nranks, commId, rank, config);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    FORWARD(ncclCommFinalize, ncclSystemError, comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    FORWARD(ncclCommDestroy, ncclSystemError, comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    FORWARD(ncclCommGetAsyncError, ncclSystemError, comm, asyncError);
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    FORWARD(ncclCommCount, ncclSystemError, comm, count);
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    FORWARD(ncclCommCuDevice, ncclSystemError, comm, device);
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    FORWARD(ncclCommUserRank, ncclSystemError, comm, rank);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    FORWARD(ncclBroadcast, ncclSystemError, sendbuff, recvbuff, count, datatype, root, comm,
            stream);
}
