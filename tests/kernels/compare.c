#include "kernels/compare.h"

#include <stdlib.h>

#include "base/integer.h"
#include "kernels/oracle.h"
#include "support/test.h"

static const tsri_host_kernels *kernels_at(int index)
{
    return index == 0 ? &generic_kernels : tsri_host_kernels_at(index - 1);
}

void assert_matches_oracle(const char *label, const tsri_task *task, char *memory, size_t bytes)
{
    char *before = test_malloc(bytes);
    char *want = test_malloc(bytes);
    memcpy(before, memory, bytes);
    oracle_run(task);
    memcpy(want, memory, bytes);

    const tsri_host_kernels *kernels = NULL;
    for (int i = 0; (kernels = kernels_at(i)); i++) {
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
