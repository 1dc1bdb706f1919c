/* Any operator that a file gives is refused, or gets layouts that propagation then leaves alone. */
#include <tessera/cases.h>

#include "fuzz.h"

enum {
    MOST_RANKS = 12, /* These two keep each input quick. */
    MOST_OPERATORS = 3
};

static bool is_small(const tsr_layout *layout)
{
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    bool small = !layout || (tsr_mesh_size(mesh) <= MOST_RANKS && tsr_mesh_axis_count(mesh) <= 3);
    for (int axis = 0; layout && axis < tsr_mesh_axis_count(mesh); axis++)
        small &= tsr_layout_placements(layout)[axis].split_factor <= MOST_RANKS;
    return small;
}

static bool is_quick(const tsr_case *c)
{
    bool quick = c->einsum_count > 0 && c->einsum_count <= MOST_OPERATORS;
    for (size_t i = 0; quick && i < c->einsum_count; i++) {
        quick = is_small(c->einsums[i].wanted);
        for (int input = 0; input < TSR_MAX_INPUTS; input++)
            quick &= is_small(c->einsums[i].inputs[input]);
    }
    return quick;
}

static void check_settled(const tsr_einsum *einsum, tsr_status status, tsr_strategies *found)
{
    CHECK(status == TSR_OK ? found != NULL : !found && *tsr_last_error());
    if (!found)
        return;
    const tsr_strategy *chosen = tsr_strategies_at(found, 0);
    tsr_einsum placed = {einsum->equation, .dtype = einsum->dtype, .combine = einsum->combine,
                         .reduction = einsum->reduction};
    memcpy(placed.inputs, chosen->inputs, sizeof placed.inputs);
    tsr_strategies *again;
    if (tsr_einsum_from_inputs(&placed, NULL, &again) == TSR_OK)
        CHECK(tsr_strategies_at(again, 0)->max_recv_bytes == 0);
    tsr_strategies_destroy(again);
    tsr_strategies_destroy(found);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tsr_case_file *file;
    (void)tsr_case_file_from_text((const char *)data, size, "file", &file);
    const tsr_case *c = tsr_case_file_at(file, 0);
    if (c && is_quick(c)) {
        tsr_strategies *found;
        tsr_status status = tsr_einsum_from_inputs(c->einsums, NULL, &found);
        check_settled(c->einsums, status, found);
        status = tsr_einsum_from_output(c->einsums, NULL, &found);
        check_settled(c->einsums, status, found);
        status = tsr_einsum_search_chain(c->einsum_count, c->einsums, NULL, &found);
        check_settled(c->einsums, status, found);
    }
    tsr_case_file_destroy(file);
    return 0;
}
