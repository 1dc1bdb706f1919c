/* Compiling a batch of calls, and a group's cache of the results. */
#include "collective/compiled.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "collective/dynamic.h"

void tsri_compiled_destroy(tsri_cache_entry *cached)
{
    tsri_compiled *compiled = (tsri_compiled *)cached;
    compiled->evicted = true;
    if (compiled->requests)
        return;
    tsri_run_destroy(cached->run);
    tsri_dynamic_destroy(compiled->dynamic);
    free(compiled->key.noted);
    free(compiled->key.counts);
    free(compiled->entries);
    free(compiled);
}

static uint64_t hash_algorithm(uint64_t hash, const tsri_algorithm_entry *entry)
{
    for (const char *c = entry ? entry->algorithm.name : ""; *c; c++)
        hash = tsri_hash(hash, (unsigned char)*c);
    return tsri_hash(hash, entry ? entry->version : 0);
}

uint64_t tsri_call_key_signature(const tsr_group *group, const tsri_call_key *key)
{
    uint64_t hash = group->hash;
    for (const tsri_noted_call *r = key->noted; r < key->noted + key->noted_count; r++) {
        const int64_t fields[] = {r->count,    r->kind,         r->dtype,
                                  r->op,       r->memory,       r->uneven,
                                  r->peer,     r->reproducible, r->native_reductions,
                                  r->discovers};
        for (size_t i = 0; i < TSRI_COUNT(fields); i++)
            hash = tsri_hash(hash, (uint64_t)fields[i]);
        for (int i = 0; r->uneven && !tsri_noted_is_ragged(r) && i < group->size; i++)
            hash = tsri_hash(hash, (uint64_t)key->counts[r->first_count + (size_t)i]);
        hash = hash_algorithm(hash, r->entry);
    }
    return hash | 1ULL << 63;
}

/* As in "all_reduce (sum of 1024 f32, by ring)". */
static void describe(tsri_compiled *compiled)
{
    const tsri_noted_call *r = compiled->key.noted;
    char count[24] = "uneven";
    char detail[64] = "";
    char more[32] = "";
    bool reduces = tsri_collective_reduces((tsr_collective)r->kind);
    bool inward = r->kind == TSRI_SEND || tsri_area_is_rooted(r->kind, TSR_AREA_OUTPUT);
    if (r->discovers)
        (void)snprintf(count, sizeof count, "discovered counts of");
    if (!r->uneven)
        (void)snprintf(count, sizeof count, "%" PRId64, r->count);
    int length = r->kind < TSR_BROADCAST ? 0
                                         : snprintf(detail, sizeof detail, " %s group rank %d",
                                                    inward ? "to" : "from", r->peer);
    if (compiled->entries[0])
        (void)snprintf(detail + length, sizeof detail - (size_t)length, ", by %s",
                       compiled->entries[0]->algorithm.name);
    if (compiled->key.noted_count > 1)
        (void)snprintf(more, sizeof more, " and %zu more", compiled->key.noted_count - 1);
    if (snprintf(compiled->description, sizeof compiled->description, "%s (%s%s%s %s%s)%s",
                 tsri_noted_name(r), reduces ? tsr_op_name(r->op) : "", reduces ? " of " : "",
                 count, tsr_dtype_name(r->dtype), detail, more) < 0)
        compiled->description[0] = 0;
}

static tsr_status choose_algorithms(const tsr_group *group, tsri_compiled *compiled)
{
    const tsri_call_key *key = &compiled->key;
    for (size_t i = 0; i < key->noted_count && !tsri_noted_is_transfer(key->noted); i++) {
        tsr_call call;
        TSRI_TRY(tsri_noted_to_call(group, &key->noted[i], key->counts, &call));
        TSRI_TRY(tsri_algorithm_choose(group, &call, &key->noted[i], &compiled->entries[i]));
        compiled->choices = hash_algorithm(compiled->choices, compiled->entries[i]);
    }
    return TSR_OK;
}

static tsr_status build_schedule(const tsr_group *group, const tsri_compiled *compiled,
                                 tsri_schedule *schedule)
{
    const tsri_call_key *key = &compiled->key;
    tsri_builder builder;
    tsri_actions actions = {0};
    /* A transfer's two ends may differ in whether their group has a communicator yet. */
    tsri_group *send_group =
        group->has_native && !tsri_noted_is_transfer(key->noted) ? group->registered : NULL;
    tsri_builder_init(&builder, schedule, group->context->rank, group->context->size);
    if (compiled->dynamic)
        tsri_add_dynamic_stage(&builder, compiled->dynamic, send_group);
    tsri_add_native_stage(&builder, group, compiled);
    if (!tsri_builder_failed(&builder))
        tsri_builder_note(&builder, tsri_lower_calls(group, compiled, &actions));
    if (!tsri_builder_failed(&builder))
        tsri_add_action_stage(&builder, &actions, send_group);
    free(actions.items);
    (void)tsri_arena_finish(&actions.arena);
    for (const tsri_noted_call *r = key->noted; r < key->noted + key->noted_count; r++)
        schedule->written_bytes += (uint64_t)r->lengths[TSR_AREA_OUTPUT] * tsr_dtype_size(r->dtype);
    tsr_status status = tsri_builder_finish(&builder);
    if (status != TSR_OK)
        tsri_schedule_finish(schedule);
    return status == TSR_ERR_INVALID
               ? tsri_fail(status, "%s: %s", compiled->description, tsr_last_error())
               : status;
}

/* A transfer on the host travels in one way whether or not it blocks, so that the two kinds meet.
 */
static tsr_status choose_lane(const tsr_group *group, const tsri_call_key *key, tsri_run_spec *spec)
{
    if (key->noted->memory != TSR_MEMORY_HOST)
        return TSR_OK;
    if (!tsri_noted_is_transfer(key->noted))
        return key->independent
                   ? tsri_group_lane_open(group->context, group->registered, &spec->lane)
                   : TSR_OK;
    spec->is_transfer = true;
    spec->never_shares = key->independent;
    spec->always_shares = !key->independent;
    return tsri_transfer_lanes_open(group->context);
}

static bool only_copies_on_host(const tsri_call_key *key)
{
    bool copies = key->noted->memory == TSR_MEMORY_HOST;
    for (size_t i = 0; i < key->noted_count; i++)
        copies &= !tsri_collective_reduces((tsr_collective)key->noted[i].kind);
    return copies;
}

static tsr_status compile(const tsr_group *group, tsri_compiled *compiled)
{
    const tsri_call_key *key = &group->calls.key;
    compiled->key = *key;
    compiled->key.noted = tsri_duplicate(key->noted, key->noted_count, sizeof *key->noted);
    compiled->key.counts = tsri_duplicate(key->counts, key->count_count, sizeof(int64_t));
    compiled->entries = tsri_calloc(key->noted_count, sizeof(tsri_algorithm_entry *));
    if (!compiled->key.noted || !compiled->key.counts || !compiled->entries)
        return TSR_ERR_NOMEM;
    compiled->signature = tsri_call_key_signature(group, key);
    TSRI_TRY(choose_algorithms(group, compiled));
    describe(compiled);
    TSRI_TRY(tsri_dynamic_create(group, compiled));

    tsri_run_spec spec = {.device = &group->context->devices[key->noted->memory],
                          .group = group->registered,
                          .name = compiled->description,
                          .staging_budget = UINT64_MAX,
                          .always_shares = true,
                          .long_chunks = only_copies_on_host(key)};
    TSRI_TRY(choose_lane(group, key, &spec));
    tsri_schedule schedule;
    TSRI_TRY(build_schedule(group, compiled, &schedule));
    TSRI_TRY(tsri_run_create(group->context, &spec, &schedule, &compiled->cached.run));
    /* With no budget and no strides, all ranks propose the same, and need no vote. */
    tsri_run_config config = tsri_run_propose(compiled->cached.run);
    if (compiled->dynamic)
        tsri_dynamic_limit_staging(compiled->dynamic, &config);
    return tsri_run_configure(compiled->cached.run, config);
}

static uint64_t quick_hash(const tsri_call_key *key)
{
    uint64_t hash = 0;
    for (const tsri_noted_call *r = key->noted; r < key->noted + key->noted_count; r++)
        hash = hash * 1000003 +
               tsri_call_quick_hash(r->kind, r->uneven ? r->lengths[0] + r->lengths[1] : r->count);
    return hash;
}

/* The keys have the same noted calls. */
static bool have_same_fixed_counts(const tsri_call_key *a, const tsri_call_key *b)
{
    const tsri_noted_call *end = a->noted + a->noted_count;
    for (const tsri_noted_call *r = a->noted; r < end; r++) {
        size_t count = (r + 1 < end ? r[1].first_count : a->count_count) - r->first_count;
        if (tsri_noted_has_fixed_counts(r) &&
            memcmp(a->counts + r->first_count, b->counts + r->first_count,
                   count * sizeof(int64_t)) != 0)
            return false;
    }
    return true;
}

static bool serves(const tsri_cache_entry *cached, const void *wanted)
{
    const tsri_compiled *compiled = (const tsri_compiled *)cached;
    const tsri_call_key *a = &compiled->key;
    const tsri_call_key *b = wanted;
    /* A device's run marks only its latest end, so a request has it to itself. */
    if (a->independent != b->independent || (compiled->requests && !a->independent))
        return false;
    return a->noted_count == b->noted_count && a->count_count == b->count_count &&
           memcmp(a->noted, b->noted, a->noted_count * sizeof *a->noted) == 0 &&
           (!a->count_count || have_same_fixed_counts(a, b));
}

tsr_status tsri_compile_calls(tsr_group *group, tsri_compiled **out)
{
    uint64_t hash = quick_hash(&group->calls.key);
    *out = (tsri_compiled *)tsri_cache_find(&group->cache, hash, serves, &group->calls.key);
    if (*out)
        return TSR_OK;
    tsri_compiled *compiled = tsri_calloc(1, sizeof *compiled);
    if (!compiled)
        return TSR_ERR_NOMEM;
    compiled->cached.key = hash;
    tsr_status status = compile(group, compiled);
    if (status != TSR_OK) {
        tsri_compiled_destroy(&compiled->cached);
        return status;
    }
    tsri_cache_add(&group->cache, &compiled->cached);
    *out = compiled;
    return TSR_OK;
}
