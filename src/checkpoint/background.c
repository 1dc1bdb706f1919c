/* Saving in the background. All the moves are made at the start, into a snapshot. The threads that
 * write the snapshots meet through the staging directory, and so never use the context. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/thread.h"
#include "checkpoint/ranks.h"
#include "checkpoint/save.h"
#include "checkpoint/slabs.h"

struct tsr_save {
    tsr_context *context;
    int rank;
    int ranks;
    pid_t process;
    tsri_draft draft;
    tsri_chunk
        *chunks; /* This rank's, without their layouts. They lie end to end in the snapshot. */
    size_t chunk_count;
    char *snapshot;
    size_t snapshot_bytes;

    pthread_t thread;
    bool has_thread;
    atomic_bool has_ended;
    bool has_committed;
    bool was_awaited;
    tsr_status status; /* The thread's, and then that of the wait. */
    char message[TSRI_MESSAGE_BYTES];
};

static tsr_status allocate_snapshot(tsr_save *save, const tsri_transfer *t)
{
    size_t bytes = 1;
    size_t count = 0;
    for (size_t i = 0; i < t->own_count; i++) {
        const tsri_chunk *chunk = &t->chunks.items[t->own[i]];
        bool is_slab = chunk->tensor->role == TSRI_VIEW;
        bytes += is_slab ? tsri_slab_of(chunk).bytes : chunk->bytes;
        count += is_slab ? TSRI_ROLES : 1;
    }
    save->chunks = tsri_calloc(count, sizeof *save->chunks);
    if (!save->chunks)
        return TSR_ERR_NOMEM;
    /* Most of the time that a snapshot takes goes on faulting in its pages. */
    size_t alignment = bytes >= TSRI_HUGE_PAGE ? TSRI_HUGE_PAGE : sizeof(void *);
    if (posix_memalign((void **)&save->snapshot, alignment, bytes) != 0)
        return tsri_fail(TSR_ERR_NOMEM, "cannot allocate a snapshot of %zu bytes", bytes);
    if (alignment == TSRI_HUGE_PAGE)
        tsri_prefer_huge_pages(save->snapshot, bytes);
    return TSR_OK;
}

static tsr_status keep_range(void *user, const tsri_chunk *chunk, char *data)
{
    tsr_save *save = user;
    memcpy(save->snapshot + save->snapshot_bytes, data, chunk->bytes);
    save->snapshot_bytes += chunk->bytes;
    save->chunks[save->chunk_count++] =
        (tsri_chunk){chunk->tensor, chunk->offset, .bytes = chunk->bytes};
    return TSR_OK;
}

static tsr_status keep_chunk(void *user, const tsri_chunk *chunk, char *data)
{
    return tsri_draft_take(&((tsr_save *)user)->draft, chunk, data, keep_range, user);
}

static tsr_status write_snapshot(tsr_save *save)
{
    tsri_draft *draft = &save->draft;
    char *data = save->snapshot;
    for (size_t i = 0; i < save->chunk_count; data += save->chunks[i++].bytes)
        TSRI_TRY(tsri_draft_write(draft, &save->chunks[i], data));
    TSRI_TRY(save->rank ? tsri_draft_sync(draft) : tsri_draft_seal(draft));
    TSRI_TRY(tsri_staging_arrive(&draft->staging, save->rank, save->ranks, &save->has_committed));
    return save->has_committed ? tsri_staging_commit(&draft->staging) : TSR_OK;
}

static tsr_status keep_result(tsr_save *save, tsr_status status)
{
    (void)snprintf(save->message, sizeof save->message, "%s", tsr_last_error());
    return save->status = status;
}

static tsr_status recall_result(const tsr_save *save)
{
    return save->status == TSR_OK ? TSR_OK : tsri_fail(save->status, "%s", save->message);
}

static void *write_in_background(void *user)
{
    tsr_save *save = user;
    (void)keep_result(save, write_snapshot(save));
    free(save->snapshot);
    save->snapshot = NULL;
    atomic_store(&save->has_ended, true);
    return NULL;
}

static tsr_status take_snapshot(tsr_save *save, const char *folder, size_t count,
                                const tsr_named_tensor *tensors, const tsr_save_opts *given)
{
    tsr_save_opts opts;
    tsri_transfer transfer;
    tsr_status status = tsri_save_prepare(save->context, folder, count, tensors, given, &opts,
                                          &save->draft, &transfer);
    if (status == TSR_OK)
        status = allocate_snapshot(save, &transfer);
    status = tsri_save_gather(&save->draft, &transfer, status, opts.extra_text, keep_chunk, save);
    tsri_transfer_finish(&transfer);
    return status;
}

tsr_status tsr_save_start(tsr_context *context, const char *folder, size_t count,
                          const tsr_named_tensor *tensors, const tsr_save_opts *opts,
                          tsr_save **out)
{
    if (out)
        *out = NULL;
    TSRI_REQUIRE(context);
    if (!out)
        return tsr_context_decline(context,
                                   tsri_fail(TSR_ERR_INVALID, "%s: out is NULL", __func__));
    tsr_save *save = tsri_calloc(1, sizeof *save);
    if (!save)
        return tsr_context_decline(context, TSR_ERR_NOMEM);
    save->context = context;
    save->rank = tsr_context_rank(context);
    save->ranks = tsr_context_size(context);
    save->process = getpid();
    tsr_status status = take_snapshot(save, folder, count, tensors, opts);
    if (status != TSR_OK) {
        tsr_save_destroy(save);
        return status;
    }
    /* The other ranks have gone on, so a rank that can have no thread writes now. */
    save->has_thread = tsri_start_thread(&save->thread, write_in_background, save);
    if (!save->has_thread)
        (void)write_in_background(save);
    *out = save;
    return TSR_OK;
}

tsr_status tsr_save_test(const tsr_save *save, bool *done)
{
    TSRI_REQUIRE(save);
    TSRI_REQUIRE(done);
    *done = atomic_load(&save->has_ended);
    return TSR_OK;
}

static void join(tsr_save *save)
{
    if (save->has_thread)
        (void)pthread_join(save->thread, NULL);
    save->has_thread = false;
}

static tsr_status settle(tsr_save *save)
{
    tsr_status status = tsri_ranks_vote(save->context, recall_result(save));
    uint64_t commits = save->has_committed;
    if (status == TSR_OK)
        status = tsri_ranks_sum(save->context, 1, &commits);
    if (status == TSR_OK && !commits)
        return tsri_save_commit(save->context, &save->draft);
    (void)keep_result(save, status);
    /* If the context has failed, another rank's thread may yet commit. */
    if (status != TSR_OK && tsr_context_status(save->context) == TSR_OK)
        tsri_draft_discard(&save->draft);
    tsri_staging_unlock(&save->draft.staging);
    return recall_result(save);
}

tsr_status tsr_save_wait(tsr_save *save)
{
    TSRI_REQUIRE(save);
    if (save->process != getpid())
        return tsri_fail(TSR_ERR_INVALID, "the save belongs to the process that started it");
    if (save->was_awaited)
        return recall_result(save);
    TSRI_TRY(tsri_ranks_check_thread(save->context)); /* A failed vote would discard the save. */
    join(save);
    save->was_awaited = true;
    return keep_result(save, settle(save));
}

void tsr_save_destroy(tsr_save *save)
{
    if (!save || save->process != getpid())
        return;
    join(save);
    tsri_draft_finish(&save->draft);
    free(save->chunks);
    free(save->snapshot);
    free(save);
}
