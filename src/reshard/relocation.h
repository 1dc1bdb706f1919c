/* The local copies of a move in place, which bring the target from scratch to its buffer.
 *
 * A piece of the target goes straight to its home if the source has left that. Otherwise it is
 * parked in any free space, and the parked pieces are sorted when the last window has come. This
 * only follows addresses, to add the copies to a schedule. */
#ifndef TSRI_RESHARD_RELOCATION_H
#define TSRI_RESHARD_RELOCATION_H

#include "exec/builder.h"

/* Half-open, in bytes. */
typedef struct tsri_range {
    uint64_t begin;
    uint64_t end;
} tsri_range;

typedef struct tsri_relocation {
    /* Set by the caller, who zeroes the rest. */
    tsri_builder *builder;
    size_t buffer; /* Indices of views of bytes: the caller's buffer, and all the scratch. */
    size_t scratch;
    uint64_t source_bytes;
    uint64_t target_bytes;
    uint64_t spill_bytes; /* Scratch has these, and then the target's part of a window. */

    uint64_t arrived;      /* Bytes of this window so far. */
    uint64_t most_arrived; /* Of any window. */
    /* Search trees of disjoint ranges. */
    void *free;
    void *places;                 /* Of the pieces that are not at home. */
    void *homes;                  /* Of the same. */
    struct tsri_vacancy *vacated; /* The open phase reads these, so it may not write them. */
    tsri_arena arena;
} tsri_relocation;

void tsri_relocation_begin(tsri_relocation *r);

/* The window's hops have read these bytes of the source. */
void tsri_relocation_release(tsri_relocation *r, tsri_range range);

/* The next bytes of the window belong at `home`. */
void tsri_relocation_arrive(tsri_relocation *r, tsri_range home);

/* Adds a phase that takes the window out of scratch. */
void tsri_relocation_end_window(tsri_relocation *r);

/* Adds the phases that bring the parked pieces home, and frees the rest. */
void tsri_relocation_finish(tsri_relocation *r);

/* Adds to the open phase a copy between views of bytes, for `repeat` consecutive pairs of them. */
void tsri_add_byte_copy(tsri_builder *builder, size_t from_buffer, uint64_t from, size_t to_buffer,
                        uint64_t to, uint64_t bytes, size_t repeat);

#endif
