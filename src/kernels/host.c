/* Chooses an instruction set, and the driver for a task. */
#include "kernels/host.h"

#ifdef TSRI_X86_KERNELS
#include <cpuid.h>

static bool has_avx2(void)
{
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    /* Not every compiler's built-in knows F16C. */
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
           (ecx & bit_F16C);
}

static bool has_avx512(void)
{
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2") &&
           has_avx2();
}
#endif

const tsri_host_kernels *tsri_host_kernels_at(int index)
{
#ifdef TSRI_X86_KERNELS
    if (index == 1 && has_avx2())
        return &tsri_avx2_kernels;
    if (index == 2 && has_avx512())
        return &tsri_avx512_kernels;
#elif defined(TSRI_ARM_KERNELS)
    if (index == 1)
        return &tsri_neon_kernels;
#endif
    return index == 0 ? &tsri_reference_kernels : NULL;
}

const tsri_host_kernels *tsri_host_kernels_best(void)
{
    const tsri_host_kernels *best = NULL;
    for (int index = 0;; index++) {
        const tsri_host_kernels *next = tsri_host_kernels_at(index);
        if (!next)
            return best;
        best = next;
    }
}

const char *tsri_host_kernels_name(const tsri_host_kernels *kernels)
{
    return kernels->name;
}

void tsri_host_run(const tsri_host_kernels *kernels, const tsri_task *task)
{
    if (task->input_count == 0)
        tsri_host_fill(kernels, task);
    else if (tsri_task_is_copy(task))
        tsri_host_copy(kernels, task);
    else
        tsri_host_reduce(kernels, task);
}
