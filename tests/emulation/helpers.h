/* Shorthand for the tests of the stand-ins. */
#ifndef TESTS_EMULATION_HELPERS_H
#define TESTS_EMULATION_HELPERS_H

#include <cuda_runtime_api.h>

#include "emulation/emulation.h"
#include "support/test.h"

#define succeeds(call) assert_int_equal((call), 0)

static inline cudaStream_t new_stream(void)
{
    cudaStream_t stream;
    succeeds(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static inline cudaEvent_t new_event(void)
{
    cudaEvent_t event;
    succeeds(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return event;
}

/* Device memory that holds `values`, or zeros if that is NULL. */
static inline void *new_buffer(const void *values, size_t bytes)
{
    void *buffer;
    succeeds(cudaMalloc(&buffer, bytes));
    succeeds(values ? cudaMemcpy(buffer, values, bytes, cudaMemcpyHostToDevice)
                    : cudaMemset(buffer, 0, bytes));
    succeeds(cudaStreamSynchronize(NULL));
    return buffer;
}

static inline int read_int(const int *address, cudaStream_t stream)
{
    int value;
    succeeds(cudaMemcpyAsync(&value, address, sizeof value, cudaMemcpyDeviceToHost, stream));
    return value;
}

#endif
