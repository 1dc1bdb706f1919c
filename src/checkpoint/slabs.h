/* A *slab* is a run of whole blocks in one matrix of a quantised weight: some of its rows, or of
 * its columns if the scheme stores it transposed. So a slab is one range of each part. The rank
 * that reads or writes it dequantises or quantises it, and only the wide slab is seen by the moves.
 */
#ifndef TSRI_CHECKPOINT_SLABS_H
#define TSRI_CHECKPOINT_SLABS_H

#include "checkpoint/chunks.h"

typedef struct tsri_slab_part {
    tsri_chunk range; /* Its tensor is NULL if there is no such part. */
    size_t place;     /* In a buffer that has all the parts. */
    bool is_first;    /* No earlier slab has these bytes, as it may a whole matrix's scale. */
} tsri_slab_part;

typedef struct tsri_slab {
    const tsri_stored *view;
    int64_t extent[2];
    size_t wide_bytes;
    size_t bytes; /* Of the buffer of parts. */
    size_t scale; /* The number of the scale that covers its matrix, or SIZE_MAX. */
    tsri_slab_part parts[TSRI_ROLES];
} tsri_slab;

/* The dimension that slabs cut, and what their lengths in it are multiples of. */
int tsri_slab_dim(const tsri_stored_weight *weight);
int64_t tsri_slab_unit(const tsri_stored_weight *weight);

/* It has `step` indices from `begin`, or those that are left. */
tsri_slab tsri_slab_at(const tsri_stored *view, int64_t matrix, int64_t begin, int64_t step);

/* The chunk is of a view. */
tsri_slab tsri_slab_of(const tsri_chunk *chunk);

/* `maxima` has an entry for each of the catalog's matrix scales. Every slab under such a scale is
 * measured before any is quantised. */
void tsri_slab_measure(const tsri_slab *slab, char *wide, uint32_t *maxima);
void tsri_slab_quantize(const tsri_slab *slab, char *wide, uint32_t *maxima, char *parts);
void tsri_slab_dequantize(const tsri_slab *slab, char *parts, char *wide);

#endif
