/* Kernels are compiled with -fsanitize=kernel-address, which calls out at every access and leaves
 * the callee to us. In a build with a real sanitizer, that sanitizer takes its place. */
#include "access.h"

#include <algorithm>

#include <link.h>

#include "allocation.h"
#include "fiber.h"

namespace emu
{
namespace
{

__attribute__((tls_model("initial-exec"))) thread_local bool in_kernel;
int kernel_device;
Allocation kernel_arguments;
Allocation kernel_stack;
/* Ranges that have passed, by a hash of the address. Nothing is freed while a kernel runs. */
Allocation allowed[32];

Allocation range(const void *start, size_t bytes)
{
    return {static_cast<char *>(const_cast<void *>(start)), bytes, Kind::pinned, 0};
}

/* Shared memory, constants and the index variables are static data of a loaded object. */
int find_static_data(dl_phdr_info *object, size_t /*size*/, void *wanted)
{
    auto *found = static_cast<Allocation *>(wanted);
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const auto &segment = object->dlpi_phdr[i];
        size_t offset = reinterpret_cast<uintptr_t>(found->start) - object->dlpi_addr;
        offset -= segment.p_vaddr;
        if (segment.p_type == PT_LOAD && offset < segment.p_memsz) {
            *found = range(found->start - offset, segment.p_memsz);
            return 1;
        }
    }
    return 0;
}

Allocation look_up(const void *address, size_t bytes)
{
    const Allocation *found = find_allocation(address);
    const char *problem = "host memory that is not pinned";
    Allocation data = range(address, 0);
    if (found && !found->reachable_from(kernel_device))
        problem = "another device's memory, without peer access";
    else if (found && found->holds(address, bytes))
        return *found;
    else if (found || in_device_range(address))
        problem = "device memory outside any allocation";
    else if (dl_iterate_phdr(find_static_data, &data))
        return data;
    fatal("illegal address: thread %u of block %u touched %zu bytes at %p: %s", threadIdx.x,
          blockIdx.x, bytes, address, problem);
}

inline void check(const void *address, size_t bytes)
{
    if (!in_kernel || kernel_stack.holds(address, bytes) || kernel_arguments.holds(address, bytes))
        return;
    uint64_t hash = (reinterpret_cast<uintptr_t>(address) >> 16) * 0x9e3779b97f4a7c15;
    Allocation *pair = &allowed[hash >> 60 << 1];
    if (pair[0].holds(address, bytes) || pair[1].holds(address, bytes))
        return;
    pair[1] = pair[0];
    pair[0] = look_up(address, bytes);
}

} // namespace

void begin_kernel(int device, const void *arguments, size_t bytes)
{
    std::fill(std::begin(allowed), std::end(allowed), Allocation{});
    kernel_device = device;
    kernel_arguments = range(arguments, bytes);
    in_kernel = true;
}

void set_kernel_stack(const char *stack)
{
    kernel_stack = range(stack, fiber_stack_bytes);
}

void end_kernel()
{
    in_kernel = false;
}

} // namespace emu

#ifdef EMU_CHECKS_ACCESSES
#define HOOK(name, bytes, ...)                                                                     \
    extern "C" void emu_hook_##name(const void *address,                                           \
                                    ##__VA_ARGS__) __asm__("__asan_" #name "_noabort");            \
    void emu_hook_##name(const void *address, ##__VA_ARGS__)                                       \
    {                                                                                              \
        emu::check(address, bytes);                                                                \
    }
#define HOOKS(bytes) HOOK(load##bytes, bytes) HOOK(store##bytes, bytes)

HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
HOOK(loadN, bytes, size_t bytes)
HOOK(storeN, bytes, size_t bytes)

/* The compiler also calls these, for the sake of checks that are not made here. */
extern "C" void emu_hook_ignore() __asm__("__asan_handle_no_return");
void emu_hook_ignore()
{
}
extern "C" void emu_hook_before_init() __asm__("__asan_before_dynamic_init")
    __attribute__((alias("__asan_handle_no_return")));
extern "C" void emu_hook_after_init() __asm__("__asan_after_dynamic_init")
    __attribute__((alias("__asan_handle_no_return")));
#endif
