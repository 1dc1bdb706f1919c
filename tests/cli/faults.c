/* Linked into a copy of the program, around two of the library's calls. FAULT in the environment
 * says what rank 1 does to its runs: flip a bit of the result, be slow, or stall. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <tessera/reshard.h>

__typeof__(tsr_executor_create) __real_tsr_executor_create, __wrap_tsr_executor_create;
__typeof__(tsr_executor_run) __real_tsr_executor_run, __wrap_tsr_executor_run;

static _Thread_local int rank;

static bool plants(const char *fault)
{
    const char *chosen = getenv("FAULT");
    return rank == 1 && chosen && strcmp(chosen, fault) == 0;
}

tsr_status __wrap_tsr_executor_create(tsr_context *context, const tsr_plan *plan,
                                      const tsr_executor_opts *opts, tsr_executor **out)
{
    rank = tsr_context_rank(context);
    return __real_tsr_executor_create(context, plan, opts, out);
}

tsr_status __wrap_tsr_executor_run(tsr_executor *executor, const tsr_buffers *buffers, void *stream)
{
    if (plants("stall"))
        nanosleep(&(struct timespec){.tv_sec = 2}, NULL);
    if (plants("slow"))
        nanosleep(&(struct timespec){.tv_nsec = 600000000}, NULL);
    const tsr_status status = __real_tsr_executor_run(executor, buffers, stream);
    if (plants("flip"))
        *(char *)buffers[0].target ^= 1;
    return status;
}
