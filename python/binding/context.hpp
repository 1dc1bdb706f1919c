#ifndef TESSERA_PYTHON_CONTEXT_HPP
#define TESSERA_PYTHON_CONTEXT_HPP

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "allocator.hpp"
#include "arrays.hpp"
#include "transport.hpp"

/* What a collected Python object leaves for its context to release. */
struct Garbage {
    tsr_executor *executor;
    void *buffer;
    Arrays arrays; /* Of the executor's run, or the sync's. */
    tsr_sync *sync = nullptr;
};

struct Retained;

/* A tsr_context, kept until its Python object, executors and buffers have all gone. Methods are
 * called with the GIL. */
class Connection
{
  public:
    Connection() = default;
    Connection(const Connection &) = delete;
    ~Connection();

    /* Runs `body` as the context's only user, without the GIL, and raises its failure.
     * `borrowed` is never released if an abandoned transfer may yet touch it. */
    template <typename Body> void call(Body body, Arrays *borrowed = nullptr)
    {
        check(admit());
        tsr_status status;
        bool peer_lost;
        {
            WithoutGil unlocked;
            std::lock_guard<std::mutex> guard(mutex_);
            user_ = std::this_thread::get_id();
            status = body();
            peer_lost = status == TSR_ERR_PEER && has_failed_over_transport();
            user_ = std::thread::id();
        }
        conclude(status, peer_lost, borrowed);
    }

    /* For the body of a call: sleeps, while other threads may use the context. */
    void stand_aside(std::chrono::duration<double> pause)
    {
        user_ = std::thread::id();
        mutex_.unlock();
        std::this_thread::sleep_for(pause);
        mutex_.lock();
        user_ = std::this_thread::get_id();
    }

    /* Releases it now, or after the call in progress. The collector may run on any thread, even on
     * one that the call is waiting for, so this never waits for the context. */
    void discard(Garbage garbage);

    /* It does not wait its turn, since the call in progress may be the wait that it is to end.
     * Raises what the transport raised while it sent a notice, if anything. */
    void abort(const std::string &reason);

    tsr_status check_device(const Arrays &arrays) const;

    tsr_context *handle = nullptr;
    Transport transport;
    std::shared_ptr<Retained> retained; /* See request.hpp. */
    std::shared_ptr<Allocator> allocator;
    int cuda_device = -1;
    bool has_progress_thread = false;

  private:
    bool is_in_callback() const;
    tsr_status admit();
    bool has_failed_over_transport() const;
    void conclude(tsr_status status, bool peer_lost, Arrays *borrowed);
    void sweep();
    void retain_if_abandoned(Arrays &arrays) const;

    const pid_t process_ = getpid();
    std::mutex mutex_;
    std::atomic<std::thread::id> user_{}; /* It holds the mutex. */
    std::vector<Garbage> garbage_;
};

struct Context : std::shared_ptr<Connection> {
};

void enable_cuda(const Context &context, int device, const std::string &transport, bool ipc);
void wait_stream(const Context &context, uintptr_t stream);
void bind_groups(nb::module_ &module, nb::class_<Context> &contexts);
void bind_algorithms(nb::module_ &module, nb::class_<Context> &contexts);

#endif
