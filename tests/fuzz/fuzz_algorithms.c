/* Any text is refused with a reason, or reads as a proved schedule or as tuning. */
#include "collective/registry.h"
#include "collective/tuning.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tsri_algorithm_entry entry;
    if (tsri_algorithm_parse((const char *)data, size, "file", &entry) == TSR_OK) {
        CHECK(entry.algorithm.list_steps && entry.algorithm.name[0]);
        entry.release(entry.algorithm.user);
    } else {
        CHECK(strstr(tsr_last_error(), "file"));
    }

    tsri_tuning tuning = {0};
    if (tsri_tuning_parse((const char *)data, size, "file", "ranks=32 nodes=4 shared host",
                          &tuning) == TSR_OK)
        CHECK(tuning.round_cost >= 0 && tuning.cross_node_cost >= 0);
    else
        CHECK(strstr(tsr_last_error(), "file"));
    tsri_tuning_finish(&tuning);
    return 0;
}
