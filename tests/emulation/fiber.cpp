/* swapcontext() makes a system call at every switch, so a context only starts a fiber. The
 * compiler's own jumps do the switching, and fibers are reused. */
#include "fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <sanitizer/common_interface_defs.h>
#include <sanitizer/tsan_interface.h>

#include "runtime.h"

/* Null unless that sanitizer is linked. */
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber
#pragma weak __tsan_create_fiber
#pragma weak __tsan_get_current_fiber
#pragma weak __tsan_switch_to_fiber

namespace emu
{
namespace
{

Fiber *idle_fibers;
Fiber *running;
Fiber host;
const void *host_stack;
size_t host_stack_bytes;

void announce_arrival(void *fake_stack, bool on_fiber)
{
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(fake_stack, on_fiber ? &host_stack : nullptr,
                                        on_fiber ? &host_stack_bytes : nullptr);
}

void fiber_main()
{
    announce_arrival(nullptr, true);
    for (;;) {
        running->body();
        running->finished = true;
        fiber_suspend();
    }
}

__attribute__((noinline)) void jump_to(Fiber *to)
{
    if (to == &host || to->started)
        __builtin_longjmp(to->registers, 1);
    to->started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {to->stack, 0, fiber_stack_bytes};
    context.uc_link = nullptr;
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
}

__attribute__((noinline)) void switch_stacks(Fiber *from, Fiber *to)
{
    void *fake_stack = nullptr;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(&fake_stack, to == &host ? host_stack : to->stack,
                                       to == &host ? host_stack_bytes : fiber_stack_bytes);
    if (__tsan_switch_to_fiber)
        __tsan_switch_to_fiber(to->sanitizer_state, 0);
    if (__builtin_setjmp(from->registers) == 0)
        jump_to(to);
    announce_arrival(fake_stack, from != &host);
}

Fiber *allocate_fiber()
{
    constexpr size_t guard_bytes = 65536;
    void *pages = mmap(nullptr, guard_bytes + fiber_stack_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages, guard_bytes, PROT_NONE) != 0)
        fatal("cannot allocate a stack for a kernel thread");
    auto *fiber = new Fiber{};
    fiber->stack = static_cast<char *>(pages) + guard_bytes;
    if (__tsan_create_fiber)
        fiber->sanitizer_state = __tsan_create_fiber(0);
    return fiber;
}

} // namespace

Fiber *fiber_create(void (*body)())
{
    Fiber *fiber = idle_fibers ? idle_fibers : allocate_fiber();
    idle_fibers = fiber->next_idle;
    fiber->body = body;
    fiber->finished = false;
    return fiber;
}

bool fiber_resume(Fiber *fiber)
{
    running = fiber;
    if (__tsan_get_current_fiber)
        host.sanitizer_state = __tsan_get_current_fiber();
    switch_stacks(&host, fiber);
    if (fiber->finished) {
        fiber->next_idle = idle_fibers;
        idle_fibers = fiber;
    }
    return fiber->finished;
}

void fiber_suspend()
{
    switch_stacks(running, &host);
}

} // namespace emu
