/* A device that acts as a GPU with NCCL would, but only counts what it is given. */
#ifndef TSRI_COMM_COUNTING_DEVICE_H
#define TSRI_COMM_COUNTING_DEVICE_H

#include "comm/device.h"

/* It must stay in place while its table is in use. */
typedef struct tsri_counting_device {
    uint64_t collectives;
    uint64_t sends;
    uint64_t receives;
    uint64_t groups;
    uint64_t kernels;
    uint64_t kernel_bytes;

    tsr_transport transport;
    tsri_net net;
    bool has_tasks;
    uint64_t finished_groups; /* Those that test as done. */
    bool overlaps;
} tsri_counting_device;

/* It allocates nothing, so a run needs a workspace, which is never touched. */
tsri_device tsri_counting_device_init(tsri_counting_device *counter);

#endif
