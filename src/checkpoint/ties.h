/* Finding the tensors that others are tied to. */
#ifndef TSRI_CHECKPOINT_TIES_H
#define TSRI_CHECKPOINT_TIES_H

#include "checkpoint/storage.h"

/* A whole tensor, as a caller or a checkpoint lists it. */
typedef struct tsri_entry {
    tsr_tensor_info info;
    bool is_extra;
    const char *tied_to;  /* Or NULL. */
    tsri_storage storage; /* Of a quantised weight, whose shape `info` has. */
    bool is_dequantized;

    bool is_repeat;  /* An earlier entry has the name. */
    size_t original; /* The first entry that `tied_to` names, or else this one. */
} tsri_entry;

/* Describes a caller's tensor, as one of the model that is not tied. */
tsr_status tsri_entry_of(const tsr_named_tensor *tensor, tsri_entry *out);

/* Sets the last two fields. Refuses a tie to a tensor that is absent, tied or of another shape. */
tsr_status tsri_ties_resolve(size_t count, tsri_entry *entries);

/* If a mapping makes the same of a tied tensor as of its original, gives the two names that they
 * then have, for free(). Otherwise gives NULL for both. */
tsr_status tsri_ties_map(const tsr_mapping *mapping, const tsr_tensor_info *tied,
                         const tsr_tensor_info *original, char *names[2]);

#endif
