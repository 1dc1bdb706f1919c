/* From one checkpoint to another, on one rank. */
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/status.h"
#include "checkpoint/carry.h"
#include "checkpoint/choice.h"
#include "checkpoint/draft.h"
#include "checkpoint/filler.h"
#include "checkpoint/io.h"
#include "checkpoint/open.h"
#include "checkpoint/weights.h"

enum {
    DEFAULT_SCRATCH = 128 << 20,
    /* A new chunk may need only a little of an old one, so those are short. */
    LONGEST_OLD_CHUNK = 4 << 20,
    SHARES = 4 /* With slabs, an old chunk and a new one are each there in two forms. */
};

/* What becomes of the quantised weights of the model, or of the extra ones. */
typedef struct section {
    tsri_wholes sources;
    tsri_wholes targets;
    tsri_survey survey;
} section;

typedef struct converter {
    const tsr_checkpoint *old;
    tsr_convert_opts opts;
    tsri_filler filler;
    tsri_draft draft;
    tsri_chunks chunks; /* The new ones. */
    section sections[2];
    char *target;
    uint64_t done;
    uint64_t total;
} converter;

static bool changes_schemes(const converter *c)
{
    return c->opts.dtype || c->opts.quantize.kind;
}

static tsri_entry entry_of_weight(const converter *c, const tsri_stored_weight *weight)
{
    const tsri_stored_weight *original = c->old->weights[weight->index];
    tsri_entry entry = {weight->listed.info, weight->parts[TSRI_ROLE_VALUES]->listed.is_extra != 0,
                        weight == original ? NULL : original->listed.info.name,
                        .storage = tsri_weight_storage(weight)};
    if (entry.is_extra || !changes_schemes(c))
        return entry;
    if (!memcmp(&entry.storage.scheme, &c->opts.quantize, sizeof(tsr_scheme))) {
        entry.storage = tsri_storage_of(&c->opts.quantize, entry.storage.dtypes);
        return entry;
    }
    entry.storage = (tsri_storage){0};
    entry.info.dtype = TSR_BF16;
    entry.is_dequantized = true;
    return entry;
}

/* The scales of a layer's inputs go with the scheme that they were found for. */
static tsr_status list_entries(converter *c, tsri_entry *entries, size_t *count, tsri_arena *arena)
{
    const tsr_checkpoint *old = c->old;
    for (size_t i = 0; i < old->name_count; i++) {
        const tsr_stored_tensor *tensor = &old->tensors[i]->listed;
        if (!tensor->info.dtype)
            return tsri_unsupported_tensor(old, old->tensors[i]);
        if (tensor->weight && tensor->weight->refusal && changes_schemes(c))
            return tsri_refuse_values(old, old->tensors[i]);
        const char *layer =
            changes_schemes(c) ? tsri_input_scale_of(tensor->info.name, arena) : NULL;
        if (tensor->weight && !tensor->weight->refusal)
            entries[(*count)++] =
                entry_of_weight(c, tsri_weight_named(old, tensor->weight->info.name));
        else if (!old->tensors[i]->owner && !(layer && tsri_weight_named(old, layer)))
            entries[(*count)++] =
                (tsri_entry){tensor->info, tensor->is_extra != 0, .tied_to = tensor->tied_to};
    }
    return arena->failed ? TSR_ERR_NOMEM : tsri_ties_resolve(*count, entries);
}

static tsr_status arrange(converter *c, const char *folder)
{
    const tsr_convert_opts *opts = &c->opts;
    if (opts->quantize.kind)
        TSRI_TRY(tsri_scheme_check(&opts->quantize, &c->opts.quantize));
    const tsri_arrangement how = {opts->mapping, opts->dtype, opts->max_file_bytes, opts->quantize,
                                  opts->unquantized};
    tsri_arena arena = {0};
    size_t count = 0;
    tsri_entry *entries = tsri_calloc(c->old->name_count, sizeof *entries);
    tsr_status status = entries ? list_entries(c, entries, &count, &arena) : TSR_ERR_NOMEM;
    if (status == TSR_OK)
        status = tsri_draft_arrange(&c->draft, folder, count, entries, &how);
    (void)tsri_arena_finish(&arena);
    free(entries);
    return status;
}

/* Saving one shard, or the model without its extra files, over the whole would lose the rest. */
static tsr_status refuse_part_over_whole(const tsr_checkpoint *old, const char *folder)
{
    struct stat from;
    struct stat to;
    if (!old->is_of_file || fstat(old->directory, &from) != 0 || stat(folder, &to) != 0 ||
        from.st_dev != to.st_dev || from.st_ino != to.st_ino)
        return TSR_OK;
    tsri_text read = {0};
    tsri_text replaced = {0};
    tsri_list_add(&read, TSRI_INDEX_FILE);
    for (size_t i = 0; i < old->file_count; i++)
        tsri_list_add(&read, old->files[i].name);
    tsr_status status = tsri_checkpoint_files(old->directory, folder, true, &replaced);
    status = read.failed || status == TSR_ERR_NOMEM ? TSR_ERR_NOMEM : TSR_OK;
    for (const char *name = NULL; status == TSR_OK && (name = tsri_list_next(&replaced, name));)
        if (!tsri_list_has(&read, name) && tsri_io_exists(old->directory, name))
            status = tsri_fail(TSR_ERR_INVALID,
                               "saving %s into its own folder would lose %.200s; convert the whole "
                               "folder, or into another",
                               old->path, name);
    free(read.data);
    free(replaced.data);
    return status;
}

static tsr_status survey(converter *c, bool is_extra)
{
    section *s = &c->sections[is_extra];
    tsri_supply *supply = &c->filler.supply;
    TSRI_TRY(tsri_wholes_of_catalog(c->old, is_extra, TSRI_WIDE_SOURCES, &s->sources));
    TSRI_TRY(tsri_wholes_of_catalog(c->draft.catalog, is_extra, TSRI_WIDE_TARGETS, &s->targets));
    TSRI_TRY(tsri_survey_make(is_extra ? NULL : c->opts.mapping, 1, s->sources.count,
                              s->sources.tensors, s->targets.count, s->targets.tensors,
                              &s->survey));
    TSRI_TRY(tsri_carry_require(&s->survey, &s->targets));
    for (size_t i = 0; i < s->survey.use_count; i++) {
        const tsri_use *use = &s->survey.uses[i];
        TSRI_TRY(tsri_supply_expect(supply, &s->sources, use->source,
                                    use->is_carried ? TSR_DTYPE_NONE
                                                    : s->targets.tensors[use->target].dtype));
    }
    return tsri_supply_settle_rivals(supply, &s->sources, &s->survey);
}

static tsr_status cut(converter *c)
{
    const size_t limit = c->opts.scratch_limit ? c->opts.scratch_limit : DEFAULT_SCRATCH;
    const tsr_dtype *wide = c->filler.supply.wide;
    bool has_slabs = c->opts.quantize.kind != TSR_SCHEME_NONE;
    for (size_t i = 0; i < c->old->weight_count; i++)
        has_slabs |= wide[i] != TSR_DTYPE_NONE;
    tsri_cutting how = {.longest = TSRI_MIN(limit / SHARES, LONGEST_OLD_CHUNK),
                        .sharers = 1,
                        .wide = wide,
                        .limit = has_slabs ? c->opts.scratch_limit : 0,
                        .shares = SHARES};
    TSRI_TRY(tsri_chunks_cut(c->old, &how, &c->filler.old));
    how.longest = has_slabs ? limit / SHARES : limit - how.longest;
    how.wide = NULL;
    return tsri_chunks_cut(c->draft.catalog, &how, &c->chunks);
}

static tsr_status carry(converter *c, const section *s)
{
    tsri_parts from;
    tsri_parts to = {0};
    tsri_lowered *lowering;
    tsr_status status = tsri_parts_of_chunks(&c->filler.old, &s->sources, &from);
    if (status == TSR_OK &&
        (status = tsri_parts_of_chunks(&c->chunks, &s->targets, &to)) == TSR_OK &&
        (status = tsri_carry_lower(&s->survey, 0, &from, &to, &lowering)) == TSR_OK)
        status = tsri_filler_add(&c->filler, lowering, &from.named, &to.named);
    tsri_parts_finish(&from);
    tsri_parts_finish(&to);
    return status;
}

static tsr_status prepare(converter *c, const char *folder)
{
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_convert_opts, &c->opts));
    TSRI_TRY(tsri_check_scratch_limit(c->opts.scratch_limit));
    TSRI_TRY(arrange(c, folder));
    TSRI_TRY(refuse_part_over_whole(c->old, folder));
    TSRI_TRY(tsri_supply_init(c->old, &c->filler.supply));
    for (int is_extra = 0; c->old->weight_count && is_extra <= 1; is_extra++)
        TSRI_TRY(survey(c, is_extra));
    TSRI_TRY(cut(c));
    for (int is_extra = 0; is_extra <= 1; is_extra++) {
        TSRI_TRY(tsri_filler_map(&c->filler, c->opts.mapping, is_extra, &c->chunks));
        if (c->sections[is_extra].survey.copy_count)
            TSRI_TRY(carry(c, &c->sections[is_extra]));
    }
    for (size_t i = 0; i < c->old->stored_count; i++)
        c->filler.supply.is_used[i] = !c->old->tensors[i]->owner;
    TSRI_TRY(tsri_filler_settle(&c->filler, c->chunks.count));
    TSRI_TRY(tsri_draft_expect(&c->draft, &c->chunks));
    size_t longest = 0;
    for (size_t i = 0; i < c->chunks.count; i++) {
        const tsri_chunk *chunk = &c->chunks.items[i];
        if (tsri_draft_takes(chunk->tensor)) {
            c->total += chunk->bytes * (1 + tsri_draft_measures(chunk));
            longest = TSRI_MAX(longest, chunk->bytes);
        }
    }
    return (c->target = tsri_calloc(longest, 1)) ? TSR_OK : TSR_ERR_NOMEM;
}

/* Measures the new chunks, or writes them. */
static tsr_status pass(converter *c, bool is_final)
{
    for (size_t i = 0; i < c->chunks.count; i++) {
        const tsri_chunk *chunk = &c->chunks.items[i];
        if (is_final ? !tsri_draft_takes(chunk->tensor) : !tsri_draft_measures(chunk))
            continue;
        TSRI_TRY(tsri_filler_fill(&c->filler, i, is_final, c->target));
        TSRI_TRY(is_final
                     ? tsri_draft_take(&c->draft, chunk, c->target, tsri_draft_write, &c->draft)
                     : tsri_draft_measure(&c->draft, chunk, c->target));
        c->done += chunk->bytes;
        if (c->opts.report_progress)
            TSRI_TRY(c->opts.report_progress(c->opts.progress_user, c->done, c->total));
    }
    return TSR_OK;
}

static tsr_status convert(converter *c, const char *folder)
{
    TSRI_TRY(prepare(c, folder));
    TSRI_TRY(tsri_draft_create(&c->draft, c->old->values));
    TSRI_TRY(pass(c, false));
    TSRI_TRY(pass(c, true));
    TSRI_TRY(tsri_filler_read_rest(&c->filler, 0, 1));
    TSRI_TRY(tsri_supply_verify(&c->filler.supply, NULL));
    TSRI_TRY(tsri_draft_seal(&c->draft));
    return tsri_staging_commit(&c->draft.staging);
}

tsr_status tsr_checkpoint_convert(const tsr_checkpoint *checkpoint, const char *folder,
                                  const tsr_convert_opts *opts)
{
    TSRI_REQUIRE(checkpoint);
    converter c = {.old = checkpoint, .draft = TSRI_DRAFT_INIT};
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_convert_opts, opts, &c.opts));
    tsr_status status = convert(&c, folder);
    if (status != TSR_OK)
        tsri_draft_discard(&c.draft);
    for (section *s = c.sections; s < c.sections + 2; s++) {
        tsri_wholes_finish(&s->sources);
        tsri_wholes_finish(&s->targets);
        tsri_survey_finish(&s->survey);
    }
    tsri_filler_finish(&c.filler);
    tsri_chunks_finish(&c.chunks);
    tsri_draft_finish(&c.draft);
    free(c.target);
    return status;
}
