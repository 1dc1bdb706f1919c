/* Devices, errors, settings and the controls for tests. */
#include "runtime.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include <dlfcn.h>
#include <pthread.h>

namespace emu
{

thread_local HostThread host_thread;
std::mutex runtime_lock;
int64_t live_objects;

namespace
{

constexpr int max_devices = 64;
uint64_t enabled_peers[max_devices];
uint64_t random_state = static_cast<uint64_t>(setting("TESSERA_EMU_SEED", 1));

thread_local struct {
    const char *prefix;
    int skip;
} injection;

void print(const char *format, va_list arguments)
{
    char text[1024];
    vsnprintf(text, sizeof text, format, arguments);
    fprintf(stderr, "emulated CUDA: %s\n", text);
}

bool is_device(int device)
{
    return device >= 0 && device < device_count();
}

bool can_be_peers(int device, int peer)
{
    return device != peer && setting("TESSERA_EMU_PEER_ACCESS", 1) != 0;
}

cudaError_t read_attribute(cudaDeviceAttr attribute, int device, int *value)
{
    const struct {
        cudaDeviceAttr attribute;
        int value;
    } known[] = {
        {cudaDevAttrMultiProcessorCount, multiprocessors},
        {cudaDevAttrMaxThreadsPerBlock, 1024},
        {cudaDevAttrMaxThreadsPerMultiProcessor, 2048},
        {cudaDevAttrWarpSize, 32},
        {cudaDevAttrComputeCapabilityMajor, 9},
        {cudaDevAttrComputeCapabilityMinor, 0},
        {cudaDevAttrL2CacheSize, 1 << 20},
        {cudaDevAttrClockRate, 1000000},
        {cudaDevAttrUnifiedAddressing, 1},
        {cudaDevAttrPciDomainId, 0},
        {cudaDevAttrPciBusId, device},
        {cudaDevAttrPciDeviceId, 0},
    };
    for (const auto &entry : known) {
        if (entry.attribute == attribute) {
            *value = entry.value;
            return cudaSuccess;
        }
    }
    fatal("device attribute %d is not emulated", attribute);
}

} // namespace

double setting(const char *variable, double fallback)
{
    const char *text = getenv(variable);
    return text && *text ? strtod(text, nullptr) : fallback;
}

int device_count()
{
    static const int count = static_cast<int>(setting("TESSERA_EMU_DEVICES", max_devices));
    return count < max_devices ? count : max_devices;
}

bool peer_enabled(int device, int peer)
{
    return device == peer || (enabled_peers[device] >> peer & 1) != 0;
}

/* SplitMix64. */
uint64_t random_below(uint64_t limit)
{
    uint64_t bits = random_state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (bits ^ bits >> 31) % limit;
}

int64_t now_ns()
{
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

void report(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print(format, arguments);
    va_end(arguments);
}

void fatal(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print(format, arguments);
    va_end(arguments);
    abort();
}

bool injected_failure(const char *function)
{
    if (!injection.prefix || strncmp(function, injection.prefix, strlen(injection.prefix)) != 0 ||
        injection.skip-- > 0)
        return false;
    injection.prefix = nullptr;
    return true;
}

cudaError_t admit(const char *function)
{
    if (device_count() <= 0)
        return cudaErrorInsufficientDriver;
    if (host_thread.in_host_function)
        return cudaErrorNotPermitted;
    if (injected_failure(function))
        return strcasestr(function, "alloc") ? cudaErrorMemoryAllocation : cudaErrorUnknown;
    return cudaSuccess;
}

} // namespace emu

using namespace emu;

emu_counters emu_thread_counters()
{
    return host_thread.counters;
}

void emu_reset_thread_counters()
{
    host_thread.counters = {};
}

/* Hides the C library's, in a program that is linked with the stand-ins. */
int pthread_create(pthread_t *newthread, const pthread_attr_t *attr, void *(*start_routine)(void *),
                   void *arg) noexcept
{
    static const auto next =
        reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
    host_thread.counters.threads++;
    return next(newthread, attr, start_routine, arg);
}

int64_t emu_live_objects()
{
    std::lock_guard<std::mutex> guard(runtime_lock);
    return live_objects;
}

void emu_seed(uint64_t seed)
{
    std::lock_guard<std::mutex> guard(runtime_lock);
    random_state = seed;
}

bool emu_fail_call(const char *prefix, int skip)
{
    bool waiting = injection.prefix != nullptr;
    injection = {prefix, skip};
    return waiting;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    return api(__func__, [&] {
        *count = device_count();
        return cudaSuccess;
    });
}

cudaError_t cudaGetDevice(int *device)
{
    return api(__func__, [&] {
        *device = host_thread.device;
        return cudaSuccess;
    });
}

cudaError_t cudaSetDevice(int device)
{
    return api(__func__, [&] {
        if (!is_device(device))
            return cudaErrorInvalidDevice;
        host_thread.device = device;
        return cudaSuccess;
    });
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr, int device)
{
    return api(__func__, [&] {
        return is_device(device) ? read_attribute(attr, device, value) : cudaErrorInvalidDevice;
    });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device)
{
    return api(__func__, [&] {
        if (!is_device(device))
            return cudaErrorInvalidDevice;
        *prop = {};
        snprintf(prop->name, sizeof prop->name, "emulated device");
        prop->uuid.bytes[0] = static_cast<char>(device + 1);
        prop->multiProcessorCount = multiprocessors;
        prop->major = 9;
        return cudaSuccess;
    });
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
    return api(__func__, [&] {
        if (!is_device(device) || !is_device(peerDevice))
            return cudaErrorInvalidDevice;
        *canAccessPeer = can_be_peers(device, peerDevice);
        return cudaSuccess;
    });
}

cudaError_t cudaDeviceGetP2PAttribute(int *value, cudaDeviceP2PAttr attr, int srcDevice,
                                      int dstDevice)
{
    return api(__func__, [&] {
        if (!is_device(srcDevice) || !is_device(dstDevice) || srcDevice == dstDevice)
            return cudaErrorInvalidDevice;
        if (attr != cudaDevP2PAttrNativeAtomicSupported)
            fatal("peer attribute %d is not emulated", attr);
        *value = can_be_peers(srcDevice, dstDevice) && setting("TESSERA_EMU_PEER_ATOMICS", 1) != 0;
        return cudaSuccess;
    });
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
    return api(__func__, [&] {
        if (!is_device(device))
            return cudaErrorInvalidDevice;
        snprintf(pciBusId, len, "0000:%02x:00.0", device);
        return cudaSuccess;
    });
}

cudaError_t cudaDeviceGetByPCIBusId(int *device, const char *pciBusId)
{
    return api(__func__, [&] {
        *device = static_cast<int>(strtol(pciBusId + strlen("0000:"), nullptr, 16));
        return is_device(*device) ? cudaSuccess : cudaErrorInvalidDevice;
    });
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned flags)
{
    return api(__func__, [&] {
        if (!is_device(peerDevice) || peerDevice == host_thread.device)
            return cudaErrorInvalidDevice;
        if (flags != 0)
            return cudaErrorInvalidValue;
        if (!can_be_peers(host_thread.device, peerDevice))
            return cudaErrorPeerAccessUnsupported;
        if (peer_enabled(host_thread.device, peerDevice))
            return cudaErrorPeerAccessAlreadyEnabled;
        enabled_peers[host_thread.device] |= uint64_t{1} << peerDevice;
        return cudaSuccess;
    });
}

cudaError_t cudaDeviceDisablePeerAccess(int peerDevice)
{
    return api(__func__, [&] {
        if (!is_device(peerDevice) || !peer_enabled(host_thread.device, peerDevice))
            return cudaErrorPeerAccessNotEnabled;
        enabled_peers[host_thread.device] &= ~(uint64_t{1} << peerDevice);
        return cudaSuccess;
    });
}

cudaError_t cudaPeekAtLastError()
{
    return host_thread.last_error;
}

cudaError_t cudaGetLastError()
{
    cudaError_t error = host_thread.last_error;
    host_thread.last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error)
{
#define NAME(code)                                                                                 \
    case code:                                                                                     \
        return #code
    switch (error) {
        NAME(cudaSuccess);
        NAME(cudaErrorCapturedEvent);
        NAME(cudaErrorDeviceUninitialized);
        NAME(cudaErrorIllegalState);
        NAME(cudaErrorInsufficientDriver);
        NAME(cudaErrorInvalidConfiguration);
        NAME(cudaErrorInvalidDevice);
        NAME(cudaErrorInvalidPitchValue);
        NAME(cudaErrorInvalidResourceHandle);
        NAME(cudaErrorInvalidValue);
        NAME(cudaErrorLaunchTimeout);
        NAME(cudaErrorMemoryAllocation);
        NAME(cudaErrorNotPermitted);
        NAME(cudaErrorNotReady);
        NAME(cudaErrorPeerAccessAlreadyEnabled);
        NAME(cudaErrorPeerAccessUnsupported);
        NAME(cudaErrorStreamCaptureImplicit);
        NAME(cudaErrorStreamCaptureInvalidated);
        NAME(cudaErrorStreamCaptureIsolation);
        NAME(cudaErrorStreamCaptureMerge);
        NAME(cudaErrorStreamCaptureUnjoined);
        NAME(cudaErrorStreamCaptureUnmatched);
        NAME(cudaErrorStreamCaptureUnsupported);
        NAME(cudaErrorStreamCaptureWrongThread);
    default:
        return "cudaErrorUnknown";
    }
#undef NAME
}

const char *cudaGetErrorString(cudaError_t error)
{
    return cudaGetErrorName(error);
}
