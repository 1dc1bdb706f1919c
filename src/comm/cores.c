#include "comm/cores.h"

#include <string.h>

cpu_set_t tsri_own_cores(void)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0) /* The host has more than a set holds. */
        memset(&cores, 0xff, sizeof cores);
    return cores;
}

double tsri_core_demand(const cpu_set_t *own, const cpu_set_t *theirs)
{
    cpu_set_t shared;
    CPU_AND(&shared, own, theirs);
    return (double)CPU_COUNT(&shared) / CPU_COUNT(theirs);
}

bool tsri_cores_are_crowded(const cpu_set_t *own, double demand)
{
    /* Ranks that fill their cores exactly may add up to a rounding error more. */
    return demand > CPU_COUNT(own) + 1e-6;
}
