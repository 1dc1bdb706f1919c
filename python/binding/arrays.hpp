/* The local arrays of one run, borrowed through DLPack and checked against their layouts. */
#ifndef TESSERA_PYTHON_ARRAYS_HPP
#define TESSERA_PYTHON_ARRAYS_HPP

#include <nanobind/ndarray.h>

#include "binding.hpp"

/* A contiguous array of any shape. The type of None is TSR_DTYPE_NONE. */
struct Flat {
    void *data = nullptr;
    int64_t count = 0;
    tsr_dtype dtype = TSR_DTYPE_NONE;
};

struct Arrays {
    /* Gives a status, since a rank that fails here has still to tell the others. */
    tsr_status borrow(const std::vector<tsr_move> &moves, int rank, const nb::sequence &sources,
                      const nb::sequence &targets);

    /* Adds an array of a collective, or raises. */
    Flat borrow_flat(nb::handle given, const char *name, bool written);

    /* Sets the tensor's `data` and `strides`, which stay NULL if the rank holds none of it. */
    tsr_status borrow_named(tsr_named_tensor &tensor, tsr_side side, int rank, nb::handle given);

    std::vector<nb::ndarray<nb::ro>> owners;
    nb::object kept; /* Stands for arrays that an earlier run borrowed. */
    std::vector<tsr_buffers> buffers;
    std::vector<tsr_strides> strides;
    tsr_memory memory = TSR_MEMORY_HOST;
    int device = 0; /* Of CUDA memory. */
};

/* Puts the name of a move before this thread's message. */
tsr_status blame_move(const std::vector<tsr_move> &moves, size_t index, tsr_status status);

#endif
