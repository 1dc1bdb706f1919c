/* Stream capture and graph replay. */
#include <algorithm>
#include <map>

#include "stream.h"

using namespace emu;

struct CUgraphExec_st {
    CUgraph_st graph;
    Frontier last_launch;
};

namespace
{

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

bool forbids_unsafe_calls(const Capture &capture)
{
    if (thread_mode == cudaStreamCaptureModeRelaxed)
        return false;
    if (capture.thread == std::this_thread::get_id())
        return capture.mode != cudaStreamCaptureModeRelaxed;
    return capture.mode == cudaStreamCaptureModeGlobal && thread_mode == capture.mode;
}

/* Whether all of the graph leads to `end`. */
bool is_joined(const CUgraph_st &graph, const Frontier &end)
{
    return std::all_of(graph.nodes.begin(), graph.nodes.end(), [&](const auto &node) {
        return !node->successors.empty() || std::find(end.begin(), end.end(), node) != end.end();
    });
}

cudaError_t end_capture(cudaStream_t origin, cudaGraph_t *out)
{
    std::shared_ptr<Capture> capture = origin->position.capture;
    *out = nullptr;
    if (!capture)
        return cudaErrorIllegalState;
    if (capture->origin != origin)
        return invalidate(*capture, cudaErrorStreamCaptureUnmatched);
    if (capture->mode != cudaStreamCaptureModeRelaxed &&
        capture->thread != std::this_thread::get_id())
        return cudaErrorStreamCaptureWrongThread;
    bool joined = is_joined(capture->graph, origin->position.frontier);
    CUgraph_st graph = std::move(capture->graph);
    capture->ended = true;
    for (cudaStream_t stream : streams)
        if (stream->position.capture == capture)
            stream->position = {std::move(stream->before_capture), nullptr};
    if (capture->invalidated)
        return cudaErrorStreamCaptureInvalidated;
    if (!joined)
        return cudaErrorStreamCaptureUnjoined;
    *out = new CUgraph_st(std::move(graph));
    count_allocation();
    return cudaSuccess;
}

/* Launches of one executable graph never overlap. */
void replay(CUgraphExec_st &exec, Frontier &position)
{
    merge(position, exec.last_launch);
    std::map<const Node *, Frontier> after;
    Frontier ends = position;
    for (const auto &node : exec.graph.nodes) {
        auto copy = submit(node->work, node->device,
                           after.count(node.get()) ? after[node.get()] : position);
        for (const auto &next : node->successors)
            after[next.get()].push_back(copy);
        if (node->successors.empty())
            ends.push_back(copy);
    }
    exec.last_launch = position = ends;
}

template <class Graph> cudaError_t destroy(Graph *graph)
{
    if (!graph)
        return cudaErrorInvalidValue;
    delete graph;
    live_objects--;
    return cudaSuccess;
}

} // namespace

cudaError_t emu::check_unsafe_call()
{
    cudaError_t error = cudaSuccess;
    for (cudaStream_t stream : streams)
        if (stream->position.capture && forbids_unsafe_calls(*stream->position.capture))
            error = invalidate(*stream->position.capture, cudaErrorStreamCaptureUnsupported);
    return error;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode)
{
    return api(__func__, [&] {
        std::swap(*mode, thread_mode);
        return cudaSuccess;
    });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode)
{
    return api(__func__, [&] {
        EMU_TRY(resolve(stream));
        if (stream->legacy)
            return cudaErrorStreamCaptureUnsupported;
        if (stream->position.capture)
            return cudaErrorIllegalState;
        Capture capture = {{}, stream, mode, std::this_thread::get_id(), false, false};
        stream->before_capture = stream->position.frontier;
        stream->position = {{}, std::make_shared<Capture>(capture)};
        return cudaSuccess;
    });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    return api(__func__, [&] {
        EMU_TRY(resolve(stream));
        return end_capture(stream, pGraph);
    });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *pCaptureStatus)
{
    return api(__func__, [&] {
        EMU_TRY(resolve(stream));
        const auto &capture = stream->position.capture;
        *pCaptureStatus = !capture               ? cudaStreamCaptureStatusNone
                          : capture->invalidated ? cudaStreamCaptureStatusInvalidated
                                                 : cudaStreamCaptureStatusActive;
        return cudaSuccess;
    });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/)
{
    return api(__func__, [&] {
        if (!graph)
            return cudaErrorInvalidValue;
        *pGraphExec = new CUgraphExec_st{*graph, {}};
        count_allocation();
        return cudaSuccess;
    });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    return api(__func__, [&] {
        EMU_TRY(resolve(stream));
        if (!graphExec)
            return cudaErrorInvalidValue;
        if (stream->position.capture)
            return invalidate(*stream->position.capture, cudaErrorStreamCaptureUnsupported);
        EMU_TRY(order_implicitly(stream));
        replay(*graphExec, stream->position.frontier);
        return cudaSuccess;
    });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    return api(__func__, [&] { return destroy(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    return api(__func__, [&] { return destroy(graphExec); });
}
