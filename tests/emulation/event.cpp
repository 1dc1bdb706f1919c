#include <set>

#include "stream.h"

using namespace emu;

struct CUevent_st {
    int device;
    bool timed;
    bool recorded;
    Position position;
    std::shared_ptr<int64_t> time_ns;
};

namespace
{

std::set<cudaEvent_t> events;

cudaError_t check_event(cudaEvent_t event)
{
    return events.count(event) ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

cudaError_t check_observable(cudaEvent_t event)
{
    EMU_TRY(check_event(event));
    if (event->position.capture)
        return invalidate(*event->position.capture, cudaErrorCapturedEvent);
    return check_unsafe_call();
}

cudaError_t create_event(cudaEvent_t *out, unsigned flags)
{
    *out = new CUevent_st{host_thread.device, (flags & cudaEventDisableTiming) == 0, false, {}, {}};
    events.insert(*out);
    count_allocation();
    return cudaSuccess;
}

} // namespace

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    return api(__func__, [&] { return create_event(event, cudaEventDefault); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    return api(__func__, [&] { return create_event(event, flags); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    return api(__func__, [&] {
        EMU_TRY(check_event(event));
        events.erase(event);
        delete event;
        live_objects--;
        return cudaSuccess;
    });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    return api(__func__, [&] {
        EMU_TRY(check_event(event));
        EMU_TRY(resolve(stream));
        if (event->device != stream->device)
            return cudaErrorInvalidResourceHandle;
        EMU_TRY(order_implicitly(stream));
        if (event->timed) {
            event->time_ns = std::make_shared<int64_t>();
            EMU_TRY(enqueue(stream, [time_ns = event->time_ns] {
                *time_ns = now_ns();
                return Step::done;
            }));
        }
        event->position = stream->position;
        event->recorded = true;
        return cudaSuccess;
    });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    return api(__func__, [&] {
        EMU_TRY(check_event(event));
        EMU_TRY(resolve(stream));
        if (flags != cudaEventWaitDefault)
            fatal("external event waits are not emulated");
        return event->recorded ? wait_for_position(stream, event->position) : cudaSuccess;
    });
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    return api(__func__, [&] {
        EMU_TRY(check_observable(event));
        return query(event->position.frontier);
    });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return api(__func__, [&] {
        EMU_TRY(check_observable(event));
        return wait_for(event->position.frontier);
    });
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    return api(__func__, [&] {
        for (cudaEvent_t event : {start, end}) {
            EMU_TRY(check_observable(event));
            if (!event->time_ns)
                return cudaErrorInvalidResourceHandle;
            if (!reached(event->position.frontier))
                return cudaErrorNotReady;
        }
        *ms = static_cast<float>(*end->time_ns - *start->time_ns) * 1e-6F;
        return cudaSuccess;
    });
}
