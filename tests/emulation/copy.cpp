/* Copies and fills, which end as late as CUDA allows. */
#include <cstring>

#include "allocation.h"
#include "stream.h"

using namespace emu;

namespace
{

enum class Place {
    invalid,
    pageable,
    pinned,
    device
};

Place place_of(const void *pointer, size_t bytes)
{
    const Allocation *found = find_allocation(pointer);
    if (!found)
        return !pointer || in_device_range(pointer) ? Place::invalid : Place::pageable;
    if (!found->holds(pointer, bytes))
        return Place::invalid;
    return found->kind == Kind::pinned ? Place::pinned : Place::device;
}

bool fits_direction(Place to, Place from, cudaMemcpyKind kind)
{
    bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
    bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
    return to != Place::invalid && from != Place::invalid &&
           (kind == cudaMemcpyDefault ||
            (to_device == (to == Place::device) && from_device == (from == Place::device)));
}

struct Copy {
    void *to;
    size_t to_pitch;
    const void *from;
    size_t from_pitch;
    size_t width;
    size_t height;
    std::shared_ptr<std::vector<char>> staged = nullptr;

    size_t span(size_t pitch) const
    {
        return (height - 1) * pitch + width;
    }

    Step operator()() const
    {
        if (place_of(to, span(to_pitch)) == Place::invalid ||
            place_of(from, span(from_pitch)) == Place::invalid)
            fatal("memory was freed before the copy from %p to %p ran", from, to);
        for (size_t row = 0; row < height; row++)
            memcpy(static_cast<char *>(to) + row * to_pitch,
                   static_cast<const char *>(from) + row * from_pitch, width);
        return Step::done;
    }
};

cudaError_t start_copy(Copy copy, cudaMemcpyKind kind, cudaStream_t stream, bool async)
{
    EMU_TRY(resolve(stream));
    if (!async)
        EMU_TRY(check_unsafe_call());
    if (copy.width == 0 || copy.height == 0)
        return cudaSuccess;
    if (copy.width > copy.to_pitch || copy.width > copy.from_pitch)
        return cudaErrorInvalidPitchValue;
    Place to = place_of(copy.to, copy.span(copy.to_pitch));
    Place from = place_of(copy.from, copy.span(copy.from_pitch));
    if (!fits_direction(to, from, kind))
        return cudaErrorInvalidValue;
    host_thread.counters.copies++;
    if (stream->position.capture)
        return enqueue(stream, copy);

    if (from == Place::pageable && to == Place::device) {
        if (!async)
            EMU_TRY(synchronize(stream));
        const char *bytes = static_cast<const char *>(copy.from);
        copy.staged =
            std::make_shared<std::vector<char>>(bytes, bytes + copy.span(copy.from_pitch));
        copy.from = copy.staged->data();
        return enqueue(stream, copy);
    }
    EMU_TRY(enqueue(stream, copy));
    bool on_device = to == Place::device && from == Place::device;
    bool waits = to == Place::pageable || from == Place::pageable || (!async && !on_device);
    return waits ? wait_for(stream->position.frontier) : cudaSuccess;
}

cudaError_t start_fill(void *to, int value, size_t bytes, cudaStream_t stream)
{
    EMU_TRY(resolve(stream));
    if (bytes == 0)
        return cudaSuccess;
    if (place_of(to, bytes) < Place::pinned)
        return cudaErrorInvalidValue;
    host_thread.counters.copies++;
    return enqueue(stream, [=] {
        memset(to, value, bytes);
        return Step::done;
    });
}

} // namespace

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, cudaMemcpyKind kind)
{
    return api(__func__, [&] {
        return start_copy({dst, count, src, count, count, 1}, kind, nullptr, false);
    });
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    return api(__func__, [&] {
        return start_copy({dst, count, src, count, count, 1}, kind, stream, true);
    });
}

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch,
                              size_t width, size_t height, cudaMemcpyKind kind, cudaStream_t stream)
{
    return api(__func__, [&] {
        return start_copy({dst, dpitch, src, spitch, width, height}, kind, stream, true);
    });
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count)
{
    return api(__func__, [&] { return start_fill(devPtr, value, count, nullptr); });
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    return api(__func__, [&] { return start_fill(devPtr, value, count, stream); });
}
