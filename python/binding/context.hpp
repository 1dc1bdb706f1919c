#ifndef TESSERA_PYTHON_CONTEXT_HPP
#define TESSERA_PYTHON_CONTEXT_HPP

#include <mutex>

#include "arrays.hpp"
#include "transport.hpp"

/* A tsr_context, kept until its Python object, executors and buffers have all gone. */
class Connection
{
  public:
    Connection() = default;
    Connection(const Connection &) = delete;
    ~Connection()
    {
        nb::gil_scoped_release unlocked;
        tsr_context_destroy(handle);
    }

    /* Runs `body` as the context's only user, without the GIL. */
    template <typename Body> tsr_status use(Body body)
    {
        nb::gil_scoped_release unlocked;
        std::lock_guard<std::recursive_mutex> guard(mutex_);
        if (in_use_)
            return tsr_fail(TSR_ERR_INVALID, "a context cannot be used by its own transport");
        in_use_ = true;
        tsr_status status = body();
        in_use_ = false;
        return status;
    }

    /* As use(), for destructors, which the collector may run inside a transport's method. */
    template <typename Body> void clean_up(Body body)
    {
        nb::gil_scoped_release unlocked;
        std::lock_guard<std::recursive_mutex> guard(mutex_);
        body();
    }

    /* Raises a failure, with the transport's exception as its cause. */
    void check(tsr_status status);

    /* Never releases arrays that an abandoned transfer may yet touch. */
    void retain_if_abandoned(Arrays &arrays) const;

    tsr_status check_device(const Arrays &arrays) const;

    tsr_context *handle = nullptr;
    Transport transport;
    int cuda_device = -1;

  private:
    std::recursive_mutex mutex_;
    bool in_use_ = false;
};

struct Context : std::shared_ptr<Connection> {
};

void enable_cuda(const Context &context, int device, const std::string &transport, bool ipc);
void wait_stream(const Context &context, uintptr_t stream);

#endif
