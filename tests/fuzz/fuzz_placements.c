/* Any text is refused, or gives placements that survive being written and read in each spelling. */
#include <tessera/placement.h>

#include "fuzz.h"

static void check_round_trip(int count, const tsr_placement *placements, tsr_spelling spelling)
{
    char *text;
    int count_again;
    tsr_placement *again;
    CHECK(tsr_placements_to_text(count, placements, spelling, &text) == TSR_OK);
    CHECK(tsr_placements_from_text(text, &count_again, &again) == TSR_OK);
    CHECK(count_again == count && tsr_placements_equal(count, placements, count, again));
    tsr_placements_free(again);
    tsr_text_free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    int count;
    tsr_placement *placements;
    if (tsr_placements_from_text(text, &count, &placements) == TSR_OK) {
        check_round_trip(count, placements, TSR_SPELLING_PADDLE);
        check_round_trip(count, placements, TSR_SPELLING_SHORT);
    }
    tsr_placements_free(placements);
    free(text);
    return 0;
}
