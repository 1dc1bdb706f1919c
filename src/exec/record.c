/* Passes a stage's trace items to the flight recorder. */
#include "exec/state.h"

static bool is_transfer(const tsri_trace_item *item)
{
    return item->what.op == TSRI_TRACE_SEND || item->what.op == TSRI_TRACE_RECEIVE;
}

static tsri_ticket record_items(tsri_run *run, const tsri_group_work *work)
{
    tsri_recorder *recorder = &run->context->recorder;
    tsri_trace_group *group = &work->group->trace;
    const tsri_trace_item *item = work->first_item;
    if (!item->next && item->repeat == 1 && !is_transfer(item))
        return tsri_record_collective(recorder, group, run->id.hash, run->stage->step, item->what);
    tsri_batch batch;
    tsri_batch_open(recorder, group, run->id.hash, run->stage->step, &batch);
    for (; item; item = item->next) {
        const tsri_trace_collective *what = &item->what;
        if (is_transfer(item))
            (what->op == TSRI_TRACE_SEND ? tsri_batch_send : tsri_batch_receive)(
                &batch, item->peer, what->input_count, what->input_dtype);
        else
            for (size_t i = 0; i < item->repeat; i++)
                tsri_batch_collective(&batch, *what);
    }
    return tsri_batch_close(&batch);
}

void tsri_run_record_whole(tsri_run *run)
{
    run->ticket =
        tsri_record_collective(&run->context->recorder, &run->spec.lane->trace, run->id.hash,
                               TSRI_NO_STEP, (tsri_trace_collective){.op = TSRI_TRACE_ALL_TO_ALL});
}

void tsri_stage_record_begin(tsri_run *run)
{
    if (run->spec.lane)
        return;
    for (tsri_group_work *work = run->stage->groups; work; work = work->next)
        if (work->first_item)
            work->ticket = record_items(run, work);
}

void tsri_stage_record_end(tsri_run *run)
{
    if (run->spec.lane)
        return;
    for (const tsri_group_work *work = run->stage->groups; work; work = work->next)
        if (work->first_item)
            tsri_record_issued(&run->context->recorder, &work->ticket, run->event != NULL);
}
