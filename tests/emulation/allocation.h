/* The memory that a device can reach. */
#ifndef TESTS_EMULATION_ALLOCATION_H
#define TESTS_EMULATION_ALLOCATION_H

#include "runtime.h"

namespace emu
{

enum class Kind {
    device,
    imported,
    pinned
};

struct Allocation {
    char *start;
    size_t bytes;
    Kind kind;
    int device;

    bool holds(const void *pointer, size_t length) const
    {
        size_t offset = reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(start);
        return offset <= bytes && length <= bytes - offset;
    }

    bool reachable_from(int other) const
    {
        return kind != Kind::device || peer_enabled(other, device);
    }
};

/* The live allocation that `pointer` is in, or null. */
const Allocation *find_allocation(const void *pointer);

/* Whether `pointer` is in the range that device allocations come from, live or not. */
bool in_device_range(const void *pointer);

/* Whether code running on `device` may touch these bytes. */
bool device_can_reach(int device, const void *pointer, size_t bytes);

} // namespace emu

#endif
