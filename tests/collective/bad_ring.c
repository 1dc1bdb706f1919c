/* Linked into a copy of the program: a long ring all-reduce flips a bit, and the others are slow.
 */
#include <string.h>
#include <time.h>

#include <tessera/algorithm.h>

__typeof__(tsr_all_reduce) __real_tsr_all_reduce, __wrap_tsr_all_reduce;

tsr_status __wrap_tsr_all_reduce(tsr_group *group, const void *input, void *output, int64_t count,
                                 tsr_dtype dtype, tsr_op op, const tsr_collective_opts *opts)
{
    const tsr_status status = __real_tsr_all_reduce(group, input, output, count, dtype, op, opts);
    if (status == TSR_OK && strcmp(tsr_group_last_algorithm(group), "ring") != 0)
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    else if (status == TSR_OK && count > 100 && tsr_group_rank(group) == 1)
        *(char *)output ^= 1;
    return status;
}
