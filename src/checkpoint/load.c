#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/status.h"
#include "checkpoint/maker.h"
#include "checkpoint/ranks.h"
#include "checkpoint/weights.h"

#define UNFILLED SIZE_MAX

enum {
    SHARES = 4 /* Half of the scratch is the moves', and a slab is there in two forms. */
};

/* What becomes of the quantised weights of the model, or of the extra ones. */
typedef struct section {
    tsri_wholes sources;
    tsri_named_chunks targets;
    tsri_survey survey;
} section;

typedef struct loader {
    const tsr_checkpoint *catalog;
    tsr_load_opts opts;
    tsri_transfer transfer;
    tsri_supply supply;
    tsri_maker maker;
    section sections[2];
    tsri_entry *entries;
    bool *chosen;   /* By tensor, for one lowering. */
    size_t *filled; /* By untied tensor: which of it and its aliases is filled, or UNFILLED. */
} loader;

static bool is_stored_as_extra(const loader *l, size_t tensor)
{
    const char *name = l->entries[tensor].info.name;
    const tsri_stored_weight *weight = tsri_weight_named(l->catalog, name);
    const tsri_stored *stored =
        weight ? weight->parts[TSRI_ROLE_VALUES] : tsri_catalog_find(l->catalog, name);
    return stored && stored->listed.is_extra;
}

/* A tensor that could hold no weight gets what is stored under its name. */
static tsri_listing listing_for(const loader *l, size_t index)
{
    const tsr_named_tensor *tensor = &l->transfer.tensors[index];
    return l->catalog->weight_count && !tensor->quantization && !tsri_is_wide_float(tensor->dtype)
               ? TSRI_STORED_SOURCES
               : TSRI_WIDE_SOURCES;
}

/* Whether this thread's message has the name, other than as a piece of a word or a longer name. */
static bool is_blamed(const char *name)
{
    const char *message = tsr_last_error();
    for (const char *at = message; *name && (at = strstr(at, name)); at++)
        if ((at == message || strchr(" \"", at[-1])) && strchr(" \",:;", at[strlen(name)]))
            return true;
    return false;
}

/* A lowering knows no files, so this adds that of the stored tensor which its message names. */
static tsr_status blame_file(const tsr_checkpoint *catalog, tsr_status status)
{
    if (status == TSR_OK)
        return TSR_OK;
    const tsr_stored_tensor *named = NULL;
    for (size_t i = 0; i < catalog->name_count; i++) {
        const tsr_stored_tensor *tensor = &catalog->tensors[i]->listed;
        if (tensor->weight && tensor->weight->refusal && status == TSR_ERR_INVALID &&
            is_blamed(tensor->weight->info.name))
            return tsri_refuse_values(catalog, catalog->tensors[i]);
        if (strstr(tsr_last_error(), tensor->info.name) &&
            (!named || strlen(tensor->info.name) > strlen(named->info.name)))
            named = tensor;
    }
    return named ? tsri_fail(status, "%s/%s: %s", catalog->folder, named->file, tsr_last_error())
                 : tsri_fail(status, "%s: %s", catalog->path, tsr_last_error());
}

/* Finds which weights are dequantised, and to what, and which are carried. */
static tsr_status survey(loader *l, bool is_extra)
{
    const tsri_transfer *t = &l->transfer;
    section *s = &l->sections[is_extra];
    bool is_needed = false;
    for (size_t i = 0; i < t->count; i++) {
        l->chosen[i] =
            is_stored_as_extra(l, i) == is_extra && listing_for(l, i) == TSRI_WIDE_SOURCES;
        is_needed |= l->chosen[i] && (l->catalog->weight_count || t->tensors[i].quantization);
    }
    if (!is_needed)
        return TSR_OK;
    TSRI_TRY(tsri_transfer_choose(t, l->chosen, &s->targets));
    TSRI_TRY(tsri_wholes_of_catalog(l->catalog, is_extra, TSRI_WIDE_SOURCES, &s->sources));
    TSRI_TRY(blame_file(l->catalog, tsri_survey_make(is_extra ? NULL : l->opts.mapping,
                                                     tsr_context_size(t->context), s->sources.count,
                                                     s->sources.tensors, s->targets.count,
                                                     s->targets.tensors, &s->survey)));
    for (size_t i = 0; i < s->survey.use_count; i++) {
        const tsri_use *use = &s->survey.uses[i];
        const tsr_named_tensor *target = &s->targets.tensors[use->target];
        if (use->is_carried || !target->quantization)
            TSRI_TRY(tsri_supply_expect(&l->supply, &s->sources, use->source,
                                        use->is_carried ? TSR_DTYPE_NONE : target->dtype));
    }
    return tsri_supply_settle_rivals(&l->supply, &s->sources, &s->survey);
}

/* Lowers the plain tensors. Or else lowers, strictly, those that nothing fills: each is missing or
 * empty, and that tells which. */
static tsr_status lower(loader *l, bool is_extra, bool are_unfilled)
{
    tsri_transfer *t = &l->transfer;
    for (tsri_listing listing = TSRI_STORED_SOURCES; listing <= TSRI_WIDE_SOURCES; listing++) {
        for (size_t i = 0; i < t->count; i++)
            l->chosen[i] = is_stored_as_extra(l, i) == is_extra && listing_for(l, i) == listing &&
                           (are_unfilled ? l->entries[i].original == i && l->filled[i] == UNFILLED
                                         : !t->tensors[i].quantization);
        TSRI_TRY(tsri_transfer_lower(t, is_extra ? NULL : l->opts.mapping, is_extra, listing,
                                     l->chosen, !are_unfilled));
    }
    return TSR_OK;
}

static void offer(loader *l, size_t tensor)
{
    size_t original = l->entries[tensor].original;
    if (l->filled[original] == UNFILLED || tensor == original)
        l->filled[original] = tensor;
}

static bool is_filled(const loader *l, size_t tensor)
{
    return l->filled[l->entries[tensor].original] == tensor;
}

/* Tied tensors share their memory, so all but one of them lose their links. */
static void fill_ties_once(loader *l)
{
    tsri_transfer *t = &l->transfer;
    for (size_t i = 0; i < t->count; i++)
        l->filled[i] = UNFILLED;
    for (size_t i = 0; i < t->link_count; i++)
        offer(l, t->links[i].tensor);
    for (const section *s = l->sections; s < l->sections + 2; s++)
        for (size_t i = 0; i < s->survey.use_count; i++)
            if (s->targets.tensors[s->survey.uses[i].target].quantization)
                offer(l, s->targets.chunks[s->survey.uses[i].target]);
    size_t kept = 0;
    for (size_t i = 0; i < t->link_count; i++)
        if (is_filled(l, t->links[i].tensor))
            t->links[kept++] = t->links[i];
    t->link_count = kept;
}

static tsr_status lower_all(loader *l)
{
    tsri_transfer *t = &l->transfer;
    for (size_t i = 0; i < t->count; i++) {
        const tsri_stored *stored = tsri_catalog_find(l->catalog, l->entries[i].info.name);
        if (stored && !stored->listed.info.dtype)
            return tsri_unsupported_tensor(l->catalog, stored);
    }
    TSRI_TRY(survey(l, false));
    TSRI_TRY(survey(l, true));
    TSRI_TRY(tsri_transfer_cut(t, l->catalog, l->supply.wide, SHARES));
    for (int is_extra = 0; is_extra <= 1; is_extra++) {
        const section *s = &l->sections[is_extra];
        TSRI_TRY(blame_file(l->catalog, lower(l, is_extra, false)));
        TSRI_TRY(tsri_transfer_carry(t, &s->survey, &s->targets, &s->sources));
    }
    fill_ties_once(l);
    return l->opts.skip_missing ? TSR_OK : blame_file(l->catalog, lower(l, false, true));
}

/* A plain tensor gets the values of a weight only as the bytes that they are. */
static tsr_status use_link(loader *l, const tsri_link *link)
{
    const tsri_stored *stored = l->transfer.chunks.items[link->chunk].tensor;
    const tsr_named_tensor *tensor = &l->transfer.tensors[link->tensor];
    l->supply.is_used[stored->index] = true;
    if (tensor->quantization)
        return TSR_OK;
    if (stored->listed.weight && tensor->dtype != stored->listed.info.dtype)
        return tsri_refuse_values(l->catalog, stored);
    if (tsri_supply_rescales(&l->supply, stored))
        return tsri_fail(TSR_ERR_UNSUPPORTED,
                         "%.200s would be rescaled for one target but not for %.200s; load them in "
                         "two calls",
                         stored->listed.info.name, tensor->name);
    return TSR_OK;
}

static tsr_status add_made(loader *l, const section *s)
{
    for (size_t i = 0; i < s->survey.use_count; i++) {
        const tsri_use *use = &s->survey.uses[i];
        size_t tensor = s->targets.chunks[use->target];
        if (!use->is_carried && l->transfer.tensors[tensor].quantization && is_filled(l, tensor))
            TSRI_TRY(tsri_maker_add(&l->maker, l->catalog, &s->sources, use->source, tensor));
    }
    return TSR_OK;
}

static tsr_status prepare(loader *l, uint64_t *hash)
{
    tsri_transfer *t = &l->transfer;
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_load_opts, &l->opts));
    TSRI_TRY(tsri_transfer_check(t));
    l->maker.transfer = *t;
    TSRI_TRY(tsri_transfer_entries(t, &l->entries));
    TSRI_TRY(tsri_supply_init(l->catalog, &l->supply));
    l->chosen = tsri_calloc(t->count, sizeof *l->chosen);
    l->filled = tsri_calloc(t->count, sizeof *l->filled);
    if (!l->chosen || !l->filled)
        return TSR_ERR_NOMEM;
    TSRI_TRY(lower_all(l));
    for (size_t i = 0; i < t->link_count; i++)
        if (t->links[i].chunk != TSRI_NO_CHUNK)
            TSRI_TRY(use_link(l, &t->links[i]));
    TSRI_TRY(add_made(l, &l->sections[0]));
    TSRI_TRY(add_made(l, &l->sections[1]));
    TSRI_TRY(tsri_supply_settle(&l->supply, &t->chunks));
    TSRI_TRY(tsri_transfer_schedule(t, l->supply.is_whole));
    *hash = tsri_hash(tsri_transfer_hash(t), l->catalog->verifies);
    return tsri_maker_prepare(&l->maker, l->opts.mapping, hash);
}

static tsr_status read_chunk(void *supply, const tsri_chunk *chunk, char *data)
{
    return tsri_supply_read(supply, chunk, true, data);
}

static tsr_status load(loader *l, tsr_status status)
{
    tsri_transfer *t = &l->transfer;
    uint64_t hash = 0;
    if (status == TSR_OK)
        status = prepare(l, &hash);
    tsr_status agreed = tsri_ranks_agree(t->context, status, status == TSR_OK ? hash : 0);
    if (status != TSR_OK || agreed != TSR_OK)
        return agreed;
    TSRI_TRY(tsri_transfer_run(t, TSR_OK, read_chunk, &l->supply));
    TSRI_TRY(tsri_supply_verify(&l->supply, t->context));
    tsri_transfer_finish(t);
    tsri_supply_finish(&l->supply);
    return tsri_maker_run(&l->maker);
}

tsr_status tsr_checkpoint_load(tsr_context *context, const tsr_checkpoint *checkpoint, size_t count,
                               const tsr_named_tensor *tensors, const tsr_load_opts *opts)
{
    TSRI_REQUIRE(context);
    loader l = {.catalog = checkpoint};
    tsr_status status = checkpoint ? TSRI_READ_OPTIONS(tsr_load_opts, opts, &l.opts)
                                   : tsri_fail(TSR_ERR_INVALID, "%s: checkpoint is NULL", __func__);
    l.transfer = (tsri_transfer){.context = context,
                                 .count = count,
                                 .tensors = tensors,
                                 .traits = l.opts.traits,
                                 .stream = l.opts.stream,
                                 .scratch_limit = l.opts.scratch_limit};
    status = load(&l, status);
    tsri_transfer_finish(&l.transfer);
    tsri_supply_finish(&l.supply);
    tsri_maker_finish(&l.maker);
    for (section *s = l.sections; s < l.sections + 2; s++) {
        tsri_wholes_finish(&s->sources);
        tsri_named_chunks_finish(&s->targets);
        tsri_survey_finish(&s->survey);
    }
    free(l.entries);
    free(l.chosen);
    free(l.filled);
    return status;
}
