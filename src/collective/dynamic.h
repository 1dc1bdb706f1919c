/* Dynamic all-to-alls, whose transfers are settled anew in each call and not when it is compiled.
 *
 * An uneven all-to-all is dynamic so that one compiled call serves any counts. A long even one is
 * dynamic so that the ranks learn whether any of them is in place. A batch's dynamic calls make
 * one variable stage, which exchanges their counts and then their blocks. */
#ifndef TSRI_COLLECTIVE_DYNAMIC_H
#define TSRI_COLLECTIVE_DYNAMIC_H

#include "collective/compiled.h"

/* Decides whether an all-to-all that is being noted may be dynamic. If it is uneven too, this takes
 * all that depends on its counts out of the noted call. */
tsr_status tsri_dynamic_classify(const tsr_group *group, tsri_noted_call *noted, bool unchecked);

/* Whether a call is dynamic, now that it has its algorithm. */
bool tsri_is_dynamic(const tsri_compiled *compiled, size_t batch_index);

/* Sets `compiled->dynamic`, unless no call is dynamic. It is to be destroyed even after a
 * failure. */
tsr_status tsri_dynamic_create(const tsr_group *group, tsri_compiled *compiled);
void tsri_dynamic_destroy(tsri_dynamic *dynamic);

/* The stage must be the schedule's first, since a fault in the counts leaves out the rest. */
void tsri_add_dynamic_stage(tsri_builder *builder, tsri_dynamic *dynamic, tsri_group *send_group);

/* Shortens the chunks of a run whose staging would otherwise grow with the ranks. */
void tsri_dynamic_limit_staging(const tsri_dynamic *dynamic, tsri_run_config *config);

/* A flag that says in each call whether the stage moves a call's blocks. It leaves those of a
 * native call to the net, unless some rank is in place. */
const bool *tsri_dynamic_moves_blocks(const tsri_dynamic *dynamic, size_t batch_index);

/* `dynamic` may be NULL. */
bool tsri_dynamic_exchanges_counts(const tsri_dynamic *dynamic, bool unchecked);

/* What a batch gives anew each time. The arrays are as in tsri_calls. */
typedef struct tsri_dynamic_arguments {
    char *const *buffers;
    const int64_t *counts;
    const tsri_discovery *discoveries;
    bool unchecked;
} tsri_dynamic_arguments;

/* Copies the arguments for the run that is about to start as `id`. If that is on a device, the
 * hosts exchange the counts now. A failure fails the context. */
tsr_status tsri_dynamic_bind(tsri_dynamic *dynamic, tsri_dynamic_arguments given, tsri_run_id id);

/* Whether, in the last run that has been enqueued, the stage took a native call's place. */
bool tsri_dynamic_replaced_native(const tsri_dynamic *dynamic, size_t batch_index);

/* Once the host has finished the run: the same TSR_ERR_MISMATCH on all ranks if the counts were at
 * fault. Then nothing has moved. */
tsr_status tsri_dynamic_outcome(const tsri_dynamic *dynamic);

#endif
