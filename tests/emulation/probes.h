/* Small kernels for testing the stand-ins themselves. */
#ifndef TESTS_EMULATION_PROBES_H
#define TESTS_EMULATION_PROBES_H

#include <cuda_runtime_api.h>

#include <tessera/base.h>

TSR_BEGIN_DECLS

/* Copies `count` 16-byte vectors, with `blocks` blocks. */
cudaError_t probe_copy(void *to, const void *from, int count, int blocks, cudaStream_t stream);

cudaError_t probe_increment(int *counter, cudaStream_t stream);

/* Reverses each 64 values through shared memory, with or without the barrier that it needs. */
cudaError_t probe_reverse(int *values, int blocks, bool barrier, cudaStream_t stream);

/* For `rounds` rounds, raises `theirs` and waits until `mine` has been raised as far. */
cudaError_t probe_handshake(int *mine, int *theirs, int rounds, cudaStream_t stream);

TSR_END_DECLS

#endif
