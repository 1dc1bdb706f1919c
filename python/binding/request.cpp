#include "request.hpp"

#include <algorithm>
#include <chrono>

using Seconds = std::chrono::duration<double>;

tsr_status Flight::settle(tsr_status outcome)
{
    handle = nullptr;
    status = outcome;
    if (status != TSR_OK)
        message = tsr_last_error();
    settled = true;
    return status;
}

tsr_status Flight::wait()
{
    if (settled)
        return status == TSR_OK ? TSR_OK : tsr_fail(status, "%s", message.c_str());
    if (!handle)
        return tsr_fail(TSR_ERR_INVALID, "coalesced calls start only at the end of their block");
    return settle(tsr_request_wait(handle));
}

tsr_status Flight::test()
{
    bool done = false;
    return tsr_request_test(handle, &done) == TSR_OK && !done ? TSR_OK : wait();
}

Retained &Retained::of(Connection &connection)
{
    if (!connection.retained)
        connection.retained.reset(new Retained{connection.transport, {}, {}});
    return *connection.retained;
}

Retained::~Retained()
{
    if (transport.abandoned)
        (void)new auto(std::move(orphans));
}

Request::~Request()
{
    if (flight_ && (flight_->handle || !flight_->arrays.owners.empty()))
        Retained::of(*context_).orphans.push_back(std::move(flight_));
}

/* Gives the arrays back once `progress` has settled the flight. */
template <typename Progress> bool Request::advance(Flight &flight, Progress progress)
{
    /* It need not wait for the context, which another thread may be using. */
    if (!flight.settled || flight.status != TSR_OK) {
        try {
            context_->call(progress);
        } catch (const nb::python_error &) {
            if (flight.settled && !context_->transport.abandoned)
                flight.arrays = {};
            throw;
        }
    }
    if (!flight.settled)
        return false;
    if (flight.status != TSR_OK) /* Another thread has just found that. */
        return advance(flight, progress);
    flight.arrays = {};
    return true;
}

bool Request::test()
{
    return advance(*flight_, [&] { return flight_->test(); });
}

/* With a timeout it polls, at intervals that add at most a sixteenth to the wait. */
bool Request::wait(std::optional<double> timeout)
{
    Flight &flight = *flight_;
    if (!timeout)
        return advance(flight, [&] { return flight.wait(); });
    if (!(*timeout >= 0))
        check(tsr_fail(TSR_ERR_INVALID, "the timeout is %g seconds", *timeout));
    const Seconds longest_pause(1e-3), between_signals(0.05), limit(*timeout);
    const auto began = std::chrono::steady_clock::now();
    Seconds waited(0);
    auto poll = [&] {
        for (Seconds end = std::min(limit, waited + between_signals);;) {
            tsr_status status = flight.test();
            waited = std::chrono::steady_clock::now() - began;
            if (status != TSR_OK || flight.settled || waited >= end)
                return status;
            context_->stand_aside(std::min(waited / 16, longest_pause));
        }
    };
    while (!advance(flight, poll)) {
        if (PyErr_CheckSignals() != 0)
            throw nb::python_error();
        if (waited >= limit)
            return false;
    }
    return true;
}

/* Looks at two, so that they go faster than they come. Nobody is left to hear of a failure, but
 * one that has ended the context is raised by the next call. */
void Request::reap_orphans()
{
    if (!context_->retained)
        return;
    auto &orphans = context_->retained->orphans;
    for (int i = 0; i < 2 && !orphans.empty(); i++) {
        std::shared_ptr<Flight> orphan = std::move(orphans.front());
        orphans.pop_front();
        orphans.push_back(orphan); /* It stays there if the call raises. */
        context_->call([&] { return (void)orphan->test(), TSR_OK; });
        auto place = std::find(orphans.rbegin(), orphans.rend(), orphan);
        if (orphan->settled && !context_->transport.abandoned && place != orphans.rend())
            orphans.erase(std::next(place).base());
    }
}

void bind_requests(nb::module_ &module)
{
    nb::class_<Request>(module, "Request",
                        "A call of a Group. It holds the arrays until it is complete, even if it "
                        "is deleted.")
        .def("test", &Request::test, "Makes progress, and says whether the call is complete.")
        .def("wait", &Request::wait, "timeout"_a = nb::none(),
             "Waits until the call is complete. With a timeout in seconds, it lets other threads "
             "use the context meanwhile, and returns False if the call is still in flight.");
}
