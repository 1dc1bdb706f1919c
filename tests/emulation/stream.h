/* Streams, events and capture. */
#ifndef TESTS_EMULATION_STREAM_H
#define TESTS_EMULATION_STREAM_H

#include <thread>

#include "scheduler.h"

/* Its nodes are never submitted. Each comes after all those that it is a successor of. */
struct CUgraph_st {
    emu::Frontier nodes;
    std::vector<std::shared_ptr<void>> holds; /* What CUDA calls user objects. */
};

namespace emu
{

struct Capture {
    CUgraph_st graph;
    cudaStream_t origin;
    cudaStreamCaptureMode mode;
    std::thread::id thread;
    bool invalidated;
    bool ended;
};

/* A point in a stream or, while `capture` is set, in a graph. */
struct Position {
    Frontier frontier;
    std::shared_ptr<Capture> capture;
};

} // namespace emu

struct CUstream_st {
    int device;
    bool legacy;
    bool blocking;
    emu::Position position;
    emu::Frontier before_capture;
};

namespace emu
{

extern std::vector<cudaStream_t> streams;

/* Replaces a default stream's handle by the stream, and refuses one that was destroyed. */
cudaError_t resolve(cudaStream_t &stream);

/* These take resolved streams. */
cudaError_t enqueue(cudaStream_t stream, Work work);
cudaError_t wait_for_position(cudaStream_t stream, const Position &position);
cudaError_t synchronize(cudaStream_t stream);

/* Orders the legacy stream and the blocking ones after each other, ahead of new work. */
cudaError_t order_implicitly(cudaStream_t stream);

cudaError_t wait_for_device(int device);

/* Fails a call that may not be made during a capture, and the captures that forbid it. */
cudaError_t check_unsafe_call();

inline cudaError_t invalidate(Capture &capture, cudaError_t error)
{
    capture.invalidated = true;
    return error;
}

} // namespace emu

#endif
