#include "stream.h"

#include <algorithm>
#include <map>

#include "guard.h"

namespace emu
{

std::vector<cudaStream_t> streams;

namespace
{

cudaStream_t add_stream(bool legacy, bool blocking)
{
    streams.push_back(new CUstream_st{host_thread.device, legacy, blocking, {}, {}});
    return streams.back();
}

cudaStream_t legacy_stream()
{
    static std::vector<std::unique_ptr<CUstream_st>> of_device(device_count());
    if (!of_device[host_thread.device])
        of_device[host_thread.device].reset(add_stream(true, true));
    return of_device[host_thread.device].get();
}

cudaStream_t per_thread_stream()
{
    static std::map<std::pair<std::thread::id, int>, std::unique_ptr<CUstream_st>> all;
    auto &own = all[{std::this_thread::get_id(), host_thread.device}];
    if (!own)
        own.reset(add_stream(false, true));
    return own.get();
}

cudaError_t create_stream(cudaStream_t *out, unsigned flags)
{
    *out = add_stream(false, (flags & cudaStreamNonBlocking) == 0);
    count_allocation();
    return cudaSuccess;
}

cudaError_t check_observable(cudaStream_t stream)
{
    if (stream->position.capture)
        return invalidate(*stream->position.capture, cudaErrorStreamCaptureUnsupported);
    EMU_TRY(check_unsafe_call());
    return order_implicitly(stream);
}

} // namespace

cudaError_t resolve(cudaStream_t &stream)
{
    if (stream == cudaStreamPerThread)
        stream = per_thread_stream();
    if (!stream || stream == cudaStreamLegacy)
        stream = legacy_stream();
    bool known = std::find(streams.begin(), streams.end(), stream) != streams.end();
    return known ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

cudaError_t order_implicitly(cudaStream_t stream)
{
    if (!stream->blocking || stream->position.capture)
        return cudaSuccess;
    for (cudaStream_t other : streams) {
        if (other->device != stream->device || !other->blocking || other->legacy == stream->legacy)
            continue;
        if (other->position.capture)
            return invalidate(*other->position.capture, cudaErrorStreamCaptureImplicit);
        merge(stream->position.frontier, other->position.frontier);
    }
    return cudaSuccess;
}

cudaError_t enqueue(cudaStream_t stream, Work work)
{
    EMU_TRY(order_implicitly(stream));
    auto &[frontier, capture] = stream->position;
    if (!capture) {
        frontier = {submit(std::move(work), stream->device, frontier)};
        return cudaSuccess;
    }
    if (capture->invalidated)
        return cudaErrorStreamCaptureInvalidated;
    auto node = std::make_shared<Node>();
    node->work = std::move(work);
    node->device = stream->device;
    for (const auto &earlier : frontier)
        earlier->successors.push_back(node);
    capture->graph.nodes.push_back(node);
    frontier = {node};
    return cudaSuccess;
}

cudaError_t wait_for_position(cudaStream_t stream, const Position &position)
{
    Position &own = stream->position;
    if (position.capture && position.capture->ended)
        return cudaErrorInvalidValue;
    if (own.capture && own.capture != position.capture)
        return invalidate(*own.capture, position.capture ? cudaErrorStreamCaptureMerge
                                                         : cudaErrorStreamCaptureIsolation);
    if (position.capture && !own.capture) {
        if (stream->legacy)
            return invalidate(*position.capture, cudaErrorStreamCaptureImplicit);
        stream->before_capture = own.frontier;
        own = {{}, position.capture};
    }
    merge(own.frontier, position.frontier);
    return cudaSuccess;
}

cudaError_t synchronize(cudaStream_t stream)
{
    EMU_TRY(check_observable(stream));
    return wait_for(stream->position.frontier);
}

cudaError_t wait_for_device(int device)
{
    host_thread.counters.device_waits++;
    return wait_for(outstanding(device));
}

} // namespace emu

using namespace emu;

cudaError_t cudaStreamCreate(cudaStream_t *pStream)
{
    return api(__func__, [&] { return create_stream(pStream, cudaStreamDefault); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    return api(__func__, [&] { return create_stream(pStream, flags); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    return api(__func__, [&] {
        EMU_TRY(resolve(stream));
        if (stream->legacy)
            return cudaErrorInvalidResourceHandle;
        streams.erase(std::find(streams.begin(), streams.end(), stream));
        delete stream;
        live_objects--;
        return cudaSuccess;
    });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return api(__func__, [&] {
        EMU_TRY(resolve(stream));
        return synchronize(stream);
    });
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    return api(__func__, [&] {
        EMU_TRY(resolve(stream));
        EMU_TRY(check_observable(stream));
        return query(stream->position.frontier);
    });
}

cudaError_t cudaDeviceSynchronize()
{
    return api(__func__, [&] {
        for (cudaStream_t stream : streams)
            if (stream->device == host_thread.device && stream->position.capture)
                return invalidate(*stream->position.capture, cudaErrorStreamCaptureUnsupported);
        return wait_for_device(host_thread.device);
    });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData)
{
    return api(__func__, [&] {
        EMU_TRY(resolve(stream));
        return enqueue(stream, [=] {
            set_device_access(false);
            host_thread.in_host_function = true;
            fn(userData);
            host_thread.in_host_function = false;
            set_device_access(true);
            return Step::done;
        });
    });
}
