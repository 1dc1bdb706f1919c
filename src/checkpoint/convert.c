/* From one checkpoint to another, on one rank: each new chunk is filled from the old chunks that it
 * draws on, one at a time. */
#include "base/integer.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/status.h"
#include "checkpoint/draft.h"
#include "checkpoint/io.h"
#include "checkpoint/open.h"
#include "checkpoint/reader.h"

enum {
    DEFAULT_SCRATCH = 128 << 20,
    /* A new chunk may need only a little of an old one, so those are short. */
    LONGEST_OLD_CHUNK = 4 << 20
};

typedef struct converter {
    const tsr_checkpoint *old;
    tsr_convert_opts opts;
    tsr_context *context;
    tsri_reader reader;
    tsri_draft draft;
    tsri_chunks old_chunks;
    tsri_chunks new_chunks;
    bool *was_read; /* By old chunk. */
    size_t in_hand; /* The old chunk in `source`, or SIZE_MAX. */
    char *source;
    char *target;
    uint64_t done;
    uint64_t total;
} converter;

static tsr_status arrange(converter *c, const char *folder)
{
    const tsr_checkpoint *old = c->old;
    for (size_t i = 0; i < old->stored_count; i++)
        if (!old->tensors[i]->listed.info.dtype)
            return tsri_unsupported_tensor(old, old->tensors[i]);
    tsri_entry *entries = tsri_calloc(old->name_count, sizeof *entries);
    if (!entries)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < old->name_count; i++) {
        const tsr_stored_tensor *tensor = &old->tensors[i]->listed;
        entries[i] = (tsri_entry){tensor->info, tensor->is_extra != 0, tensor->tied_to,
                                  .original = old->tensors[i]->index};
    }
    tsri_arrangement how = {c->opts.mapping, c->opts.dtype, c->opts.max_file_bytes};
    tsr_status status = tsri_draft_arrange(&c->draft, folder, old->name_count, entries, &how);
    free(entries);
    return status;
}

static char *allocate_longest(const tsri_chunks *chunks)
{
    size_t bytes = 0;
    for (size_t i = 0; i < chunks->count; i++)
        bytes = TSRI_MAX(bytes, chunks->items[i].bytes);
    return tsri_calloc(bytes, 1);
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

static tsr_status prepare(converter *c, const char *folder)
{
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_convert_opts, &c->opts));
    TSRI_TRY(tsri_check_scratch_limit(c->opts.scratch_limit));
    TSRI_TRY(arrange(c, folder));
    TSRI_TRY(refuse_part_over_whole(c->old, folder));
    size_t limit = c->opts.scratch_limit ? c->opts.scratch_limit : DEFAULT_SCRATCH;
    size_t longest_old = TSRI_MIN(limit / 4, LONGEST_OLD_CHUNK);
    TSRI_TRY(tsri_chunks_cut(c->old, 0, longest_old, 1, &c->old_chunks));
    TSRI_TRY(tsri_chunks_cut(c->draft.catalog, 0, limit - longest_old, 1, &c->new_chunks));
    for (size_t i = 0; i < c->new_chunks.count; i++)
        c->total += c->new_chunks.items[i].bytes;
    c->was_read = tsri_calloc(c->old_chunks.count, sizeof *c->was_read);
    c->source = allocate_longest(&c->old_chunks);
    c->target = allocate_longest(&c->new_chunks);
    if (!c->was_read || !c->source || !c->target)
        return TSR_ERR_NOMEM;
    TSRI_TRY(tsri_reader_init(c->old, &c->reader));
    return tsr_context_create_threads(1, NULL, &c->context);
}

static tsr_status fetch(converter *c, size_t chunk)
{
    if (c->in_hand != chunk)
        TSRI_TRY(tsri_reader_read(&c->reader, &c->old_chunks.items[chunk], !c->was_read[chunk],
                                  c->source));
    c->in_hand = chunk;
    c->was_read[chunk] = true;
    return TSR_OK;
}

/* The model's tensors, or the extra ones. */
typedef struct part {
    tsri_named_chunks sources;
    tsri_named_chunks targets;
    tsr_lowering *lowering;
} part;

static tsr_status lower(const converter *c, bool is_extra, part *out)
{
    TSRI_TRY(tsri_chunks_name(&c->old_chunks, is_extra, true, &out->sources));
    TSRI_TRY(tsri_chunks_name(&c->new_chunks, is_extra, false, &out->targets));
    return tsr_mapping_lower(is_extra ? NULL : c->opts.mapping, 0, out->sources.count,
                             out->sources.tensors, out->targets.count, out->targets.tensors, NULL,
                             &out->lowering);
}

static tsr_status run_move(converter *c, const part *p, size_t index)
{
    static const uint64_t zeros[2];
    tsr_slices slices = tsr_lowering_slices(p->lowering)[index];
    tsr_buffers buffers = {zeros, c->target + slices.target_offset};
    if (slices.source != TSR_PADDING) {
        TSRI_TRY(fetch(c, p->sources.chunks[slices.source]));
        buffers.source = c->source + slices.source_offset;
    }
    tsr_reshard_opts opts = {sizeof opts, .strides = &tsr_lowering_strides(p->lowering)[index]};
    return tsr_reshard(c->context, 1, &tsr_lowering_moves(p->lowering)[index], &buffers, &opts);
}

static tsr_status write_part(converter *c, const part *p)
{
    const tsr_slices *slices = tsr_lowering_slices(p->lowering);
    size_t move = 0;
    for (size_t target = 0; target < p->targets.count; target++) {
        for (; move < tsr_lowering_count(p->lowering) && slices[move].target == target; move++)
            TSRI_TRY(run_move(c, p, move));
        const tsri_chunk *chunk = &c->new_chunks.items[p->targets.chunks[target]];
        if (!chunk->bytes)
            continue;
        tsri_draft_sum(&c->draft, chunk, c->target);
        TSRI_TRY(tsri_draft_write(&c->draft, chunk, c->target));
        c->done += chunk->bytes;
        if (c->opts.progress)
            TSRI_TRY(c->opts.progress(c->opts.progress_user, c->done, c->total));
    }
    return TSR_OK;
}

/* A mapping may have dropped some of a tensor, such as its padding. */
static tsr_status verify_old(converter *c)
{
    for (size_t i = 0; i < c->old->stored_count; i++) {
        const tsri_stored *tensor = c->old->tensors[i];
        for (size_t p = c->old_chunks.first[i]; p < c->old_chunks.first[i + 1]; p++)
            if (!c->was_read[p] && tsri_is_verified(c->old, tensor))
                TSRI_TRY(fetch(c, p));
        TSRI_TRY(tsri_reader_check(&c->reader, tensor));
    }
    return TSR_OK;
}

static tsr_status convert(converter *c, const char *folder, part parts[2])
{
    TSRI_TRY(prepare(c, folder));
    TSRI_TRY(lower(c, false, &parts[0]));
    TSRI_TRY(lower(c, true, &parts[1]));
    TSRI_TRY(tsri_draft_create(&c->draft, c->old->values));
    TSRI_TRY(write_part(c, &parts[0]));
    TSRI_TRY(write_part(c, &parts[1]));
    TSRI_TRY(verify_old(c));
    TSRI_TRY(tsri_draft_seal(&c->draft));
    return tsri_staging_commit(&c->draft.staging);
}

tsr_status tsr_checkpoint_convert(const tsr_checkpoint *checkpoint, const char *folder,
                                  const tsr_convert_opts *opts)
{
    TSRI_REQUIRE(checkpoint);
    converter c = {.old = checkpoint, .draft = TSRI_DRAFT_INIT, .in_hand = SIZE_MAX};
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_convert_opts, opts, &c.opts));
    part parts[2] = {0};
    tsr_status status = convert(&c, folder, parts);
    if (status != TSR_OK)
        tsri_draft_discard(&c.draft);
    tsr_context_destroy(c.context);
    for (int i = 0; i < 2; i++) {
        tsr_lowering_destroy(parts[i].lowering);
        tsri_named_chunks_finish(&parts[i].sources);
        tsri_named_chunks_finish(&parts[i].targets);
    }
    tsri_chunks_finish(&c.old_chunks);
    tsri_chunks_finish(&c.new_chunks);
    tsri_reader_finish(&c.reader);
    tsri_draft_finish(&c.draft);
    free(c.was_read);
    free(c.source);
    free(c.target);
    return status;
}
