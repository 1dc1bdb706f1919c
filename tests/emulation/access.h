/* Checks each load and store of a kernel against what its device can reach. */
#ifndef TESTS_EMULATION_ACCESS_H
#define TESTS_EMULATION_ACCESS_H

#include <cstddef>

namespace emu
{

/* Until end_kernel(), this host thread runs a kernel on `device`. */
void begin_kernel(int device, const void *arguments, size_t bytes);
void set_kernel_stack(const char *stack);
void end_kernel();

} // namespace emu

#endif
