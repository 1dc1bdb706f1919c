/* Device, pinned and imported memory. */
#include "allocation.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

#include <sanitizer/asan_interface.h>

#include "guard.h"
#include "shared_file.h"
#include "stream.h"

namespace emu
{
namespace
{

constexpr size_t arena_bytes = size_t{256} << 30;
constexpr size_t page_bytes = 65536;
/* Both the gap before an allocation and all the alignment that CUDA promises. */
constexpr size_t redzone_bytes = 256;

std::map<const char *, Allocation> allocations;
SharedFile arena_file;
char *arena;
size_t arena_cursor;

struct IpcHandle {
    SharedFile file;
    size_t offset;
    size_t bytes;
    int device;
};
static_assert(sizeof(IpcHandle) <= sizeof(cudaIpcMemHandle_t));

/* The whole pages that an allocation and its two redzones take. */
size_t span_of(size_t bytes)
{
    return (bytes + 2 * redzone_bytes + page_bytes - 1) / page_bytes * page_bytes;
}

/* Goes round the arena, so that a freed address stays invalid for as long as possible. */
char *find_room(size_t span)
{
    for (int laps = 0; laps < 2;) {
        if (span > arena_bytes - arena_cursor) {
            arena_cursor = 0;
            laps++;
            continue;
        }
        char *start = arena + arena_cursor;
        auto next = allocations.lower_bound(start);
        if (next == allocations.end() || next->first >= start + span) {
            arena_cursor += span;
            return start;
        }
        arena_cursor = next->first - redzone_bytes + span_of(next->second.bytes) - arena;
    }
    return nullptr;
}

void add(char *start, size_t bytes, Kind kind, void **out)
{
    allocations[start] = {start, bytes, kind, host_thread.device};
    count_allocation();
    *out = start;
}

void remove(const void *start)
{
    allocations.erase(static_cast<const char *>(start));
    live_objects--;
}

/* Real allocations are not zeroed. */
void scribble(char *start, size_t bytes)
{
    memset(start, 0xa5, std::min(bytes, size_t{4} << 20));
}

const Allocation *allocation_at(const void *start, Kind kind)
{
    const Allocation *found = find_allocation(start);
    return found && found->start == start && found->kind == kind ? found : nullptr;
}

cudaError_t allocate_device(void **out, size_t bytes)
{
    EMU_TRY(check_unsafe_call());
    *out = nullptr;
    if (bytes == 0)
        return cudaSuccess;
    if (!arena) {
        arena_file = SharedFile::create(arena_bytes);
        arena = map_guarded(arena_file.descriptor, 0, arena_bytes);
    }
    char *pages = arena && bytes < arena_bytes ? find_room(span_of(bytes)) : nullptr;
    if (!pages)
        return cudaErrorMemoryAllocation;
    char *start = pages + redzone_bytes;
    ASAN_POISON_MEMORY_REGION(pages, redzone_bytes);
    ASAN_POISON_MEMORY_REGION(start + bytes, redzone_bytes);
    DeviceAccess access;
    scribble(start, bytes);
    add(start, bytes, Kind::device, out);
    return cudaSuccess;
}

cudaError_t allocate_pinned(void **out, size_t bytes)
{
    EMU_TRY(check_unsafe_call());
    *out = nullptr;
    if (bytes == 0)
        return cudaSuccess;
    void *start = nullptr;
    if (bytes >= arena_bytes || posix_memalign(&start, redzone_bytes, bytes) != 0)
        return cudaErrorMemoryAllocation;
    scribble(static_cast<char *>(start), bytes);
    add(static_cast<char *>(start), bytes, Kind::pinned, out);
    return cudaSuccess;
}

void give_back(const Allocation &gone)
{
    char *pages = gone.start - redzone_bytes;
    if (gone.kind == Kind::pinned) {
        free(gone.start);
    } else if (gone.kind == Kind::imported) {
        unmap_guarded(pages);
    } else {
        ASAN_UNPOISON_MEMORY_REGION(pages, redzone_bytes);
        ASAN_UNPOISON_MEMORY_REGION(gone.start + gone.bytes / 8 * 8, redzone_bytes + 8);
        fallocate(arena_file.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, pages - arena,
                  static_cast<off_t>(span_of(gone.bytes)));
    }
}

/* Like the real calls, waits for the allocation's own device and for no other. */
cudaError_t release(void *start, Kind kind)
{
    EMU_TRY(check_unsafe_call());
    if (!start)
        return cudaSuccess;
    const Allocation *found = allocation_at(start, kind);
    if (!found)
        return cudaErrorInvalidValue;
    Allocation gone = *found;
    EMU_TRY(wait_for_device(gone.device));
    remove(start);
    give_back(gone);
    return cudaSuccess;
}

cudaError_t import(const IpcHandle &handle, void **out)
{
    EMU_TRY(check_unsafe_call());
    if (handle.file.owner == getpid())
        return cudaErrorDeviceUninitialized;
    if (handle.device != host_thread.device && setting("TESSERA_EMU_PEER_ACCESS", 1) == 0)
        return cudaErrorPeerAccessUnsupported;
    int file = handle.file.reopen();
    if (file < 0)
        return cudaErrorInvalidResourceHandle;
    char *pages = map_guarded(file, handle.offset, span_of(handle.bytes));
    close(file);
    if (!pages)
        return cudaErrorMemoryAllocation;
    add(pages + redzone_bytes, handle.bytes, Kind::imported, out);
    return cudaSuccess;
}

} // namespace

const Allocation *find_allocation(const void *pointer)
{
    auto next = allocations.upper_bound(static_cast<const char *>(pointer));
    if (next == allocations.begin())
        return nullptr;
    const Allocation &before = std::prev(next)->second;
    return before.holds(pointer, 1) ? &before : nullptr;
}

bool in_device_range(const void *pointer)
{
    return arena && pointer >= arena && pointer < arena + arena_bytes;
}

bool device_can_reach(int device, const void *pointer, size_t bytes)
{
    const Allocation *found = find_allocation(pointer);
    return bytes == 0 || (found && found->holds(pointer, bytes) && found->reachable_from(device));
}

} // namespace emu

using namespace emu;

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    return api(__func__, [&] { return allocate_device(devPtr, size); });
}

cudaError_t cudaMallocHost(void **ptr, size_t size)
{
    return api(__func__, [&] { return allocate_pinned(ptr, size); });
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned /*flags*/)
{
    return api(__func__, [&] { return allocate_pinned(pHost, size); });
}

cudaError_t cudaFree(void *devPtr)
{
    return api(__func__, [&] { return release(devPtr, Kind::device); });
}

cudaError_t cudaFreeHost(void *ptr)
{
    return api(__func__, [&] { return release(ptr, Kind::pinned); });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *ptr)
{
    return api(__func__, [&] {
        const Allocation *found = find_allocation(ptr);
        void *address = const_cast<void *>(ptr);
        *attributes = {};
        attributes->device = found ? found->device : cudaInvalidDeviceId;
        bool reachable = found && device_can_reach(host_thread.device, ptr, 1);
        attributes->devicePointer = reachable ? address : nullptr;
        if (found && found->kind != Kind::pinned) {
            attributes->type = cudaMemoryTypeDevice;
        } else {
            attributes->type = found ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
            attributes->hostPointer = address;
        }
        return cudaSuccess;
    });
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    return api(__func__, [&] {
        *free = *total = arena_bytes;
        for (const auto &[start, allocation] : allocations)
            *free -= allocation.kind == Kind::device ? span_of(allocation.bytes) : 0;
        return cudaSuccess;
    });
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr)
{
    return api(__func__, [&] {
        const Allocation *found = find_allocation(devPtr);
        if (!found || found->kind != Kind::device)
            return cudaErrorInvalidValue;
        /* As on a real device, a pointer into an allocation exports its base. */
        size_t offset = found->start - redzone_bytes - arena;
        IpcHandle exported = {arena_file, offset, found->bytes, found->device};
        *handle = {};
        memcpy(handle, &exported, sizeof exported);
        return cudaSuccess;
    });
}

cudaError_t cudaIpcOpenMemHandle(void **devPtr, cudaIpcMemHandle_t handle, unsigned flags)
{
    return api(__func__, [&] {
        IpcHandle exported;
        memcpy(&exported, &handle, sizeof exported);
        if (flags != cudaIpcMemLazyEnablePeerAccess)
            return cudaErrorInvalidValue;
        return import(exported, devPtr);
    });
}

cudaError_t cudaIpcCloseMemHandle(void *devPtr)
{
    return api(__func__, [&] { return release(devPtr, Kind::imported); });
}
