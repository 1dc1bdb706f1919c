/* Backward plans. A move keeps a tensor's value, so its adjoint is the move that keeps the
 * gradient's value, between the gradients' layouts in the other direction. */
#include "base/status.h"
#include "placement/gradient.h"
#include "plan/plan.h"

static tsr_status reverse(const tsr_move *move, bool as_terms, tsr_move *out)
{
    *out = (tsr_move){.dtype = move->to_dtype, .to_dtype = move->dtype, .name = move->name};
    tsr_layout *from = NULL;
    tsr_layout *to = NULL;
    tsr_status status = tsri_layout_gradient(move->to, as_terms, &from);
    if (status == TSR_OK)
        status = tsri_layout_gradient(move->from, as_terms, &to);
    out->from = from;
    out->to = to;
    return status;
}

tsr_status tsr_plan_backward(const tsr_plan *plan, tsr_gradient gradient, tsr_plan **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(plan);
    if (gradient != TSR_GRADIENT_TERMS && gradient != TSR_GRADIENT_COPIES)
        return tsri_fail(TSR_ERR_INVALID, "%d is not a kind of gradient", (int)gradient);
    size_t count = plan->move_count;
    tsr_move *moves = tsri_calloc(count, sizeof *moves);
    if (!moves)
        return TSR_ERR_NOMEM;
    tsr_status status = TSR_OK;
    for (size_t i = 0; i < count && status == TSR_OK; i++) {
        status = reverse(&plan->moves[i], gradient == TSR_GRADIENT_TERMS, &moves[i]);
        if (status != TSR_OK)
            tsri_move_blame(&plan->moves[i], i, count, status);
    }
    if (status == TSR_OK)
        status = tsr_plan_create(count, moves, &plan->opts, out);
    for (size_t i = 0; i < count; i++) {
        tsr_layout_destroy((tsr_layout *)moves[i].from);
        tsr_layout_destroy((tsr_layout *)moves[i].to);
    }
    free(moves);
    return status;
}
