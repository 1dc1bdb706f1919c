/* Finds how the plans of two ranks differ. */
#include <stdio.h>
#include <string.h>

#include "reshard/executor.h"

enum aspect {
    SHAPE,
    DTYPE,
    SOURCE,
    TARGET,
    ASPECT_COUNT
};

static const char *const aspect_names[] = {"the shape", "the dtype", "the source layout",
                                           "the target layout"};

/* Of a plan's options, or of one move. */
typedef struct summary {
    uint64_t values[ASPECT_COUNT];
    char name[64];
    char text[280];
} summary;

typedef struct comparison {
    const tsri_control *voters;
    const tsri_ballot *ballot;
    const tsr_executor *executor; /* NULL on all but the two ranks. */
    summary pair[2];              /* The odd rank's, then the usual rank's. */
} comparison;

static tsr_status compare(comparison *c, const summary *own)
{
    return tsri_vote_compare(c->voters, c->ballot, own, sizeof *own, c->pair);
}

static void summarise_options(const tsr_executor *executor, summary *out)
{
    const tsr_plan *plan = executor->plan;
    out->values[0] = plan->move_count;
    out->values[1] = tsri_hash(plan->options_hash, tsri_executor_hash(executor) - plan->hash);
    (void)snprintf(
        out->text, sizeof out->text,
        "%s buffers, scratch_limit %zu, reproducible %d, %d node(s)%s%s%s%s%s",
        executor->device->memory == TSR_MEMORY_HOST ? "host" : "CUDA", plan->opts.scratch_limit,
        plan->opts.reproducible != 0, plan->topology ? plan->topology->node_count : 1,
        plan->opts.native_reductions ? ", native_reductions" : "",
        plan->opts.partial_on_zero ? ", partial_on_zero" : "",
        executor->check_once ? ", check_once" : "", executor->in_place ? ", in_place" : "",
        executor->independent ? ", independent" : "");
}

static void summarise_move(const tsr_executor *executor, size_t index, summary *out)
{
    const tsr_move *move = &executor->plan->moves[index];
    const char *name = executor->tensors.named[index].name;
    for (int d = 0; d < move->from->ndim; d++)
        out->values[SHAPE] = tsri_hash(out->values[SHAPE], (uint64_t)move->from->shape[d]);
    out->values[DTYPE] = (uint64_t)move->dtype << 8 | move->to_dtype;
    out->values[SOURCE] = move->from->hash;
    out->values[TARGET] = move->to->hash;
    tsri_text text = {0};
    tsri_move_describe(move, &text);
    (void)snprintf(out->text, sizeof out->text, "%s",
                   text.data && !text.failed ? text.data : "(no memory to say)");
    (void)snprintf(out->name, sizeof out->name, "%s", name ? name : "");
    free(text.data);
}

/* Bisects on the hashes of the two ranks' moves. */
static tsr_status find_first_difference(comparison *c, size_t count, size_t *index)
{
    *index = 0;
    for (size_t end = count; end - *index > 1;) {
        size_t middle = *index + (end - *index) / 2;
        summary own = {0};
        for (size_t i = *index; c->executor && i < middle; i++)
            own.values[0] = tsri_hash(own.values[0], tsri_move_hash(&c->executor->plan->moves[i]));
        TSRI_TRY(compare(c, &own));
        *(c->pair[0].values[0] == c->pair[1].values[0] ? index : &end) = middle;
    }
    return TSR_OK;
}

tsr_status tsri_executor_explain_mismatch(const tsr_executor *executor, const tsri_control *voters,
                                          const tsri_ballot *ballot)
{
    int odd = ballot->odd_rank;
    int usual = ballot->usual_rank;
    int rank = voters->context->rank;
    comparison c = {voters, ballot, .executor = rank == odd || rank == usual ? executor : NULL};
    const summary *a = &c.pair[0];
    const summary *b = &c.pair[1];
    summary own = {0};
    summarise_options(executor, &own);
    TSRI_TRY(compare(&c, &own));
    size_t count = a->values[0];
    if (count != b->values[0])
        return tsri_fail(
            TSR_ERR_MISMATCH,
            "rank %d differs in the number of tensors: it has %zu, and rank %d has %zu", odd, count,
            usual, (size_t)b->values[0]);
    if (a->values[1] != b->values[1])
        return tsri_fail(
            TSR_ERR_MISMATCH,
            "rank %d differs in the options or topology: it has %s, and rank %d has %s", odd,
            a->text, usual, b->text);
    size_t index;
    TSRI_TRY(find_first_difference(&c, count, &index));
    own = (summary){0};
    if (c.executor)
        summarise_move(executor, index, &own);
    TSRI_TRY(compare(&c, &own));
    enum aspect aspect = SHAPE;
    while (aspect < TARGET && a->values[aspect] == b->values[aspect])
        aspect++;
    tsr_fail(TSR_ERR_MISMATCH, "rank %d differs in %s: it has %s, and rank %d has %s", odd,
             aspect_names[aspect], a->text, usual, b->text);
    return tsri_move_blame(&(tsr_move){.name = b->name[0] ? b->name : NULL}, index, count,
                           TSR_ERR_MISMATCH);
}
