#include "collective/steps.h"

#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"

static tsr_status check_place(tsr_steps *steps, tsr_place place, int64_t count)
{
    const tsr_call *call = steps->call;
    if ((unsigned)place.area > TSR_AREA_PEER)
        return tsri_fail(TSR_ERR_INVALID, "there is no area %d", (int)place.area);
    if (place.area == TSR_AREA_PEER) {
        if (place.at < 0 || place.at >= call->size || place.at == call->rank)
            return tsri_fail(TSR_ERR_INVALID, "rank %" PRId64 " is not another rank of the %d",
                             place.at, call->size);
        return TSR_OK;
    }
    int64_t length =
        place.area == TSR_AREA_SCRATCH ? TSRI_MOST_ELEMENTS : tsri_call_length(call, place.area);
    if (place.at < 0 || place.at > length - count)
        return tsri_fail(
            TSR_ERR_INVALID, "%" PRId64 " element(s) at %" PRId64 " are outside the %s of %" PRId64,
            count, place.at, (const char *[]){"input", "output", "scratch"}[place.area], length);
    if (place.area == TSR_AREA_SCRATCH)
        steps->scratch_length = TSRI_MAX(steps->scratch_length, place.at + count);
    return TSR_OK;
}

static tsr_status add_step(tsr_steps *steps, tsri_step step, const tsr_place *terms)
{
    if (step.count < 0 || step.term_count < 1 || !terms)
        return tsri_fail(TSR_ERR_INVALID, "a step has %" PRId64 " element(s) and %d term(s)",
                         step.count, terms ? step.term_count : 0);
    if (step.to.area == TSR_AREA_INPUT)
        return tsri_fail(TSR_ERR_INVALID, "a step writes the input");
    if (step.to.area == TSR_AREA_PEER && (step.reduces || terms->area == TSR_AREA_PEER))
        return tsri_fail(TSR_ERR_INVALID, "only this rank's own data can be sent");
    if (step.reduces && !tsri_collective_reduces(steps->call->collective))
        return tsri_fail(TSR_ERR_INVALID, "%s has no reduction",
                         tsr_collective_name(steps->call->collective));
    TSRI_TRY(check_place(steps, step.to, step.count));
    for (int i = 0; i < step.term_count; i++)
        TSRI_TRY(check_place(steps, terms[i], step.count));

    tsri_step *items = tsri_grow(steps->items, &steps->capacity, steps->count + 1, sizeof step);
    if (!items)
        return TSR_ERR_NOMEM;
    steps->items = items;
    tsr_place *places = tsri_grow(steps->terms, &steps->term_capacity,
                                  steps->term_count + (size_t)step.term_count, sizeof *places);
    if (!places)
        return TSR_ERR_NOMEM;
    steps->terms = places;
    step.round = steps->round;
    step.first_term = steps->term_count;
    memcpy(places + step.first_term, terms, (size_t)step.term_count * sizeof *terms);
    steps->term_count += (size_t)step.term_count;
    items[steps->count++] = step;
    return TSR_OK;
}

static void add(tsr_steps *steps, tsri_step step, const tsr_place *terms)
{
    if (!steps || steps->status != TSR_OK || !step.count)
        return;
    /* Even one term is reduced: any and all give 0 or 1. */
    step.reduces |= steps->call->size == 1 && tsri_collective_reduces(steps->call->collective);
    steps->status = add_step(steps, step, terms);
    if (steps->status == TSR_ERR_INVALID)
        tsr_fail(TSR_ERR_INVALID, "rank %d, round %d: %s", steps->call->rank, steps->round,
                 tsr_last_error());
}

void tsr_steps_copy(tsr_steps *steps, tsr_place from, tsr_place to, int64_t count)
{
    add(steps, (tsri_step){.to = to, .count = count, .term_count = 1}, &from);
}

void tsr_steps_reduce(tsr_steps *steps, int term_count, const tsr_place *terms, tsr_place to,
                      int64_t count)
{
    add(steps, (tsri_step){.to = to, .count = count, .term_count = term_count, .reduces = true},
        terms);
}

void tsr_steps_next_round(tsr_steps *steps)
{
    if (steps)
        steps->round++;
}

tsr_status tsri_steps_list(const tsr_algorithm *algorithm, const tsr_call *call, bool on_wire,
                           tsr_steps *steps)
{
    *steps = (tsr_steps){.call = call, .on_wire = on_wire};
    tsr_status status = algorithm->list_steps(algorithm->user, call, steps);
    return status != TSR_OK ? status : steps->status;
}

void tsri_steps_finish(tsr_steps *steps)
{
    free(steps->items);
    free(steps->terms);
    *steps = (tsr_steps){0};
}

bool tsri_step_is_idle_in_place(const tsr_steps *steps, const tsri_step *step)
{
    const tsr_place *from = tsri_step_terms(steps, step);
    return !step->reduces && from->area == TSR_AREA_INPUT && step->to.area == TSR_AREA_OUTPUT &&
           from->at + tsri_call_shift(steps->call) == step->to.at;
}

/* Whether a step up to the reader's round overwrites input that the reader takes at `at`. */
static bool is_overwritten(const tsr_steps *steps, const tsri_step *reader, int64_t at)
{
    at += tsri_call_shift(steps->call);
    for (const tsri_step *writer = steps->items;
         writer < steps->items + steps->count && writer->round <= reader->round; writer++)
        if (writer->to.area == TSR_AREA_OUTPUT &&
            tsri_ranges_overlap(writer->to.at, writer->count, at, reader->count) &&
            !(writer == reader && writer->to.at == at) &&
            !tsri_step_is_idle_in_place(steps, writer))
            return true;
    return false;
}

bool tsri_steps_work_in_place(const tsr_steps *steps)
{
    for (const tsri_step *step = steps->items; step < steps->items + steps->count; step++) {
        const tsr_place *terms = tsri_step_terms(steps, step);
        for (int i = 0; i < step->term_count; i++)
            if (terms[i].area == TSR_AREA_INPUT && is_overwritten(steps, step, terms[i].at))
                return false;
    }
    return true;
}
