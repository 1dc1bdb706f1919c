/* A tsr_transport whose callbacks are the methods of a Python object. */
#ifndef TESSERA_PYTHON_TRANSPORT_HPP
#define TESSERA_PYTHON_TRANSPORT_HPP

#include <atomic>
#include <string>

#include "binding.hpp"

/* What a signal's handler raised in this thread's wait, until that call raises it. */
extern thread_local PyObject *interruption;

struct Transport {
    /* The callbacks borrow this object, and take the GIL themselves. */
    tsr_transport callbacks();
    /* The `failure`, with its message. It needs no GIL. */
    tsr_status check() const;

    nb::object object;
    nb::object peer_error; /* tessera.PeerError. */
    nb::object error;      /* What a method raised, until it is reported. */
    nb::object deferred;   /* The same for a method whose callback cannot fail. */
    bool can_cancel = false;
    tsr_context *context = nullptr; /* Null until it has been made. */
    /* What a callback has aborted the context for, instead of failing. It is set once. */
    std::atomic<tsr_status> failure{TSR_OK};
    std::string failure_message;
    std::atomic<bool> is_used{
        true}; /* Some rank is reached this way, or the context is still being made. */
    std::atomic<bool> abandoned{false}; /* A transfer was given up, and may yet touch its memory. */
};

#endif
