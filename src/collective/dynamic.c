#include "collective/dynamic.h"

#include <string.h>

#include "collective/algorithms/algorithms.h"
#include "collective/blocks.h"

enum {
    /* The scratch for a round of slices, and so the length above which slicing saves any. A launch
     * is costly, so a device has longer rounds. */
    HOST_ROUND_BYTES = 4 << 20,
    DEVICE_ROUND_BYTES = 16 << 20,
    SLICE_ALIGNMENT = 128,
    /* For the chunks of all ranks in one direction, where every byte is staged. */
    ALL_CHUNKS_BYTES = 8 << 20,
    LEAST_CHUNK_BYTES = 64 << 10
};

struct tsri_dynamic {
    const tsr_group *group;
    const tsri_compiled *compiled;
    tsri_count_exchange counts;
    tsri_block_exchange blocks;
    size_t scratch_bytes; /* For the blocks. */
    bool needs_counts;    /* Even if the calls are unchecked. */
    bool counting;        /* This call has yet to exchange its counts. */
    /* Only for a device's calls: a run on the host that exchanges the counts. */
    tsri_run *count_run;
    tsri_device host;
    tsri_arena arena;
};

static uint64_t round_bytes(tsr_memory memory)
{
    return memory == TSR_MEMORY_HOST ? HOST_ROUND_BYTES : DEVICE_ROUND_BYTES;
}

static bool is_one_shot(const tsri_algorithm_entry *entry)
{
    return entry->algorithm.list_steps == tsri_one_shot_steps;
}

/* The algorithm of an uneven call cannot wait for compiling, since the cache must know whether the
 * counts are part of its key. */
static tsr_status classify_uneven(const tsr_group *group, tsri_noted_call *noted)
{
    const tsri_coll_state *state = group->state;
    noted->dynamic = !noted->entry && !state->selector && !state->added;
    if (noted->dynamic)
        return TSR_OK;
    if (noted->discovers && !noted->entry)
        noted->entry = tsri_algorithm_named(state, TSR_ALL_TO_ALL, "one_shot");
    tsr_call call;
    const tsri_algorithm_entry *entry;
    TSRI_TRY(tsri_noted_to_call(group, noted, group->calls.key.counts, &call));
    /* Compiling meets the same failure, and tells the other ranks. */
    noted->dynamic =
        tsri_algorithm_choose(group, &call, noted, &entry) == TSR_OK && is_one_shot(entry);
    if (noted->dynamic)
        noted->entry = entry;
    else if (noted->discovers)
        return tsri_fail(TSR_ERR_INVALID, "algorithm \"%s\" cannot discover these counts",
                         noted->entry->algorithm.name);
    return TSR_OK;
}

/* There are eight lengths for each power of two, so that counts seldom need a new one. */
static int64_t scratch_length(int64_t length, size_t element_bytes)
{
    uint64_t least = TSRI_MAX((uint64_t)length, TSRI_LEAST_SHARED_SCRATCH / element_bytes);
    return (int64_t)tsri_round_up(least, UINT64_C(1) << (63 - __builtin_clzll(least) - 3));
}

tsr_status tsri_dynamic_classify(const tsr_group *group, tsri_noted_call *noted, bool unchecked)
{
    size_t element_bytes = tsr_dtype_size(noted->dtype);
    int64_t *lengths = noted->lengths;
    bool is_long = group->size > 1 &&
                   (uint64_t)lengths[TSR_AREA_INPUT] * element_bytes > round_bytes(noted->memory);
    if (!noted->uneven) {
        const tsri_net *net = group->context->devices[noted->memory].net;
        noted->dynamic = is_long && !(unchecked && tsri_net_is_stream_ordered(net));
        noted->sliced = noted->dynamic && noted->in_place;
        return TSR_OK;
    }
    TSRI_TRY(classify_uneven(group, noted));
    if (!noted->dynamic)
        return TSR_OK;
    const int64_t *counts = group->calls.key.counts + noted->first_count;
    noted->sliced = noted->in_place && is_long && !unchecked && !noted->discovers &&
                    memcmp(counts, counts + group->size, (size_t)group->size * sizeof *counts) == 0;
    bool buffers_whole = noted->in_place && !noted->sliced;
    lengths[0] = lengths[1] =
        buffers_whole ? scratch_length(TSRI_MIN(lengths[0], lengths[1]), element_bytes) : 0;
    return TSR_OK;
}

bool tsri_is_dynamic(const tsri_compiled *compiled, size_t batch_index)
{
    const tsri_algorithm_entry *entry = compiled->entries[batch_index];
    return compiled->key.noted[batch_index].dynamic &&
           (is_one_shot(entry) || tsri_algorithm_is_native(entry));
}

static tsr_status add_call(tsri_dynamic *d, size_t call, size_t batch_index)
{
    const tsri_noted_call *r = &d->compiled->key.noted[batch_index];
    size_t size = (size_t)d->group->size;
    int64_t *counts = tsri_arena_alloc(&d->arena, 2 * size * sizeof *counts);
    uint64_t *starts = tsri_arena_alloc(&d->arena, 2 * (size + 1) * sizeof *starts);
    bool *sliced = tsri_arena_alloc(&d->arena, size * sizeof *sliced);
    if (!counts || !starts || !sliced)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < 2 * size; i++)
        counts[i] = r->count;
    starts[0] = starts[size + 1] = 0;
    d->counts.calls[call] = (tsri_counts){
        .batch_index = batch_index, .sent = counts, .received = counts + size, .sliced = sliced};
    d->blocks.calls[call] =
        (tsri_blocks){.counts = &d->counts.calls[call],
                      .element_bytes = tsr_dtype_size(r->dtype),
                      .scratch_offset = d->scratch_bytes,
                      .in_place = r->in_place,
                      .has_native = tsri_algorithm_is_native(d->compiled->entries[batch_index]),
                      .starts = {starts, starts + size + 1}};
    uint64_t bytes = r->sliced     ? d->blocks.slice_bytes * (size - 1)
                     : r->in_place ? (uint64_t)r->lengths[0] * tsr_dtype_size(r->dtype)
                                   : 0;
    d->scratch_bytes = TSRI_MIN(d->scratch_bytes + bytes, INT64_MAX / 2);
    d->needs_counts |= r->discovers || !r->uneven;
    return TSR_OK;
}

static void add_stage(tsri_builder *builder, const tsri_dynamic *d, tsri_stage model,
                      tsri_variable_spec spec)
{
    model.step = TSRI_PHASES_STEP;
    spec.rank_count = d->group->size;
    spec.ranks = d->group->ranks;
    tsri_builder_add_variable_stage(builder, &model, &spec);
}

/* Counts are control messages. So they are never split, and they take the context's transport even
 * where it carries no data for the host. */
static tsr_status create_count_run(tsri_dynamic *d)
{
    tsr_context *context = d->group->context;
    d->host = context->devices[TSR_MEMORY_HOST];
    d->host.net = context->transport.send ? &context->host_net : NULL;
    tsri_builder builder;
    tsri_schedule schedule;
    tsri_builder_init(&builder, &schedule, context->rank, context->size);
    add_stage(
        &builder, d, (tsri_stage){.scratch_bytes = tsri_count_exchange_bytes(&d->counts)},
        (tsri_variable_spec){.width = 1, .callback = tsri_exchange_counts, .user = &d->counts});
    tsr_status status = tsri_builder_finish(&builder);
    if (status != TSR_OK) {
        tsri_schedule_finish(&schedule);
        return status;
    }
    tsri_run_spec spec = {.device = &d->host,
                          .group = d->group->registered,
                          .name = d->compiled->description,
                          .staging_budget = UINT64_MAX,
                          .always_shares = true};
    TSRI_TRY(tsri_run_create(context, &spec, &schedule, &d->count_run));
    tsri_run_config config = {.chunk_bytes = (uint32_t)context->host_net.chunk_bytes};
    TSRI_TRY(tsri_run_configure(d->count_run, config));
    return tsri_run_get_scratch(d->count_run);
}

tsr_status tsri_dynamic_create(const tsr_group *group, tsri_compiled *compiled)
{
    const tsri_call_key *key = &compiled->key;
    size_t count = 0;
    for (size_t batch_index = 0; batch_index < key->noted_count; batch_index++)
        count += tsri_is_dynamic(compiled, batch_index);
    if (!count)
        return TSR_OK;
    tsri_dynamic *d = compiled->dynamic = tsri_calloc(1, sizeof *d);
    if (!d)
        return TSR_ERR_NOMEM;
    d->group = d->counts.group = d->blocks.group = group;
    d->compiled = compiled;
    d->counts.call_count = d->blocks.call_count = count;
    d->counts.calls = tsri_arena_alloc(&d->arena, count * sizeof *d->counts.calls);
    d->blocks.calls = tsri_arena_alloc(&d->arena, count * sizeof *d->blocks.calls);
    if (!d->counts.calls || !d->blocks.calls)
        return TSR_ERR_NOMEM;
    uint64_t share =
        round_bytes(key->noted->memory) / count / (uint64_t)TSRI_MAX(group->size - 1, 1);
    d->blocks.slice_bytes = TSRI_MAX(share - share % SLICE_ALIGNMENT, SLICE_ALIGNMENT);
    for (size_t batch_index = 0, call = 0; batch_index < key->noted_count; batch_index++)
        if (tsri_is_dynamic(compiled, batch_index))
            TSRI_TRY(add_call(d, call++, batch_index));
    return key->noted->memory == TSR_MEMORY_HOST ? TSR_OK : create_count_run(d);
}

void tsri_dynamic_destroy(tsri_dynamic *dynamic)
{
    if (!dynamic)
        return;
    tsri_run_destroy(dynamic->count_run);
    (void)tsri_arena_finish(&dynamic->arena);
    free(dynamic);
}

static tsr_status refill_stage(void *user, tsri_refill *refill)
{
    tsri_dynamic *d = user;
    if (d->counting) {
        TSRI_TRY(tsri_exchange_counts(&d->counts, refill));
        d->counting = refill->result == TSRI_RUN_PHASE;
    }
    if (d->counting)
        return TSR_OK;
    refill->result = d->counts.fault.kind ? TSRI_END_RUN : TSRI_RUN_PHASE;
    return d->counts.fault.kind ? TSR_OK : tsri_exchange_blocks(&d->blocks, refill);
}

void tsri_add_dynamic_stage(tsri_builder *builder, tsri_dynamic *dynamic, tsri_group *send_group)
{
    size_t for_counts = dynamic->count_run ? 0 : tsri_count_exchange_bytes(&dynamic->counts);
    add_stage(builder, dynamic,
              (tsri_stage){.send_group = send_group,
                           .scratch_bytes = TSRI_MAX(for_counts, dynamic->scratch_bytes)},
              (tsri_variable_spec){
                  .width = dynamic->blocks.call_count, .callback = refill_stage, .user = dynamic});
}

void tsri_dynamic_limit_staging(const tsri_dynamic *dynamic, tsri_run_config *config)
{
    const tsr_group *group = dynamic->group;
    const tsri_device *device = &group->context->devices[dynamic->compiled->key.noted->memory];
    uint32_t share = ALL_CHUNKS_BYTES / (uint32_t)group->size;
    share = TSRI_MAX(share - share % LEAST_CHUNK_BYTES, LEAST_CHUNK_BYTES);
    if (device->net && device->net->memory != device->memory)
        config->chunk_bytes = TSRI_MIN(config->chunk_bytes, share);
}

const bool *tsri_dynamic_moves_blocks(const tsri_dynamic *dynamic, size_t batch_index)
{
    const tsri_blocks *blocks = dynamic->blocks.calls;
    while (blocks->counts->batch_index != batch_index)
        blocks++;
    return &blocks->moves;
}

bool tsri_dynamic_replaced_native(const tsri_dynamic *dynamic, size_t batch_index)
{
    return tsri_is_dynamic(dynamic->compiled, batch_index) &&
           tsri_algorithm_is_native(dynamic->compiled->entries[batch_index]) &&
           *tsri_dynamic_moves_blocks(dynamic, batch_index);
}

static void bind_call(tsri_dynamic *d, size_t call, const tsri_dynamic_arguments *given)
{
    const tsr_group *group = d->group;
    tsri_counts *counts = &d->counts.calls[call];
    tsri_blocks *blocks = &d->blocks.calls[call];
    const tsri_noted_call *r = &d->compiled->key.noted[counts->batch_index];
    size_t size = (size_t)group->size;
    if (r->uneven)
        memcpy(counts->sent, given->counts + r->first_count, 2 * size * sizeof(int64_t));
    counts->discovered = r->discovers ? given->discoveries[counts->batch_index].counts : NULL;
    counts->capacity = r->discovers ? given->discoveries[counts->batch_index].capacity : 0;
    memset(counts->sliced, 0, size * sizeof *counts->sliced);
    counts->sliced[group->rank] = r->sliced;
    blocks->moves = false;
    blocks->input = given->buffers[tsri_buffer_index(counts->batch_index, TSR_AREA_INPUT)];
    blocks->output = given->buffers[tsri_buffer_index(counts->batch_index, TSR_AREA_OUTPUT)];
}

tsr_status tsri_dynamic_bind(tsri_dynamic *dynamic, tsri_dynamic_arguments given, tsri_run_id id)
{
    tsri_count_exchange *counts = &dynamic->counts;
    for (size_t call = 0; call < counts->call_count; call++)
        bind_call(dynamic, call, &given);
    counts->stamp = id.hash;
    counts->rounds = 0;
    counts->fault.kind = TSRI_NO_FAULT;
    dynamic->blocks.phases = 0;
    dynamic->counting = tsri_dynamic_exchanges_counts(dynamic, given.unchecked);
    if (!dynamic->counting || !dynamic->count_run)
        return TSR_OK;
    dynamic->counting = false;
    TSRI_TRY(tsri_run_start(dynamic->count_run, id, NULL, false));
    return tsri_run_wait(dynamic->count_run);
}

bool tsri_dynamic_exchanges_counts(const tsri_dynamic *dynamic, bool unchecked)
{
    return dynamic && (dynamic->needs_counts || !unchecked);
}

tsr_status tsri_dynamic_outcome(const tsri_dynamic *dynamic)
{
    if (!dynamic->counts.fault.kind)
        return TSR_OK;
    return tsri_explain_count_fault(dynamic->group, dynamic->compiled->description,
                                    dynamic->compiled->key.noted_count, &dynamic->counts.fault);
}
