/* The arguments of one collective or transfer, checked against the lengths of its arrays. */
#ifndef TESSERA_PYTHON_GROUP_CALL_HPP
#define TESSERA_PYTHON_GROUP_CALL_HPP

#include "arrays.hpp"

using Counts = std::optional<std::vector<int64_t>>;

struct GroupCall {
    /* After those of tsr_collective. */
    enum {
        SEND = TSR_SCATTER + 1,
        RECEIVE
    };

    /* Finds the buffers, the type and the count, or raises. The other fields are set first. */
    void borrow(const tsr_group *group, Arrays &arrays, nb::handle input, nb::handle output,
                nb::handle discovered_counts);

    /* Needs no GIL. */
    tsr_status issue(tsr_group *group, tsr_memory memory, tsr_request **request) const;

    int kind;
    uintptr_t stream = 0;
    std::optional<std::string> algorithm = {};
    bool unchecked = false;
    Counts counts = {};
    Counts receive_counts = {};
    int root = 0; /* Or the peer of a transfer. */
    tsr_op op = TSR_SUM;
    bool reproducible = false;
    bool native_reductions = false;

    Flat input = {};
    Flat output = {};
    int64_t *discovered = nullptr;
    int64_t count = 0;
    tsr_dtype dtype = TSR_DTYPE_NONE;
};

#endif
