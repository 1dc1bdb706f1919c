/* Moving the chunks of a checkpoint to or from the caller's tensors.
 *
 * Each chunk has one owner, which alone reads or writes it, and which is if possible a rank that
 * holds it. The ranks go through their chunks in *rounds*. In each, a rank has a window of chunks
 * in scratch, and one plan moves all the windows' contents. */
#ifndef TSRI_CHECKPOINT_TRANSFER_H
#define TSRI_CHECKPOINT_TRANSFER_H

#include "checkpoint/carry.h"
#include "checkpoint/ties.h"
#include "comm/scratch.h"
#include "mapping/lowering.h"

#define TSRI_NO_CHUNK SIZE_MAX

enum {
    TSRI_MAX_LOWERINGS = 8,
    TSRI_ZEROS_BYTES = 64 /* A window starts with these, for padding. */
};

/* One move of the lowering. Its chunk is laid on this rank, whoever will own it. */
typedef struct tsri_link {
    const tsr_move *move;
    const tsr_strides *strides;
    size_t tensor; /* The caller's, or TSR_PADDING in a save. */
    tsri_role role;
    size_t chunk; /* TSRI_NO_CHUNK for padding in a load. */
    int64_t tensor_offset;
    int64_t chunk_offset;
    size_t round;
    tsr_memory memory;
} tsri_link;

/* Who reads or writes a chunk, and when. */
typedef struct tsri_duty {
    int owner; /* -1 if the chunk is passed over. */
    size_t round;
    size_t place; /* In the owner's window. */
} tsri_duty;

typedef struct tsri_transfer {
    /* Set by the caller. */
    tsr_context *context;
    bool is_save;
    size_t count;
    const tsr_named_tensor *tensors;
    const tsr_tensor_traits *traits; /* May be NULL. */
    void *stream;
    size_t scratch_limit;
    bool wants_long_chunks;

    bool uses[TSR_MEMORY_CUDA + 1];
    size_t window_bytes;
    size_t moves_limit; /* The share of the scratch that the moves have. */
    tsri_cutting cutting;
    tsri_chunks chunks;
    tsri_lowered *lowerings[TSRI_MAX_LOWERINGS];
    int lowering_count;
    tsri_link *links;
    size_t link_count;
    size_t link_capacity;

    tsri_duty *duties; /* By chunk. */
    size_t round_count;
    size_t *own; /* This rank's chunks, in the order of their rounds. */
    size_t own_count;
    tsri_claim window;
} tsri_transfer;

static inline tsr_tensor_traits tsri_traits_of(const tsri_transfer *transfer, size_t tensor)
{
    return transfer->traits ? transfer->traits[tensor] : (tsr_tensor_traits){0};
}

/* The layout of a link's slice of the caller's tensor. */
static inline const tsr_layout *tsri_tensor_side(const tsri_transfer *transfer,
                                                 const tsri_link *link)
{
    return transfer->is_save ? link->move->from : link->move->to;
}

/* These local steps come in this order. Finish the transfer after any of them. */

/* Refuses tensors that no move could take. */
tsr_status tsri_transfer_check(tsri_transfer *transfer);

/* Lists the tensors, with their ties resolved. Release `out` with free(), even after a failure. */
tsr_status tsri_transfer_entries(const tsri_transfer *transfer, tsri_entry **out);

/* `wide` is as in tsri_cutting. If there are slabs, the window is one of `shares` parts of the
 * scratch, and the moves have half. */
tsr_status tsri_transfer_cut(tsri_transfer *transfer, const tsr_checkpoint *catalog,
                             const tsr_dtype *wide, size_t shares);

/* Copies the `chosen` tensors into a list. In place of a chunk, each has its index. */
tsr_status tsri_transfer_choose(const tsri_transfer *transfer, const bool *chosen,
                                tsri_named_chunks *out);

/* Adds the links between parts of tensors, as tsri_parts_of_tensors() lists them, and chunks. */
tsr_status tsri_transfer_map(tsri_transfer *transfer, const tsr_mapping *mapping,
                             const tsri_named_chunks *parts, const tsri_named_chunks *chunks,
                             bool skip_missing);

/* Adds the links between the `chosen` tensors and the model's chunks, or the extra ones. A
 * quantised tensor is taken for its values. */
tsr_status tsri_transfer_lower(tsri_transfer *transfer, const tsr_mapping *mapping, bool is_extra,
                               tsri_listing listing, const bool *chosen, bool skip_missing);

/* Adds the links of a survey's copies, which is of tensors that were chosen and of `stored`. */
tsr_status tsri_transfer_carry(tsri_transfer *transfer, const tsri_survey *survey,
                               const tsri_named_chunks *chosen, const tsri_wholes *stored);

/* Gives an owner and a round to each chunk that has a link, and to all those of the tensors and
 * views that are `whole`. Takes the scratch. */
tsr_status tsri_transfer_schedule(tsri_transfer *transfer, const bool *whole);

/* Of all that the ranks must have in common. */
uint64_t tsri_transfer_hash(const tsri_transfer *transfer);

/* Collective. `status` is how this rank has fared since the last vote. It ends with a vote. The
 * visit fills the window's copy of a chunk in a load, and takes it in a save. */
tsr_status tsri_transfer_run(tsri_transfer *transfer, tsr_status status, tsri_chunk_visit visit,
                             void *user);

/* It may be finished again. */
void tsri_transfer_finish(tsri_transfer *transfer);

/* For a rank that is busy with its files, and so never waits and would not be asked. */
tsr_status tsri_check_interrupt(tsr_context *context);

#endif
