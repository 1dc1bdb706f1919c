/* Linked into a copy of the program, around some of the library's calls. FAULT in the environment
 * says what goes wrong, mostly on rank 1 alone. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <tessera/collective.h>
#include <tessera/reshard.h>

__typeof__(tsr_executor_create) __real_tsr_executor_create, __wrap_tsr_executor_create;
__typeof__(tsr_executor_run) __real_tsr_executor_run, __wrap_tsr_executor_run;
__typeof__(tsr_all_to_all) __real_tsr_all_to_all, __wrap_tsr_all_to_all;

static _Thread_local int rank;

static bool is_chosen(const char *fault)
{
    const char *chosen = getenv("FAULT");
    return chosen && strcmp(chosen, fault) == 0;
}

static bool plants(const char *fault)
{
    return rank == 1 && is_chosen(fault);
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
    char before[16] = {0};
    if (plants("unwritten"))
        memcpy(before, buffers[0].target, sizeof before);
    const tsr_status status = __real_tsr_executor_run(executor, buffers, stream);
    if (plants("unwritten"))
        memcpy(buffers[0].target, before, sizeof before);
    if (plants("flip"))
        *(char *)buffers[0].target ^= 1;
    if (plants("negate"))
        *(float *)buffers[0].target *= -1;
    return status;
}

tsr_status __wrap_tsr_all_to_all(tsr_group *group, const void *input, void *output, int64_t count,
                                 tsr_dtype dtype, const tsr_collective_opts *opts)
{
    static _Thread_local int calls;
    rank = tsr_group_rank(group);
    if (is_chosen("one_algorithm_a_size") &&
        strcmp(opts->algorithm, count < 128 ? "packets" : "one_shot") != 0)
        return tsr_fail(TSR_ERR_UNSUPPORTED, "not at this size");
    const tsr_status status = __real_tsr_all_to_all(group, input, output, count, dtype, opts);
    if (plants("wrong_block")) /* Of two ranks and one-byte elements. */
        memcpy((char *)output + count, input, (size_t)count);
    if (plants("flip_repeats") && ++calls > 1)
        *(char *)output ^= 1;
    return status;
}
