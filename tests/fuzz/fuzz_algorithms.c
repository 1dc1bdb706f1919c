/* Any text is refused with a reason, or reads as a proved schedule or as tuning. */
#include "collective/recipe.h"
#include "collective/tuning.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tsri_recipe recipe;
    if (tsri_recipe_parse((const char *)data, size, "file", &recipe) == TSR_OK) {
        CHECK(recipe.algorithm.list_steps && recipe.algorithm.name[0]);
        recipe.release(recipe.algorithm.user);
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
