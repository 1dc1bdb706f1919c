/* Stacks on which kernel threads can stop halfway. */
#ifndef TESTS_EMULATION_FIBER_H
#define TESTS_EMULATION_FIBER_H

#include <cstddef>

namespace emu
{

constexpr size_t fiber_stack_bytes = size_t{256} << 10;

struct Fiber {
    char *stack;
    void *registers[5];
    void *sanitizer_state;
    void (*body)();
    bool started;
    bool finished;
    Fiber *next_idle;
};

/* A fiber that will call `body` when it is first resumed. */
Fiber *fiber_create(void (*body)());

/* Runs it until it suspends or, returning true, until its body returns and it is gone. Any host
 * thread may resume it. */
bool fiber_resume(Fiber *fiber);

void fiber_suspend();

} // namespace emu

#endif
