#include "checkpoint/save.h"

#include "base/integer.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/status.h"
#include "checkpoint/ranks.h"

enum {
    SHARES = 4 /* Half of the scratch is the moves', and a slab is there in two forms. */
};

static tsr_status carry(tsri_transfer *t, const tsr_mapping *inverse, bool is_extra,
                        const bool *is_chosen)
{
    tsri_named_chunks sources;
    tsri_wholes targets = {0};
    tsri_survey survey = {0};
    tsr_status status = tsri_transfer_choose(t, is_chosen, &sources);
    if (status == TSR_OK &&
        (status = tsri_wholes_of_catalog(t->chunks.catalog, is_extra, TSRI_WIDE_TARGETS,
                                         &targets)) == TSR_OK &&
        (status = tsri_survey_make(inverse, tsr_context_size(t->context), sources.count,
                                   sources.tensors, targets.count, targets.tensors, &survey)) ==
            TSR_OK &&
        (status = tsri_carry_require(&survey, &targets)) == TSR_OK)
        status = tsri_transfer_carry(t, &survey, &sources, &targets);
    for (size_t i = 0; status == TSR_OK && i < survey.use_count; i++) {
        const tsr_named_tensor *source = &sources.tensors[survey.uses[i].source];
        if (source->quantization && !survey.uses[i].is_carried)
            status = tsri_fail(TSR_ERR_INVALID,
                               "the mapping joins %.200s to tensors that are not quantised",
                               source->name);
    }
    tsri_named_chunks_finish(&sources);
    tsri_wholes_finish(&targets);
    tsri_survey_finish(&survey);
    return status;
}

static tsr_status lower(tsri_transfer *t, const tsr_mapping *inverse, bool is_extra, bool *chosen)
{
    bool has_quantized = false;
    for (size_t i = 0; i < t->count; i++) {
        chosen[i] = (tsri_traits_of(t, i).is_extra != 0) == is_extra;
        has_quantized |= chosen[i] && t->tensors[i].quantization;
    }
    if (has_quantized)
        TSRI_TRY(carry(t, inverse, is_extra, chosen));
    return tsri_transfer_lower(t, inverse, is_extra, TSRI_WIDE_TARGETS, chosen, false);
}

static tsr_status schedule(tsri_draft *draft, tsri_transfer *t, const tsr_mapping *inverse)
{
    TSRI_TRY(tsri_transfer_cut(t, draft->catalog, NULL, SHARES));
    TSRI_TRY(tsri_draft_expect(draft, &t->chunks));
    bool *marks = tsri_calloc(TSRI_MAX(t->count, tsri_index_count(draft->catalog)), sizeof *marks);
    tsr_status status = marks ? lower(t, inverse, false, marks) : TSR_ERR_NOMEM;
    if (status == TSR_OK && (status = lower(t, NULL, true, marks)) == TSR_OK) {
        for (size_t i = 0; i < t->chunks.count; i++)
            marks[t->chunks.items[i].tensor->index] = tsri_draft_takes(t->chunks.items[i].tensor);
        status = tsri_transfer_schedule(t, marks);
    }
    free(marks);
    return status;
}

tsr_status tsri_save_prepare(tsr_context *context, const char *folder, size_t count,
                             const tsr_named_tensor *tensors, const tsr_save_opts *given,
                             tsr_save_opts *opts, tsri_draft *draft, tsri_transfer *t)
{
    tsr_status status = TSRI_READ_OPTIONS(tsr_save_opts, given, opts);
    *draft = TSRI_DRAFT_INIT;
    *t = (tsri_transfer){.context = context,
                         .is_save = true,
                         .count = count,
                         .tensors = tensors,
                         .traits = opts->traits,
                         .stream = opts->stream,
                         .scratch_limit = opts->scratch_limit};
    TSRI_TRY(status);
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_save_opts, opts));
    TSRI_TRY(tsri_transfer_check(t));
    tsr_mapping *inverse;
    TSRI_TRY(tsr_mapping_inverse(opts->mapping, &inverse));
    tsri_arrangement how = {inverse, opts->dtype, opts->max_file_bytes, opts->quantize,
                            opts->unquantized};
    tsri_entry *entries;
    if ((status = tsri_transfer_entries(t, &entries)) == TSR_OK &&
        (status = tsri_draft_arrange(draft, folder, count, entries, &how)) == TSR_OK)
        status = schedule(draft, t, inverse);
    free(entries);
    tsr_mapping_destroy(inverse);
    return status;
}

/* Only rank 0 has the values, so only it knows how long the headers are. */
static tsr_status stage(tsr_context *context, tsri_draft *draft, const char *values)
{
    tsri_staging *staging = &draft->staging;
    size_t files = draft->catalog->file_count;
    uint64_t *starts = tsri_calloc(files, sizeof *starts);
    tsr_status status = starts ? TSR_OK : TSR_ERR_NOMEM;
    if (starts && tsr_context_rank(context) == 0)
        status = tsri_draft_create(draft, values);
    for (size_t i = 0; starts && i < files; i++)
        starts[i] = draft->catalog->files[i].data_start;
    if ((status = tsri_ranks_vote(context, status)) == TSR_OK &&
        (status = tsri_ranks_hear_first(context, staging->name, sizeof staging->name)) == TSR_OK)
        status = tsri_ranks_hear_first(context, starts, files * sizeof *starts);
    for (size_t i = 0; starts && i < files; i++)
        draft->catalog->files[i].data_start = starts[i];
    free(starts);
    return status;
}

static tsr_status gather(tsri_draft *draft, tsri_transfer *t, const char *values,
                         tsri_chunk_visit visit, void *user)
{
    TSRI_TRY(stage(t->context, draft, values));
    tsr_status joined = tsr_context_rank(t->context) ? tsri_staging_join(&draft->staging) : TSR_OK;
    if (tsri_draft_needs_maxima(draft)) {
        TSRI_TRY(tsri_transfer_run(t, joined, tsri_draft_measure, draft));
        TSRI_TRY(tsri_ranks_max(t->context, draft->catalog->scale_count, draft->maxima));
    }
    TSRI_TRY(tsri_transfer_run(t, joined, visit, user));
    return tsri_ranks_sum(t->context, draft->catalog->stored_count, draft->sums);
}

tsr_status tsri_save_gather(tsri_draft *draft, tsri_transfer *t, tsr_status status,
                            const char *values, tsri_chunk_visit visit, void *user)
{
    bool is_in_background = user != draft;
    uint64_t hash = status == TSR_OK ? tsri_hash(tsri_transfer_hash(t), is_in_background) : 0;
    tsr_status agreed = tsri_ranks_agree(t->context, status, hash);
    if (status != TSR_OK || agreed != TSR_OK)
        return agreed;
    status = gather(draft, t, values, visit, user);
    if (status != TSR_OK)
        tsri_draft_discard(draft);
    return status;
}

tsr_status tsri_save_commit(tsr_context *context, tsri_draft *draft)
{
    tsr_status status = tsr_context_rank(context) ? TSR_OK : tsri_staging_commit(&draft->staging);
    if (status != TSR_OK)
        tsri_draft_discard(draft);
    tsri_staging_unlock(&draft->staging);
    return tsri_ranks_vote(context, status);
}

static tsr_status write_chunk(void *draft, const tsri_chunk *chunk, char *data)
{
    return tsri_draft_take(draft, chunk, data, tsri_draft_write, draft);
}

static tsr_status complete(tsr_context *context, tsri_draft *draft)
{
    tsr_status status = tsri_ranks_vote(
        context, tsr_context_rank(context) ? tsri_draft_sync(draft) : tsri_draft_seal(draft));
    if (status == TSR_OK)
        return tsri_save_commit(context, draft);
    tsri_draft_discard(draft);
    return status;
}

tsr_status tsr_checkpoint_save(tsr_context *context, const char *folder, size_t count,
                               const tsr_named_tensor *tensors, const tsr_save_opts *given)
{
    TSRI_REQUIRE(context);
    tsr_save_opts opts;
    tsri_draft draft;
    tsri_transfer transfer;
    tsr_status status =
        tsri_save_prepare(context, folder, count, tensors, given, &opts, &draft, &transfer);
    status = tsri_save_gather(&draft, &transfer, status, opts.extra_text, write_chunk, &draft);
    tsri_transfer_finish(&transfer);
    if (status == TSR_OK)
        status = complete(context, &draft);
    tsri_draft_finish(&draft);
    return status;
}
