/* Stages that a net runs as its own collectives, in place of their phases. */
#ifndef TSRI_EXEC_NATIVE_H
#define TSRI_EXEC_NATIVE_H

#include "exec/run.h"

/* Collective over the group, unless it has a communicator already. A failure fails the context. */
tsr_status tsri_native_connect(tsr_context *context, const tsri_net *net, tsri_group *group);

/* Finds which of the call's operands are contiguous, and sets its `staging_bytes`. `previous` is
 * NULL, or a call that differs only in its buffers, which saves time if their strides are equal. */
void tsri_native_plan_staging(tsri_native_call *call, const tsri_native_call *previous,
                              const tsri_buffer *buffers);

/* Enqueues the run's current stage. */
tsr_status tsri_native_enqueue(tsri_run *run);

#endif
