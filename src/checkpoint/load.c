#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/status.h"
#include "checkpoint/ranks.h"
#include "checkpoint/reader.h"
#include "checkpoint/transfer.h"

#define UNFILLED SIZE_MAX

typedef struct loader {
    const tsr_checkpoint *catalog;
    tsr_load_opts opts;
    tsri_transfer transfer;
    tsri_reader reader;
    tsri_entry *entries;
    bool *chosen;   /* By tensor, for one lowering. */
    size_t *filled; /* By untied tensor: which of it and its aliases is filled, or UNFILLED. */
    bool *verified; /* By stored tensor. */
} loader;

static tsr_status lower(loader *l, bool is_extra, bool skip_unfilled)
{
    const tsr_mapping *mapping = is_extra ? NULL : l->opts.mapping;
    return tsri_transfer_lower(&l->transfer, mapping, is_extra, l->chosen, skip_unfilled);
}

/* A lowering knows no files, so this adds that of the stored tensor which its message names. */
static tsr_status blame_file(const tsr_checkpoint *catalog, tsr_status status)
{
    if (status == TSR_OK)
        return TSR_OK;
    const tsr_stored_tensor *named = NULL;
    for (size_t i = 0; i < catalog->name_count; i++) {
        const tsr_stored_tensor *tensor = &catalog->tensors[i]->listed;
        if (strstr(tsr_last_error(), tensor->info.name) &&
            (!named || strlen(tensor->info.name) > strlen(named->info.name)))
            named = tensor;
    }
    return named ? tsri_fail(status, "%s/%s: %s", catalog->folder, named->file, tsr_last_error())
                 : tsri_fail(status, "%s: %s", catalog->path, tsr_last_error());
}

static tsr_status lower_all(loader *l)
{
    for (int is_extra = 0; is_extra <= 1; is_extra++) {
        for (size_t i = 0; i < l->transfer.count; i++) {
            const tsri_stored *stored = tsri_catalog_find(l->catalog, l->entries[i].info.name);
            if (stored && !stored->listed.info.dtype)
                return tsri_unsupported_tensor(l->catalog, stored);
            l->chosen[i] = (stored && stored->listed.is_extra) == is_extra;
        }
        TSRI_TRY(blame_file(l->catalog, lower(l, is_extra, true)));
    }
    return TSR_OK;
}

/* Tied tensors share their memory, so all but one of them lose their links. */
static void fill_ties_once(loader *l)
{
    tsri_transfer *t = &l->transfer;
    for (size_t i = 0; i < t->count; i++)
        l->filled[i] = UNFILLED;
    for (size_t i = 0; i < t->link_count; i++) {
        size_t tensor = t->links[i].tensor;
        size_t original = l->entries[tensor].original;
        if (l->filled[original] == UNFILLED || tensor == original)
            l->filled[original] = tensor;
    }
    size_t kept = 0;
    for (size_t i = 0; i < t->link_count; i++)
        if (l->filled[l->entries[t->links[i].tensor].original] == t->links[i].tensor)
            t->links[kept++] = t->links[i];
    t->link_count = kept;
}

/* A tensor with no link is missing or else empty, and a strict lowering tells which. */
static tsr_status refuse_missing(loader *l)
{
    for (size_t i = 0; i < l->transfer.count; i++) {
        const tsri_stored *stored = tsri_catalog_find(l->catalog, l->entries[i].info.name);
        l->chosen[i] = l->entries[i].original == i && l->filled[i] == UNFILLED &&
                       !(stored && stored->listed.is_extra);
    }
    tsr_status status = lower(l, false, false);
    return status == TSR_OK ? TSR_OK
                            : tsri_fail(status, "%s: %s", l->catalog->path, tsr_last_error());
}

static tsr_status prepare(loader *l)
{
    tsri_transfer *t = &l->transfer;
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_load_opts, &l->opts));
    TSRI_TRY(tsri_transfer_check(t));
    TSRI_TRY(tsri_transfer_entries(t, &l->entries));
    TSRI_TRY(tsri_reader_init(l->catalog, &l->reader));
    l->chosen = tsri_calloc(t->count, sizeof *l->chosen);
    l->filled = tsri_calloc(t->count, sizeof *l->filled);
    l->verified = tsri_calloc(l->catalog->stored_count, sizeof *l->verified);
    if (!l->chosen || !l->filled || !l->verified)
        return TSR_ERR_NOMEM;
    TSRI_TRY(tsri_transfer_cut(t, l->catalog));
    TSRI_TRY(lower_all(l));
    fill_ties_once(l);
    if (!l->opts.skip_missing)
        TSRI_TRY(refuse_missing(l));
    for (size_t i = 0; i < t->link_count; i++) {
        if (t->links[i].chunk != TSRI_NO_CHUNK) {
            const tsri_stored *stored = t->chunks.items[t->links[i].chunk].tensor;
            l->verified[stored->index] = tsri_is_verified(l->catalog, stored);
        }
    }
    return tsri_transfer_schedule(t, l->verified);
}

static tsr_status read_chunk(void *reader, const tsri_chunk *chunk, char *data)
{
    return tsri_reader_read(reader, chunk, true, data);
}

static tsr_status load(loader *l, tsr_status status)
{
    tsri_transfer *t = &l->transfer;
    const tsr_checkpoint *catalog = l->catalog;
    uint64_t hash = 0;
    if (status == TSR_OK && (status = prepare(l)) == TSR_OK)
        hash = tsri_hash(tsri_transfer_hash(t), catalog->verifies);
    tsr_status agreed = tsri_ranks_agree(t->context, status, hash);
    if (status != TSR_OK || agreed != TSR_OK)
        return agreed;
    TSRI_TRY(tsri_transfer_run(t, TSR_OK, read_chunk, &l->reader));
    if (catalog->verifies)
        TSRI_TRY(tsri_ranks_sum(t->context, catalog->stored_count, l->reader.sums));
    for (size_t i = 0; i < catalog->stored_count; i++)
        if (l->verified[i])
            TSRI_TRY(tsri_reader_check(&l->reader, catalog->tensors[i]));
    return TSR_OK;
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
    tsri_reader_finish(&l.reader);
    free(l.entries);
    free(l.chosen);
    free(l.filled);
    free(l.verified);
    return status;
}
