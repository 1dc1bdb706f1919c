#include "support/allocations.h"

#include <errno.h>
#include <stdatomic.h>

#include "support/test.h"

/* The linker's --wrap sends calls of malloc to __wrap_malloc, and __real_malloc to malloc. */
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t bytes);
int __real_posix_memalign(void **out, size_t alignment, size_t bytes);
void __real_free(void *memory);
/* The linker also renames the calls of shared libraries as it checks them, so these are visible. */
#pragma GCC visibility push(default)
void *__wrap_malloc(size_t bytes);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *memory, size_t bytes);
int __wrap_posix_memalign(void **out, size_t alignment, size_t bytes);
void __wrap_free(void *memory);
#pragma GCC visibility pop

static atomic_long until_failure; /* The allocation that takes this from 1 to 0 fails. */
static atomic_long live;
static _Thread_local bool spared;
static _Thread_local long made;

void spare_this_thread(void)
{
    spared = true;
}

long allocations_by_this_thread(void)
{
    return made;
}

static bool fails(void)
{
    made++;
    return !spared && atomic_fetch_sub(&until_failure, 1) == 1;
}

static void *counted(void *memory)
{
    live += memory != NULL;
    return memory;
}

void *__wrap_malloc(size_t bytes)
{
    return fails() ? NULL : counted(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t size)
{
    return fails() ? NULL : counted(__real_calloc(count, size));
}

void *__wrap_realloc(void *memory, size_t bytes)
{
    if (!memory)
        return __wrap_malloc(bytes);
    return fails() ? NULL : __real_realloc(memory, bytes);
}

int __wrap_posix_memalign(void **out, size_t alignment, size_t bytes)
{
    int error = fails() ? ENOMEM : __real_posix_memalign(out, alignment, bytes);
    live += !error;
    return error;
}

void __wrap_free(void *memory)
{
    live -= memory != NULL;
    __real_free(memory);
}

void assert_survives_each_failed_allocation(tsr_status (*work)(void *user), void *user)
{
    for (long turn = 1;; turn++) {
        long live_before = live;
        tsr_fail(TSR_OK, "%s", "");
        until_failure = turn;
        tsr_status status = work(user);
        bool failed = atomic_exchange(&until_failure, 0) <= 0;
        if (status != (failed ? TSR_ERR_NOMEM : TSR_OK) || (failed && !*tsr_last_error()))
            fail_msg("allocation %ld: %s: \"%s\"", turn, tsr_status_name(status), tsr_last_error());
        if (live != live_before)
            fail_msg("allocation %ld: %ld blocks leak", turn, live - live_before);
        if (!failed) {
            assert_true(turn > 1);
            return;
        }
    }
}
