/* Keeps host code out of device memory. */
#ifndef TESTS_EMULATION_GUARD_H
#define TESTS_EMULATION_GUARD_H

#include <cstddef>

namespace emu
{

/* Maps part of a file as device memory; null on failure. */
char *map_guarded(int file, size_t offset, size_t bytes);
void unmap_guarded(char *mapping);

/* Opens or closes device memory. The caller holds the runtime's lock. */
void set_device_access(bool open);

struct DeviceAccess {
    DeviceAccess()
    {
        set_device_access(true);
    }
    ~DeviceAccess()
    {
        set_device_access(false);
    }
};

} // namespace emu

#endif
