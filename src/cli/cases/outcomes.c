#include "cases/outcomes.h"

#include <stdlib.h>
#include <string.h>

#include "common/print.h"

typedef struct outcome {
    bool is_planned;
    plan_figures figures;
    char *refusal; /* Kept if it holds for every case with this move. */
} outcome;

/* The equal layouts of a case file are one object, so their addresses identify a move. A refusal
 * reads differently if the move has a name. */
typedef struct move_key {
    uintptr_t words[5];
    size_t index;
} move_key;

static int compare_keys(const void *a, const void *b)
{
    const move_key *left = a;
    const move_key *right = b;
    return memcmp(left->words, right->words, sizeof left->words);
}

tsr_status plan_figures_of(const tsr_plan *plan, wanted_figures wanted, plan_figures *out)
{
    *out = (plan_figures){.cost = TSR_COST_INIT};
    const tsr_status counted = wanted.gpu_work ? gpu_work_of(plan, wanted.rank, &out->gpu) : TSR_OK;
    if (counted != TSR_OK)
        return counted;
    const tsr_status status = tsr_plan_cost(plan, &out->cost);
    if (status == TSR_OK)
        out->collectives = plan_collectives(plan);
    return status;
}

tsr_status outcomes_open(const case_list *cases, const tsr_plan_opts *opts, wanted_figures wanted,
                         outcomes *out)
{
    const size_t count = cases->count;
    *out = (outcomes){.cases = cases,
                      .opts = opts,
                      .wanted = wanted,
                      .move_of = calloc(count, sizeof *out->move_of),
                      .moves = calloc(count, sizeof *out->moves)};
    move_key *keys = out->move_of && out->moves ? calloc(count, sizeof *keys) : NULL;
    if (!keys)
        return tsr_fail(TSR_ERR_NOMEM, "no memory for %zu cases", count);
    for (size_t i = 0; i < count; i++) {
        const tsr_move *move = &cases_at(cases, i)->move;
        keys[i] = (move_key){{(uintptr_t)move->from, (uintptr_t)move->to, move->dtype,
                              move->to_dtype, move->name != NULL},
                             i};
    }
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++) {
        out->move_count += i == 0 || compare_keys(&keys[i - 1], &keys[i]) != 0;
        out->move_of[keys[i].index] = out->move_count - 1;
    }
    free(keys);
    return TSR_OK;
}

void outcomes_close(outcomes *all)
{
    for (size_t i = 0; i < all->move_count; i++) {
        json_decref(all->moves[i].figures.collectives);
        free(all->moves[i].refusal);
    }
    free(all->moves);
    free(all->move_of);
}

static void plan_alone(const outcomes *all, const tsr_case *c, outcome *out)
{
    static const char named[] = "tensor \"";
    tsr_plan *plan;
    tsr_status status = case_plan(c, all->opts, &plan);
    if (status == TSR_OK && all->wanted.totals)
        status = plan_figures_of(plan, all->wanted, &out->figures);
    tsr_plan_destroy(plan);
    out->is_planned = status == TSR_OK;
    /* A refusal that names the tensor is found again for each case. It comes before any search. */
    if (status == TSR_ERR_INVALID && strncmp(tsr_last_error(), named, strlen(named)) != 0)
        out->refusal = strdup(tsr_last_error());
}

const plan_figures *outcomes_at(outcomes *all, size_t index)
{
    const tsr_case *c = cases_at(all->cases, index);
    outcome *known = &all->moves[all->move_of[index]];
    if (case_require_move(c) != TSR_OK)
        return NULL;
    if (known->refusal)
        tsr_fail(TSR_ERR_INVALID, "%s", known->refusal);
    else if (!known->is_planned)
        plan_alone(all, c, known);
    return known->is_planned ? &known->figures : NULL;
}
