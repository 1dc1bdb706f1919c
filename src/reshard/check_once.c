/* Agreement with one vote for each plan.
 *
 * Whether a call votes must be the same on all its ranks. Their caches of executors may differ, so
 * each group has a table of its own, which only that group's votes change. */
#include "comm/caller.h"
#include "reshard/executor.h"

enum {
    AGREED_PLANS = 1024
};

typedef struct agreement {
    uint64_t hash; /* Never 0 in a slot that is in use. */
    tsri_run_config config;
} agreement;

static tsr_status find_slot(const tsr_executor *executor, tsri_table *agreed, uint64_t hash,
                            agreement **out)
{
    uint64_t key = (uintptr_t)executor->group;
    agreement *slots = tsri_table_find(agreed, key, NULL, NULL);
    if (!slots) {
        TSRI_TRY(tsri_audit_prepare(executor->context, executor->group));
        TSRI_TRY(tsri_table_reserve(agreed, agreed->count + 1));
        slots = tsri_calloc(AGREED_PLANS, sizeof *slots);
        if (!slots)
            return TSR_ERR_NOMEM;
        tsri_table_insert(agreed, key, slots);
    }
    *out = &slots[hash % AGREED_PLANS];
    return TSR_OK;
}

/* The executor may be a new one, for other strides or in place of one that left the cache. With
 * enough staging, any strides can follow the configuration. */
static tsr_status adopt(tsr_executor *executor, tsri_run_config config)
{
    tsri_run *run = executor->run;
    size_t limit = executor->plan->opts.scratch_limit;
    if (tsri_run_has_config(run, config))
        return TSR_OK;
    TSRI_TRY(tsri_run_configure(run, config));
    if (limit && tsri_run_scratch_usage(run).needed > limit)
        return tsri_fail(TSR_ERR_INVALID,
                         "these strides need more than scratch_limit, unlike those with which "
                         "check_once checked the plan");
    return tsri_executor_prepare(executor, config);
}

tsr_status tsri_executor_agree_once(tsr_executor *executor, tsri_table *agreed, tsr_status status)
{
    tsr_context *context = executor->context;
    uint64_t hash = tsri_executor_hash(executor) | UINT64_C(1) << 63;
    agreement *slot = NULL;
    /* Whatever carries the data, the vote and the audit may use the transport. */
    TSRI_TRY(tsri_check_thread_for(context, executor->group));
    tsr_status found = find_slot(executor, agreed, hash, &slot);
    if (slot && slot->hash == hash) {
        if (status == TSR_OK)
            status = adopt(executor, slot->config);
        return status == TSR_OK ? tsri_audit_note(context, executor->group, hash)
                                : tsri_context_fail(context, status, NULL);
    }
    TSRI_TRY(tsri_executor_agree(context, executor, found != TSR_OK ? found : status, 0, NULL));
    if (slot)
        *slot = (agreement){hash, tsri_run_get_config(executor->run)};
    return TSR_OK;
}
