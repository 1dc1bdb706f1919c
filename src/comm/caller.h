/* Refusing a thread that the transport forbids, before a call has done anything. A call that
 * stays within peer memory, or on a device's own net, is open to every thread. These are inline
 * since the CUDA library uses them too. */
#ifndef TSRI_COMM_CALLER_H
#define TSRI_COMM_CALLER_H

#include "comm/context.h"

/* For a call that may exchange host messages with these ranks. It would also advance the jobs that
 * are already queued. */
static inline tsr_status tsri_check_thread(tsr_context *context, int count, const int *ranks)
{
    if (!context->checks_caller || context->status != TSR_OK)
        return TSR_OK;
    bool uses = tsri_has_jobs(context) && context->queue_uses_transport;
    for (int i = 0; i < count && !uses; i++)
        uses = ranks[i] != context->rank && !tsri_context_peer(context, ranks[i]);
    if (uses)
        TSRI_TRY(context->transport.check_thread(context->transport.user));
    context->queue_uses_transport = uses;
    return TSR_OK;
}

static inline tsr_status tsri_check_thread_for(tsr_context *context, const tsri_group *group)
{
    return tsri_check_thread(context, group->size, group->members);
}

/* For a run on a device, whose messages may go by another net. */
static inline tsr_status tsri_check_thread_for_run(tsr_context *context, const tsri_device *device,
                                                   int count, const int *ranks)
{
    if (!context->checks_caller || context->status != TSR_OK)
        return TSR_OK;
    bool on_transport = device->net && device->net->transport == &context->transport;
    /* Without peer access, a device's messages to the ranks of this node go by the net too. */
    for (int i = 0; on_transport && !device->uses_peers && i < count; i++)
        if (ranks[i] != context->rank)
            return context->transport.check_thread(context->transport.user);
    return tsri_check_thread(context, on_transport ? count : 0, ranks);
}

#endif
