/* A tsr_transport whose callbacks are the methods of a Python object. */
#ifndef TESSERA_PYTHON_TRANSPORT_HPP
#define TESSERA_PYTHON_TRANSPORT_HPP

#include "binding.hpp"

struct Transport {
    /* The callbacks borrow this object, and take the GIL themselves. */
    tsr_transport callbacks();

    /* Gives the object this thread's last message. Takes the GIL. */
    void notify_failure() noexcept;

    nb::object object;
    nb::object peer_error;    /* tessera.PeerError. */
    bool must_notify = false; /* The object has notify_failure(), which has not been called. */
    nb::object error;         /* What a method raised, until it is reported. */
    bool abandoned = false;   /* A transfer was given up, and may yet touch its memory. */
};

#endif
