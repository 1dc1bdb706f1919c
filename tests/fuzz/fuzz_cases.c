/* Any file is refused, or gives cases that are refused or whose layouts survive being stored. */
#include <tessera/cases.h>

#include "fuzz.h"

static void check_round_trip(const tsr_layout *layout)
{
    char *json;
    tsr_layout *again;
    if (!layout)
        return;
    CHECK(tsr_layout_to_json(layout, &json) == TSR_OK);
    CHECK(tsr_layout_from_json(json, &again) == TSR_OK);
    CHECK(tsr_layout_equal(layout, again));
    tsr_layout_destroy(again);
    tsr_text_free(json);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tsr_case_file *file;
    tsr_status status = tsr_case_file_from_text((const char *)data, size, "file", &file);
    CHECK(status == TSR_OK || status == TSR_ERR_INVALID);
    for (size_t i = 0; i < tsr_case_file_count(file); i++) {
        const tsr_case *c = tsr_case_file_at(file, i);
        CHECK(c->name && c->line > 0);
        CHECK(!c->move.from == !c->move.to);
        CHECK(!c->error == (c->move.from || c->layout || c->einsum_count || c->graph));
        CHECK(!c->error || strncmp(c->error, "file:", 5) == 0);
        check_round_trip(c->move.from);
        check_round_trip(c->move.to);
        check_round_trip(c->layout);
    }
    tsr_case_file_destroy(file);
    return 0;
}
