#include "propagate/strategy.h"

#include <inttypes.h>

struct tsr_strategies {
    size_t count;
    tsr_strategy items[]; /* They own their layouts. */
};

static uint64_t most_received(int count, const tsri_price *const *prices)
{
    int ranks = 0;
    for (int i = 0; i < count; i++)
        ranks = TSRI_MAX(ranks, prices[i]->rank_count);
    uint64_t most = 0;
    for (int rank = 0; rank < ranks; rank++) {
        uint64_t bytes = 0;
        for (int i = 0; i < count; i++)
            if (rank < prices[i]->rank_count)
                bytes = tsri_saturating_add(bytes, prices[i]->received[rank]);
        most = TSRI_MAX(most, bytes);
    }
    return most;
}

/* An input that is in place already keeps its own layout in `needed`. */
static tsr_status add_moves(tsri_pricer *pricer, const tsri_operator *op,
                            const tsri_interned **needed, tsri_candidate *c)
{
    int result = op->equation.input_count;
    const tsri_price *prices[TSRI_MAX_TERMS];
    int count = 0;
    c->final = needed[result];
    for (int term = 0; term <= result; term++) {
        const tsri_interned *given;
        const tsri_price *price;
        if (!tsri_operator_given(op, term))
            continue;
        TSRI_TRY(tsri_pricer_intern(pricer, tsri_operator_given(op, term), &given));
        TSRI_TRY(tsri_pricer_price(pricer, term == result ? needed[term] : given,
                                   term == result ? given : needed[term], op->einsum.dtype,
                                   &price));
        if (price->in_place)
            needed[term] = given;
        if (term == result)
            c->final = given;
        c->refused |= price->refused;
        c->moved |= (unsigned)!price->in_place << term;
        c->strategy.move_seconds += price->seconds;
        prices[count++] = price;
    }
    c->strategy.max_recv_bytes = most_received(count, prices);
    return TSR_OK;
}

static void name_cuts(const tsri_operator *op, tsr_strategy *strategy)
{
    for (int input = 0; input < strategy->input_count; input++) {
        for (int axis = 0; axis < op->mesh->axis_count; axis++) {
            const tsr_placement *held = &strategy->inputs[input]->placements[axis];
            if (tsr_placement_is_shard(*held))
                strategy->cuts[axis] =
                    tsri_label_letter(op->equation.terms[input].labels[held->dim]);
        }
    }
}

tsr_status tsri_candidate_make(tsri_pricer *pricer, const tsri_operator *op,
                               tsr_layout *const *layouts, tsri_candidate *out)
{
    int result = op->equation.input_count;
    const tsri_interned *needed[TSRI_MAX_TERMS] = {0};
    *out = (tsri_candidate){.strategy.input_count = result};
    for (int term = 0; term <= result; term++)
        TSRI_TRY(tsri_pricer_intern(pricer, layouts[term], &needed[term]));
    TSRI_TRY(add_moves(pricer, op, needed, out));

    tsr_strategy *strategy = &out->strategy;
    double touched = 0;
    for (int term = 0; term <= result; term++) {
        uint64_t bytes =
            tsri_saturating_mul((uint64_t)needed[term]->largest, tsr_dtype_size(op->einsum.dtype));
        bool counted_before = term < result && op->chained[term] && !(out->moved >> term & 1);
        if (!counted_before)
            strategy->memory_bytes = tsri_saturating_add(strategy->memory_bytes, bytes);
        touched += (double)bytes;
        *(term < result ? &strategy->inputs[term] : &strategy->output) = needed[term]->layout;
    }
    name_cuts(op, strategy);
    strategy->flops = tsri_sharding_flops(op, NULL, needed);
    strategy->compute_seconds = tsri_pricer_compute(pricer, strategy->flops, touched);
    return TSR_OK;
}

tsr_status tsri_search_check_size(double shardings)
{
    if (shardings > TSRI_MOST_SHARDINGS)
        return tsri_fail(TSR_ERR_UNSUPPORTED,
                         "there are %.0f or more shardings to try, and the limit is %d; merge some "
                         "mesh axes or labels",
                         shardings, TSRI_MOST_SHARDINGS);
    return TSR_OK;
}

void tsri_search_set_error(const tsri_pricer *pricer, uint64_t least_memory)
{
    if (least_memory)
        (void)tsr_fail(TSR_ERR_INVALID,
                       "nothing fits the memory limit of %" PRIu64 " bytes; at least %" PRIu64
                       " are needed",
                       pricer->opts.memory_limit, least_memory);
    else
        (void)tsr_fail(TSR_ERR_INVALID, "%s", pricer->refusal);
}

tsr_status tsri_strategies_create(size_t count, tsr_strategies **out)
{
    *out = tsri_calloc(1, sizeof **out + count * sizeof(tsr_strategy));
    if (!*out)
        return TSR_ERR_NOMEM;
    (*out)->count = count;
    return TSR_OK;
}

void tsri_strategies_set(tsr_strategies *list, size_t index, const tsr_strategy *strategy)
{
    list->items[index] = *strategy;
    for (int input = 0; input < strategy->input_count; input++)
        tsri_layout_share(strategy->inputs[input]);
    tsri_layout_share(strategy->output);
}

void tsr_strategies_destroy(tsr_strategies *strategies)
{
    for (size_t i = 0; i < tsr_strategies_count(strategies); i++) {
        const tsr_strategy *strategy = &strategies->items[i];
        for (int input = 0; input < strategy->input_count; input++)
            tsr_layout_destroy((tsr_layout *)strategy->inputs[input]);
        tsr_layout_destroy((tsr_layout *)strategy->output);
    }
    free(strategies);
}

size_t tsr_strategies_count(const tsr_strategies *strategies)
{
    return strategies ? strategies->count : 0;
}

const tsr_strategy *tsr_strategies_at(const tsr_strategies *strategies, size_t index)
{
    return index < tsr_strategies_count(strategies) ? &strategies->items[index] : NULL;
}
