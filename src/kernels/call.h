/* A host task that takes only one call of one kernel, with all but its addresses worked out. For a
 * few hundred bytes, finding that call costs more than making it. */
#ifndef TSRI_KERNELS_CALL_H
#define TSRI_KERNELS_CALL_H

#include "kernels/host.h"

typedef struct tsri_host_call {
    tsri_rows_kernel *copy; /* NULL for a fold or a cast. */
    void (*fold)(const tsri_fold *fold);
    tsri_fold args; /* The caller sets `out` and each input's `data`. A copy's width is in bytes. */
} tsri_host_call;

/* Each returns false if the task is not of its kind, or takes more than one call. Neither reads
 * through the task's addresses. */
bool tsri_host_prepare_copy(const tsri_host_kernels *kernels, const tsri_task *task,
                            tsri_host_call *call);
bool tsri_host_prepare_reduce(const tsri_host_kernels *kernels, const tsri_task *task,
                              tsri_host_call *call);

static inline bool tsri_host_prepare(const tsri_host_kernels *kernels, const tsri_task *task,
                                     tsri_host_call *call)
{
    return task->input_count > 0 && (tsri_task_is_copy(task) ? tsri_host_prepare_copy
                                                             : tsri_host_prepare_reduce)(
                                        kernels, task, call);
}

static inline void tsri_host_call_run(const tsri_host_call *call)
{
    const tsri_fold *a = &call->args;
    if (call->copy)
        call->copy(a->out, a->out_step, a->in[0].data, a->in[0].step, a->width, a->rows);
    else
        call->fold(a);
}

#endif
