/* Turns regions of a tensor into the boxes of a part. */
#ifndef TSRI_RESHARD_PART_H
#define TSRI_RESHARD_PART_H

#include "reshard/schedule.h"

/* A copy of `model` that carries `regions`, in `arena`; NULL if that fails. `from` and `to` are
 * what the sender's and the receiver's local tensors hold, or NULL where that is not needed. */
tsri_part *tsri_part_new(const tsri_part *model, const tsri_regions *regions,
                         const tsri_region *from, const tsri_region *to, tsri_arena *arena,
                         tsri_arena *scratch);

#endif
