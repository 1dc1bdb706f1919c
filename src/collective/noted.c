/* The public calls: checking their arguments and noting them. */
#include "collective/noted.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/dtype.h"
#include "base/integer.h"
#include "base/memory.h"
#include "base/options.h"
#include "collective/dynamic.h"
#include "collective/repeat.h"

typedef tsri_call_arguments arguments;

static const char *kind_name(int kind)
{
    return kind == TSRI_SEND      ? "send"
           : kind == TSRI_RECEIVE ? "receive"
                                  : tsr_collective_name((tsr_collective)kind);
}

const char *tsri_noted_name(const tsri_noted_call *noted)
{
    return kind_name(noted->kind);
}

tsr_status tsri_noted_to_call(const tsr_group *group, const tsri_noted_call *noted,
                              const int64_t *counts, tsr_call *call)
{
    /* A transfer has one buffer, as a broadcast has. */
    *call = (tsr_call){.collective = tsri_noted_is_transfer(noted) ? TSR_BROADCAST : noted->kind,
                       .dtype = noted->dtype,
                       .op = noted->op,
                       .memory = noted->memory,
                       .rank = group->rank,
                       .size = group->size,
                       .root = noted->peer,
                       .node_count = group->node_count,
                       .nodes = group->nodes,
                       .reproducible = noted->reproducible};
    counts = noted->uneven ? counts + noted->first_count : NULL;
    return tsri_call_cut(call, noted->count, counts,
                         tsri_noted_is_ragged(noted) ? counts + group->size : NULL, group->room);
}

static tsr_status check_counts(const tsr_group *group, const arguments *a,
                               const tsr_collective_opts *opts)
{
    int lists = (opts->receive_counts != NULL) + (opts->discovered_counts != NULL);
    if (a->kind != TSR_ALL_TO_ALL && lists)
        return tsri_fail(TSR_ERR_INVALID, "only an all-to-all takes %s",
                         opts->receive_counts ? "receive_counts" : "discovered_counts");
    if (a->kind == TSR_ALL_TO_ALL && lists != (opts->counts != NULL))
        return tsri_fail(TSR_ERR_INVALID, "give counts with either receive_counts or "
                                          "discovered_counts, or give none of them");
    if (opts->counts && (tsri_collective_is_whole((tsr_collective)a->kind) || a->kind >= TSRI_SEND))
        return tsri_fail(TSR_ERR_INVALID, "it has no blocks, so it takes no counts");
    if (opts->receive_counts && opts->counts[group->rank] != opts->receive_counts[group->rank])
        return tsri_fail(TSR_ERR_INVALID,
                         "rank %d sends itself %" PRId64 " element(s) and receives %" PRId64,
                         group->rank, opts->counts[group->rank], opts->receive_counts[group->rank]);
    if (opts->capacity && !opts->discovered_counts)
        return tsri_fail(TSR_ERR_INVALID, "a capacity goes with discovered_counts");
    if (opts->capacity < 0 || opts->capacity > TSRI_MOST_ELEMENTS)
        return tsri_fail(TSR_ERR_INVALID, "the capacity is %" PRId64, opts->capacity);
    return TSR_OK;
}

static tsr_status check_values(const tsr_group *group, const arguments *a,
                               const tsr_collective_opts *opts)
{
    const tsri_device *device;
    TSRI_TRY(tsri_options_check_reserved("tsr_collective_opts", opts->reserved2));
    TSRI_TRY(tsri_options_check_arithmetic(opts->reproducible, opts->native_reductions));
    TSRI_TRY(tsri_context_device(group->context, opts->memory, &device));
    if (!tsr_dtype_size(a->dtype))
        return tsri_fail(TSR_ERR_INVALID, "%d is not a dtype", (int)a->dtype);
    if (!tsr_op_name(a->op))
        return tsri_fail(TSR_ERR_INVALID, "%d is not a reduction", (int)a->op);
    if (tsri_collective_reduces((tsr_collective)a->kind))
        TSRI_TRY(tsri_op_check(a->op, a->dtype));
    if (a->peer < 0 || a->peer >= group->size)
        return tsri_fail(TSR_ERR_INVALID, "rank %d is not one of the group's %d", a->peer,
                         group->size);
    if (opts->counts || opts->receive_counts || opts->discovered_counts || opts->capacity)
        TSRI_TRY(check_counts(group, a, opts));
    if (opts->algorithm && a->kind >= TSRI_SEND)
        return tsri_fail(TSR_ERR_INVALID, "a transfer has no algorithm");
    return TSR_OK;
}

static tsr_status check_company(const tsri_calls *calls, const arguments *a,
                                const tsr_collective_opts *opts)
{
    const tsri_noted_call *first = calls->key.noted;
    if (!calls->key.noted_count)
        return TSR_OK;
    if (tsri_noted_is_transfer(first) != (a->kind >= TSRI_SEND))
        return tsri_fail(TSR_ERR_INVALID, "collectives and transfers cannot be coalesced together");
    if (first->memory != opts->memory || (opts->memory && calls->stream != opts->stream))
        return tsri_fail(TSR_ERR_INVALID, "coalesced calls have one kind of memory and one stream");
    if (calls->started != opts->request)
        return tsri_fail(TSR_ERR_INVALID, "coalesced calls all give the same request, or none");
    return TSR_OK;
}

static tsr_status make_room(tsri_calls *calls, size_t more_counts)
{
    tsri_call_key *key = &calls->key;
    size_t count = key->noted_count + 1;
    if (count > calls->noted_capacity || 2 * count > calls->buffer_capacity) {
        void *noted = tsri_grow(key->noted, &calls->noted_capacity, count, sizeof *key->noted);
        if (!noted)
            return TSR_ERR_NOMEM;
        key->noted = noted;
        void *buffers =
            tsri_grow(calls->buffers, &calls->buffer_capacity, 2 * count, sizeof(char *));
        if (!buffers)
            return TSR_ERR_NOMEM;
        calls->buffers = buffers;
    }
    if (!more_counts)
        return TSR_OK;
    void *counts = tsri_grow(key->counts, &calls->count_capacity, key->count_count + more_counts,
                             sizeof *key->counts);
    if (!counts)
        return TSR_ERR_NOMEM;
    key->counts = counts;
    return TSR_OK;
}

/* Copies the call's counts to the end of the key's, without adding them to it. */
static tsr_status note_counts(tsr_group *group, const tsr_collective_opts *opts)
{
    tsri_calls *calls = &group->calls;
    size_t bytes = (size_t)group->size * sizeof(int64_t);
    int64_t *counts = calls->key.counts + calls->key.count_count;
    memcpy(counts, opts->counts, bytes);
    if (opts->receive_counts)
        memcpy(counts + group->size, opts->receive_counts, bytes);
    if (!opts->discovered_counts)
        return TSR_OK;
    memset(counts + group->size, 0, bytes);
    size_t index = calls->key.noted_count;
    tsri_discovery *discoveries =
        tsri_grow(calls->discoveries, &calls->discovery_capacity, index + 1, sizeof *discoveries);
    if (!discoveries)
        return TSR_ERR_NOMEM;
    calls->discoveries = discoveries;
    discoveries[index] = (tsri_discovery){opts->discovered_counts, opts->capacity};
    return TSR_OK;
}

/* Whether NCCL will reduce it is not this rank's alone to decide, so it must be fit for that. */
static tsr_status check_on_device(const tsri_device *device, const arguments *a, const void *data)
{
    if (tsri_collective_reduces((tsr_collective)a->kind) &&
        (uintptr_t)data % tsr_dtype_size(a->dtype))
        return tsri_fail(TSR_ERR_INVALID,
                         "the device buffer at %p is not aligned to its %s elements", data,
                         tsr_dtype_name(a->dtype));
    return device->streams->check_buffer(device->self, data);
}

/* Sets the call's lengths, and whether it is in place. */
static tsr_status check_buffers(const tsr_group *group, const arguments *a, tsri_noted_call *noted)
{
    tsr_call call;
    TSRI_TRY(tsri_noted_to_call(group, noted, group->calls.key.counts, &call));
    const tsri_device *device = &group->context->devices[noted->memory];
    const void *const buffers[] = {a->input, a->output};
    for (tsr_area area = TSR_AREA_INPUT; area <= TSR_AREA_OUTPUT; area++) {
        int64_t length = a->kind < TSRI_SEND                ? tsri_call_length(&call, area)
                         : a->kind - TSRI_SEND == (int)area ? a->count
                                                            : 0;
        if (noted->discovers && area == TSR_AREA_OUTPUT)
            length = group->calls.discoveries[group->calls.key.noted_count].capacity;
        if (length && !buffers[area])
            return tsri_fail(TSR_ERR_INVALID, "the %s is NULL, and has %" PRId64 " element(s)",
                             area ? "output" : "input", length);
        if (length && device->streams)
            TSRI_TRY(check_on_device(device, a, buffers[area]));
        noted->lengths[area] = length;
    }
    int64_t size = (int64_t)tsr_dtype_size(a->dtype);
    int64_t gap = (int64_t)((uintptr_t)a->input - (uintptr_t)a->output);
    noted->in_place = noted->lengths[TSR_AREA_INPUT] && noted->lengths[TSR_AREA_OUTPUT] &&
                      gap < noted->lengths[TSR_AREA_OUTPUT] * size &&
                      gap > -noted->lengths[TSR_AREA_INPUT] * size;
    if (noted->in_place && gap != tsri_call_shift(&call) * size)
        return tsri_fail(TSR_ERR_INVALID,
                         "the buffers overlap: the input starts %" PRId64
                         " byte(s) after the output, and in place that would be %" PRId64,
                         gap, tsri_call_shift(&call) * size);
    return TSR_OK;
}

static tsr_status note(tsr_group *group, const arguments *a, const tsr_collective_opts *given)
{
    tsri_calls *calls = &group->calls;
    tsri_call_key *key = &calls->key;
    tsr_collective_opts opts = {0};
    if (given) {
        TSRI_TRY(TSRI_READ_OPTIONS(tsr_collective_opts, given, &opts));
        if (opts.request)
            *opts.request = NULL;
        TSRI_TRY(TSRI_CHECK_RESERVED(tsr_collective_opts, &opts));
    }
    TSRI_TRY(check_values(group, a, &opts));
    TSRI_TRY(check_company(calls, a, &opts));
    size_t size = (size_t)group->size;
    size_t more_counts = !opts.counts ? 0 : a->kind == TSR_ALL_TO_ALL ? 2 * size : size;
    TSRI_TRY(make_room(calls, more_counts));
    if (opts.counts)
        TSRI_TRY(note_counts(group, &opts));

    tsri_noted_call *noted = &key->noted[key->noted_count];
    *noted = (tsri_noted_call){.count = opts.counts ? 0 : a->count,
                               .first_count = key->count_count,
                               .kind = (uint8_t)a->kind,
                               .dtype = (uint8_t)a->dtype,
                               .op = (uint8_t)a->op,
                               .memory = (uint8_t)opts.memory,
                               .uneven = opts.counts != NULL,
                               .reproducible = opts.reproducible != 0,
                               .native_reductions = opts.native_reductions != 0,
                               .peer = a->peer,
                               .discovers = opts.discovered_counts != NULL};
    if (opts.algorithm)
        TSRI_TRY(tsri_algorithm_find(group->state, (tsr_collective)a->kind, opts.algorithm,
                                     &noted->entry));
    TSRI_TRY(check_buffers(group, a, noted));
    if (a->kind == TSR_ALL_TO_ALL)
        TSRI_TRY(tsri_dynamic_classify(group, noted, opts.unchecked));
    calls->buffers[tsri_buffer_index(key->noted_count, TSR_AREA_INPUT)] = (char *)a->input;
    calls->buffers[tsri_buffer_index(key->noted_count, TSR_AREA_OUTPUT)] = a->output;
    calls->stream = opts.stream;
    calls->started = opts.request;
    key->independent = opts.request && opts.memory == TSR_MEMORY_HOST;
    calls->unchecked = opts.unchecked && (calls->unchecked || !key->noted_count);
    key->noted_count++;
    key->count_count += more_counts;
    return TSR_OK;
}

static tsr_status flush(tsr_group *group)
{
    tsri_calls *calls = &group->calls;
    tsr_status status = calls->status;
    if (status != TSR_OK)
        tsr_fail(status, "the coalesced calls were dropped: %s", calls->refusal);
    else if (calls->key.noted_count)
        status = tsri_calls_run(group);
    calls->key.noted_count = calls->key.count_count = 0;
    calls->status = TSR_OK;
    return status;
}

/* Has the end of any coalescing fail for the reason just given. */
static tsr_status refuse(tsri_calls *calls, tsr_status status)
{
    if (calls->depth && calls->status == TSR_OK) {
        calls->status = status;
        (void)snprintf(calls->refusal, sizeof calls->refusal, "%s", tsr_last_error());
    }
    return status;
}

static tsr_status submit_anew(tsr_group *group, const arguments *a, const tsr_collective_opts *opts)
{
    if (!group)
        return tsri_fail(TSR_ERR_INVALID, "%s: group is NULL", kind_name(a->kind));
    tsr_status status = note(group, a, opts);
    if (status != TSR_OK)
        return refuse(&group->calls,
                      tsri_fail(status, "%s: %s", kind_name(a->kind), tsr_last_error()));
    return group->calls.depth ? TSR_OK : flush(group);
}

static inline tsr_status submit(tsr_group *group, arguments a, const tsr_collective_opts *opts)
{
    tsr_status status;
    return group && tsri_call_repeat(group, &a, opts, &status) ? status
                                                               : submit_anew(group, &a, opts);
}

tsr_status tsr_all_gather(tsr_group *group, const void *input, void *output, int64_t count,
                          tsr_dtype dtype, const tsr_collective_opts *opts)
{
    return submit(group, (arguments){TSR_ALL_GATHER, input, output, count, dtype, TSR_SUM, 0},
                  opts);
}

tsr_status tsr_reduce_scatter(tsr_group *group, const void *input, void *output, int64_t count,
                              tsr_dtype dtype, tsr_op op, const tsr_collective_opts *opts)
{
    return submit(group, (arguments){TSR_REDUCE_SCATTER, input, output, count, dtype, op, 0}, opts);
}

tsr_status tsr_all_reduce(tsr_group *group, const void *input, void *output, int64_t count,
                          tsr_dtype dtype, tsr_op op, const tsr_collective_opts *opts)
{
    return submit(group, (arguments){TSR_ALL_REDUCE, input, output, count, dtype, op, 0}, opts);
}

tsr_status tsr_all_to_all(tsr_group *group, const void *input, void *output, int64_t count,
                          tsr_dtype dtype, const tsr_collective_opts *opts)
{
    return submit(group, (arguments){TSR_ALL_TO_ALL, input, output, count, dtype, TSR_SUM, 0},
                  opts);
}

tsr_status tsr_broadcast(tsr_group *group, const void *input, void *output, int64_t count,
                         tsr_dtype dtype, int root, const tsr_collective_opts *opts)
{
    return submit(group, (arguments){TSR_BROADCAST, input, output, count, dtype, TSR_SUM, root},
                  opts);
}

tsr_status tsr_reduce(tsr_group *group, const void *input, void *output, int64_t count,
                      tsr_dtype dtype, tsr_op op, int root, const tsr_collective_opts *opts)
{
    return submit(group, (arguments){TSR_REDUCE, input, output, count, dtype, op, root}, opts);
}

tsr_status tsr_gather(tsr_group *group, const void *input, void *output, int64_t count,
                      tsr_dtype dtype, int root, const tsr_collective_opts *opts)
{
    return submit(group, (arguments){TSR_GATHER, input, output, count, dtype, TSR_SUM, root}, opts);
}

tsr_status tsr_scatter(tsr_group *group, const void *input, void *output, int64_t count,
                       tsr_dtype dtype, int root, const tsr_collective_opts *opts)
{
    return submit(group, (arguments){TSR_SCATTER, input, output, count, dtype, TSR_SUM, root},
                  opts);
}

tsr_status tsr_send(tsr_group *group, const void *input, int64_t count, tsr_dtype dtype, int peer,
                    const tsr_collective_opts *opts)
{
    return submit(group, (arguments){TSRI_SEND, input, NULL, count, dtype, TSR_SUM, peer}, opts);
}

tsr_status tsr_receive(tsr_group *group, void *output, int64_t count, tsr_dtype dtype, int peer,
                       const tsr_collective_opts *opts)
{
    return submit(group, (arguments){TSRI_RECEIVE, NULL, output, count, dtype, TSR_SUM, peer},
                  opts);
}

tsr_status tsri_calls_refuse_barrier(tsri_calls *calls)
{
    return calls->depth ? refuse(calls, tsri_fail(TSR_ERR_INVALID, "a barrier cannot be coalesced"))
                        : TSR_OK;
}

tsr_status tsr_barrier(tsr_group *group)
{
    TSRI_REQUIRE(group);
    TSRI_TRY(tsri_calls_refuse_barrier(&group->calls));
    return tsri_group_barrier(group->context, group->registered);
}

tsr_status tsr_coalesce_begin(tsr_group *group)
{
    TSRI_REQUIRE(group);
    group->calls.depth++;
    return TSR_OK;
}

tsr_status tsr_coalesce_end(tsr_group *group)
{
    TSRI_REQUIRE(group);
    if (!group->calls.depth)
        return tsri_fail(TSR_ERR_INVALID, "tsr_coalesce_end() has no tsr_coalesce_begin()");
    return --group->calls.depth ? TSR_OK : flush(group);
}
