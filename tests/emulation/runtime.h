/* The stand-in runtime's common state. One lock guards all of it, and the device's work too. */
#ifndef TESTS_EMULATION_RUNTIME_H
#define TESTS_EMULATION_RUNTIME_H

#include <cstdint>
#include <mutex>

#include <cuda_runtime_api.h>

#include "emulation.h"
#include "launch.h"

#define EMU_TRY(call)                                                                              \
    do {                                                                                           \
        if (auto emu_try_result = (call))                                                          \
            return emu_try_result;                                                                 \
    } while (0)

namespace emu
{

/* A small device, so that small tests go round grid-stride loops. */
constexpr int multiprocessors = 4;
constexpr int blocks_per_multiprocessor = 2;

struct HostThread {
    int device;
    cudaError_t last_error;
    emu_counters counters;
    bool in_host_function;
    size_t launch_queue_depth;
};

extern thread_local HostThread host_thread;
extern std::mutex runtime_lock;
extern int64_t live_objects;

int device_count();
bool peer_enabled(int device, int peer);
uint64_t random_below(uint64_t limit);
double setting(const char *variable, double fallback);
bool injected_failure(const char *function);

void report(const char *format, ...) __attribute__((format(printf, 1, 2)));
[[noreturn]] void fatal(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Why `function` must fail before it looks at its arguments, if it must. */
cudaError_t admit(const char *function);

/* The frame of every CUDA call. */
template <class Body> cudaError_t api(const char *function, Body body)
{
    cudaError_t error = admit(function);
    if (error == cudaSuccess) {
        std::lock_guard<std::mutex> guard(runtime_lock);
        error = body();
    }
    if (error != cudaSuccess && error != cudaErrorNotReady)
        host_thread.last_error = error;
    return error;
}

inline void count_allocation()
{
    host_thread.counters.allocations++;
    live_objects++;
}

} // namespace emu

#endif
