/* A collective, a transfer or a batch of them that has been started, and what it borrows. */
#ifndef TESSERA_PYTHON_REQUEST_HPP
#define TESSERA_PYTHON_REQUEST_HPP

#include <deque>

#include "context.hpp"

/* The part of a request that may outlive its Python object. */
struct Flight {
    /* These two are for the context's user. They give the outcome, again if it is known. */
    tsr_status test();
    tsr_status wait();

    /* Takes the status of a call that has ended, or that could not start. */
    tsr_status settle(tsr_status outcome);

    tsr_request *handle = nullptr;
    std::atomic<bool> settled{false};
    tsr_status status = TSR_OK;
    std::string message;
    Arrays arrays; /* Touched only with the GIL. */
};

/* What a context's collectives need until it has been destroyed. */
struct Retained {
    static Retained &of(Connection &connection);
    ~Retained();

    const Transport &transport;
    std::deque<std::shared_ptr<Flight>> orphans; /* Their Python objects went while in flight. */
    std::vector<std::shared_ptr<void>> callbacks;
};

class Request
{
  public:
    explicit Request(const Context &context) : context_(context)
    {
    }
    Request(const Request &) = delete;
    Request(Request &&) = default;
    ~Request();

    /* Runs `body`, which takes the address for a tsr_request, or NULL if it is to block. */
    template <typename Body> void launch(bool blocking, Arrays arrays, Body body)
    {
        Flight &flight = *flight_;
        reap_orphans();
        flight.arrays = std::move(arrays);
        try {
            context_->call(
                [&] {
                    tsr_status status = body(blocking ? nullptr : &flight.handle);
                    return flight.handle ? status : flight.settle(status);
                },
                &flight.arrays);
        } catch (...) {
            if (!flight.handle) /* A callback's interrupt is raised even if the call started. */
                flight.arrays = {};
            throw;
        }
        if (flight.settled)
            flight.arrays = {};
    }

    bool test();
    bool wait(std::optional<double> timeout);

    void fail(const char *reason)
    {
        (void)flight_->settle(tsr_fail(TSR_ERR_INVALID, "%s", reason));
    }

  private:
    template <typename Progress> bool advance(Flight &flight, Progress progress);
    void reap_orphans();

    Context context_;
    std::shared_ptr<Flight> flight_ = std::make_shared<Flight>();
};

void bind_requests(nb::module_ &module);

#endif
