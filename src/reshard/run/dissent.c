#include "reshard/run/dissent.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "comm/control.h"

static const char purpose[] = "agreement on a plan";

enum aspect {
    SHAPE,
    DTYPE,
    SOURCE,
    TARGET,
    ASPECT_COUNT
};

static const char *const aspect_names[] = {"the shape", "the dtype", "the source layout",
                                           "the target layout"};

/* What one of the two ranks says; the others leave it zero. */
typedef struct statement {
    uint64_t values[ASPECT_COUNT];
    char name[64];
    char text[280];
} statement;

typedef struct hearing {
    statement sides[2];
} hearing;

static_assert(sizeof(hearing) <= TSRI_CONTROL_RECORD_BYTES, "it is a control record");

static void merge_bits(void *earlier, const void *later)
{
    for (size_t i = 0; i < sizeof(hearing); i++)
        ((unsigned char *)earlier)[i] |= ((const unsigned char *)later)[i];
}

static tsr_status share(const tsri_voters *voters, void *record)
{
    return tsri_control_reduce(voters->context, purpose, voters->size, voters->members, record,
                               sizeof(hearing), merge_bits);
}

tsr_status tsri_explain_failure(const tsri_voters *voters, int failed_rank, tsr_status status)
{
    char own[TSRI_MESSAGE_BYTES];
    char shared[sizeof(hearing)] = "";
    (void)snprintf(own, sizeof own, "%s", tsr_last_error());
    if (voters->context->rank == failed_rank)
        memcpy(shared, own, strnlen(own, sizeof shared - 1));
    tsr_status sharing = share(voters, shared);
    if (status != TSR_OK)
        return tsr_fail(status, "%s", own);
    TSRI_TRY(sharing);
    return tsri_fail(TSR_ERR_PEER, "rank %d failed: %s", failed_rank, shared);
}

static void state_options(const tsr_executor *executor, statement *out)
{
    const tsr_plan *plan = executor->plan;
    out->values[0] = plan->move_count;
    out->values[1] = tsri_hash(plan->options_hash, executor->flow.device->memory);
    (void)snprintf(out->text, sizeof out->text,
                   "%s buffers, scratch_limit %zu, reproducible %d, %d node(s)",
                   executor->flow.device->memory == TSR_MEMORY_HOST ? "host" : "CUDA",
                   plan->opts.scratch_limit, plan->opts.reproducible != 0,
                   plan->topology ? plan->topology->node_count : 1);
}

static void state_move(const tsr_executor *executor, size_t index, statement *out)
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

/* Bisects on the hashes of the two ranks' moves. `side` is this rank's, or -1. */
static tsr_status find_first_difference(const tsri_voters *voters, const tsr_plan *plan, int side,
                                        size_t count, size_t *index)
{
    *index = 0;
    for (size_t end = count; end - *index > 1;) {
        size_t middle = *index + (end - *index) / 2;
        hearing h = {0};
        for (size_t i = *index; side >= 0 && i < middle; i++)
            h.sides[side].values[0] =
                tsri_hash(h.sides[side].values[0], tsri_move_hash(&plan->moves[i]));
        TSRI_TRY(share(voters, &h));
        *(h.sides[0].values[0] == h.sides[1].values[0] ? index : &end) = middle;
    }
    return TSR_OK;
}

tsr_status tsri_explain_mismatch(const tsri_voters *voters, const tsr_executor *executor, int odd,
                                 int usual)
{
    int rank = voters->context->rank;
    int side = rank == odd ? 0 : rank == usual ? 1 : -1;
    hearing h = {0};
    const statement *a = &h.sides[0];
    const statement *b = &h.sides[1];
    if (side >= 0)
        state_options(executor, &h.sides[side]);
    TSRI_TRY(share(voters, &h));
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
    TSRI_TRY(find_first_difference(voters, executor->plan, side, count, &index));
    memset(&h, 0, sizeof h);
    if (side >= 0)
        state_move(executor, index, &h.sides[side]);
    TSRI_TRY(share(voters, &h));
    enum aspect aspect = SHAPE;
    while (aspect < TARGET && a->values[aspect] == b->values[aspect])
        aspect++;
    tsr_fail(TSR_ERR_MISMATCH, "rank %d differs in %s: it has %s, and rank %d has %s", odd,
             aspect_names[aspect], a->text, usual, b->text);
    return tsri_move_blame(&(tsr_move){.name = b->name[0] ? b->name : NULL}, index, count,
                           TSR_ERR_MISMATCH);
}
