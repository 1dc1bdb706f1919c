#include "collective/repeat.h"

#include <assert.h>

#include "comm/caller.h"
#include "comm/lock.h"

static int64_t gap_between(const void *input, const void *output)
{
    return (int64_t)((uintptr_t)input - (uintptr_t)output);
}

void tsri_repeat_allow(const tsr_group *group, tsri_compiled *compiled, tsri_trace_collective trace)
{
    const tsri_noted_call *r = compiled->key.noted;
    int64_t size = (int64_t)tsr_dtype_size(r->dtype);
    char *const *buffers = group->calls.buffers;
    compiled->repeat = (tsri_repeat){
        .allowed = true,
        .bytes = {r->lengths[TSR_AREA_INPUT] * size, r->lengths[TSR_AREA_OUTPUT] * size},
        .shift = gap_between(buffers[TSR_AREA_INPUT], buffers[TSR_AREA_OUTPUT]),
        .trace = trace};
}

/* Options of another release's length are left to tsri_options_read(). `stream` and `unchecked`
 * mean nothing to a plain call. */
static_assert(sizeof(tsr_collective_opts) ==
                  offsetof(tsr_collective_opts, request) + sizeof(void *),
              "is_plain() must know every option");
static bool is_plain(const tsr_collective_opts *o)
{
    return o->struct_size == sizeof *o &&
           !((uintptr_t)o->counts | (uintptr_t)o->receive_counts | (uintptr_t)o->algorithm |
             (uintptr_t)o->discovered_counts | (uintptr_t)o->request | (uintptr_t)o->capacity |
             (unsigned)o->memory | (unsigned)o->reserved | (unsigned)o->reserved2);
}

/* Whether the checks would pass them, and find them in place just if the first call's were. */
static bool accepts_buffers(const tsri_compiled *compiled, const tsri_call_arguments *a)
{
    int64_t input = compiled->repeat.bytes[TSR_AREA_INPUT];
    int64_t output = compiled->repeat.bytes[TSR_AREA_OUTPUT];
    int64_t gap = gap_between(a->input, a->output);
    if ((input && !a->input) || (output && !a->output))
        return false;
    return compiled->key.noted->in_place ? gap == compiled->repeat.shift
                                         : !input || !output || gap >= output || gap <= -input;
}

typedef struct call {
    const tsri_call_arguments *a;
    const tsr_collective_opts *opts;
} call;

static inline bool is_repeated_by(const tsri_cache_entry *cached, const void *wanted)
{
    const tsri_compiled *compiled = (const tsri_compiled *)cached;
    const tsri_noted_call *r = compiled->key.noted;
    const tsri_call_arguments *a = ((const call *)wanted)->a;
    const tsr_collective_opts *opts = ((const call *)wanted)->opts;
    return compiled->repeat.allowed && r->count == a->count && r->kind == a->kind &&
           r->dtype == a->dtype && r->op == a->op && r->peer == a->peer &&
           r->reproducible == (opts->reproducible != 0) &&
           r->native_reductions == (opts->native_reductions != 0) && accepts_buffers(compiled, a);
}

static tsr_status run(tsr_group *group, const tsri_compiled *compiled, const tsri_call_arguments *a,
                      int tag)
{
    tsr_context *context = group->context;
    tsri_ticket ticket = tsri_record_collective(&context->recorder, &group->registered->trace, 0,
                                                TSRI_NO_STEP, compiled->repeat.trace);
    char *const buffers[] = {(char *)a->input, a->output};
    tsri_run_bind(compiled->cached.run, buffers);
    bool at_once;
    tsr_status status = tsri_run_complete(
        compiled->cached.run, (tsri_run_id){tsri_count_collective(group, compiled), tag}, &at_once);
    if (status != TSR_OK)
        return tsri_context_fail(context, status, NULL);
    if (at_once)
        tsri_record_completed_at_once(&ticket);
    else
        tsri_record_completed(&context->recorder, &ticket);
    return TSR_OK;
}

bool tsri_call_repeat(tsr_group *group, const tsri_call_arguments *a,
                      const tsr_collective_opts *opts, tsr_status *status)
{
    static const tsr_collective_opts defaults = {.struct_size = sizeof defaults};
    tsr_context *context = group->context;
    if (group->calls.depth || (opts && !is_plain(opts)))
        return false;
    TSRI_LOCK(context);
    if (tsri_context_check(context) != TSR_OK)
        return false;
    const tsri_compiled *compiled = (const tsri_compiled *)tsri_cache_find(
        &group->cache, tsri_call_quick_hash(a->kind, a->count), is_repeated_by,
        &(call){a, opts ? opts : &defaults});
    if (!compiled)
        return false;
    const tsri_agreed_call *agreed = &group->agreed[compiled->signature % TSRI_AGREED_CALLS];
    if (agreed->signature != compiled->signature ||
        tsri_check_thread_for_run(context, &context->devices[TSR_MEMORY_HOST], group->size,
                                  group->ranks) != TSR_OK)
        return false;
    *status = run(group, compiled, a, agreed->tag);
    return true;
}
