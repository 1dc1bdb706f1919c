/* Compiled with each of the two headers, and FACTS defined as another name. */
#include <nccl.h>
#include <stddef.h>

#include "install/nccl_facts.h"

nccl_facts FACTS(void)
{
    static const ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    return (nccl_facts){{ncclSuccess,
                         ncclSystemError,
                         ncclRemoteError,
                         ncclInProgress,
                         ncclSum,
                         ncclProd,
                         ncclMax,
                         ncclMin,
                         ncclAvg,
                         ncclInt8,
                         ncclUint8,
                         ncclInt32,
                         ncclUint32,
                         ncclInt64,
                         ncclUint64,
                         ncclFloat16,
                         ncclFloat32,
                         ncclFloat64,
                         ncclBfloat16,
                         sizeof(ncclResult_t),
                         sizeof(ncclRedOp_t),
                         sizeof(ncclDataType_t),
                         sizeof(ncclUniqueId),
                         NCCL_VERSION(2, 28, 3),
                         config.magic,
                         offsetof(ncclConfig_t, magic),
                         offsetof(ncclConfig_t, version),
                         offsetof(ncclConfig_t, blocking)},
                        (const char *)&config + offsetof(ncclConfig_t, blocking),
                        sizeof config - offsetof(ncclConfig_t, blocking)};
}
