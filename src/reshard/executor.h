/* The executor: a plan, this rank's tensors and the run that moves them. */
#ifndef TSRI_RESHARD_EXECUTOR_H
#define TSRI_RESHARD_EXECUTOR_H

#include "base/table.h"
#include "exec/cache.h"
#include "reshard/tensors.h"

struct tsr_executor {
    tsr_context *context;
    tsr_plan *plan;
    tsri_cache *cache; /* Its other entries share the plan's scratch limit. May be NULL. */
    bool check_once;
    bool in_place;
    bool independent;

    /* All zeros on a rank that the plan does not name. */
    tsri_group *group;
    const tsri_device *device;
    tsri_tensors tensors;
    tsri_run *run;
    int tag; /* Owned, so that executors of equal plans do not meet. */
};

/* Of all that the ranks must have in common. */
static inline uint64_t tsri_executor_hash(const tsr_executor *executor)
{
    return executor->plan->hash + 2 * (uint64_t)executor->device->memory + executor->check_once +
           4 * (uint64_t)executor->in_place + 8 * (uint64_t)executor->independent;
}

/* tsr_executor_create(). With `forgoes_groups`, see tsri_run_forgo_groups(). */
tsr_status tsri_executor_create(tsr_context *context, const tsr_plan *plan,
                                const tsr_executor_opts *given, bool forgoes_groups,
                                tsr_executor **out);

/* The local half of preparing. Gives a half-built executor to free even after a failure. */
tsr_status tsri_executor_new(tsr_context *context, const tsr_plan *plan,
                             const tsr_executor_opts *opts, tsr_executor **out);

/* Unlike tsr_executor_destroy(), it leaves the context's scratch as long as it is. */
void tsri_executor_free(tsr_executor *executor);

/* The collective half; `status` says how this rank has fared so far. An executor that is already
 * prepared is only checked against the others. `moves` tell which ranks take part if there is no
 * executor; if they do not either, all do. */
tsr_status tsri_executor_agree(tsr_context *context, tsr_executor *executor, tsr_status status,
                               size_t count, const tsr_move *moves);

/* The same for an executor with `check_once` and a device. `agreed` holds what the context's groups
 * have agreed on; free its items with free(). Once they have, it holds no vote, and any failure
 * fails the context. */
tsr_status tsri_executor_agree_once(tsr_executor *executor, tsri_table *agreed, tsr_status status);

/* Local. Makes the run ready in a configuration on which the ranks have agreed. */
tsr_status tsri_executor_prepare(tsr_executor *executor, tsri_run_config config);

/* Collective, after a vote in which plans differed: says how. */
tsr_status tsri_executor_explain_mismatch(const tsr_executor *executor, const tsri_control *voters,
                                          const tsri_ballot *ballot);

/* Local. Takes the buffers of a run, and checks that the device can run on them and on `stream`. */
tsr_status tsri_executor_bind(tsr_executor *executor, const tsr_buffers *buffers, void *stream,
                              bool *captured);

/* Local. Checks the bound buffers against the steps that are now native. */
tsr_status tsri_executor_check_alignment(const tsr_executor *executor);

/* For an executor with a run: refuses a thread that may not start it. */
tsr_status tsri_executor_check_thread(const tsr_executor *executor);

#endif
