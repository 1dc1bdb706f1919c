/* Making a call again. Most calls are plain: lone, blocking, even and on the host. Once one has
 * been checked, compiled and agreed on, only its buffers can be wrong the next time. Checking the
 * rest again would take longer than a short message does. */
#ifndef TSRI_COLLECTIVE_REPEAT_H
#define TSRI_COLLECTIVE_REPEAT_H

#include "collective/compiled.h"

/* For a batch of collectives that runs in order. */
static inline bool tsri_is_plain_call(const tsri_compiled *compiled)
{
    const tsri_noted_call *r = compiled->key.noted;
    return compiled->key.noted_count == 1 && !r->uneven && !r->entry &&
           r->memory == TSR_MEMORY_HOST && !compiled->dynamic;
}

/* For the group's noted call, which is plain, once the ranks have agreed on it. The flight recorder
 * knows it as `trace`. */
void tsri_repeat_allow(const tsr_group *group, tsri_compiled *compiled,
                       tsri_trace_collective trace);

/* Runs the call and sets `status`, if it repeats a plain one and nothing speaks against it.
 * Otherwise returns false, and has done nothing. */
bool tsri_call_repeat(tsr_group *group, const tsri_call_arguments *a,
                      const tsr_collective_opts *opts, tsr_status *status);

#endif
