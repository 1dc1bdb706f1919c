/* What kernels compiled as host C++ need from the stand-in runtime. */
#ifndef TESTS_EMULATION_LAUNCH_H
#define TESTS_EMULATION_LAUNCH_H

#include <cuda_runtime_api.h>

/* One kernel thread runs at a time in a process, so these need not be thread-local. */
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emu
{

/* Enqueues a grid whose threads each call `entry` on one copy of the `bytes` at `arguments`. */
cudaError_t launch(const cudaLaunchConfig_t &config, void (*entry)(const void *),
                   const void *arguments, size_t bytes);

/* Waits for the block's other live threads; returns how many of them all voted. */
int block_barrier(bool vote);

/* Waits for all 32 threads of the warp; returns the value of the one whose lane differs by the bits
 * of `distance`. */
unsigned shuffle_xor(unsigned mask, unsigned value, int distance);

/* Lets other threads, blocks and streams run. A loop that waits for one of them must call it. */
void yield_thread();

int64_t now_ns();

} // namespace emu

#endif
