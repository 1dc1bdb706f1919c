#include "kernels/compare.h"

#include <stdlib.h>

#include "base/integer.h"
#include "kernels/oracle.h"
#include "support/test.h"

static const tsri_host_kernels *kernels_at(int index)
{
    return index == 0 ? &generic_kernels : tsri_host_kernels_at(index - 1);
}

static bool consults_oracle(void)
{
    static uint64_t random;
    const char *one_in = getenv("TESSERA_TEST_ORACLE_ONE_IN");
    return !one_in || next_random(&random) % strtoull(one_in, NULL, 10) == 0;
}

void assert_matches_oracle(const char *label, const tsri_task *task, char *memory, size_t bytes)
{
    char *before = test_malloc(bytes);
    char *want = test_malloc(bytes);
    memcpy(before, memory, bytes);
    const bool by_oracle = consults_oracle();
    if (by_oracle)
        oracle_run(task);
    else
        tsri_host_run(tsri_host_kernels_at(0), task);
    memcpy(want, memory, bytes);

    const tsri_host_kernels *kernels = NULL;
    for (int i = by_oracle ? 0 : 2; (kernels = kernels_at(i)); i++) {
        memcpy(memory, before, bytes);
        tsri_host_run(kernels, task);
        if (memcmp(memory, want, bytes) == 0)
            continue;
        size_t at = 0;
        while (memory[at] == want[at])
            at++;
        fail_msg("%s, %s, %d inputs, %s to %s: output byte %td is 0x%02x, not 0x%02x", label,
                 tsri_host_kernels_name(kernels), task->input_count, tsr_dtype_name(task->in_dtype),
                 tsr_dtype_name(task->out_dtype), memory + at - task->out.data,
                 (unsigned char)memory[at], (unsigned char)want[at]);
    }
    test_free(before);
    test_free(want);
}

uint64_t next_random(uint64_t *state)
{
    return tsri_hash(0, ++*state);
}
