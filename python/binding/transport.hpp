/* A tsr_transport whose callbacks are the methods of a Python object. */
#ifndef TESSERA_PYTHON_TRANSPORT_HPP
#define TESSERA_PYTHON_TRANSPORT_HPP

#include "binding.hpp"

struct Transport {
    /* The callbacks borrow this object, and take the GIL themselves. */
    tsr_transport callbacks();

    nb::object object;
    nb::object error;       /* What a method raised, until it is reported. */
    bool abandoned = false; /* A transfer was given up, and may yet touch its memory. */
};

#endif
