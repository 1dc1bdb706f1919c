/* The tensors that a new checkpoint stores for the model, or for the extra entries: those that the
 * mapping makes of them, with each quantised weight as its parts. */
#ifndef TSRI_CHECKPOINT_SECTIONS_H
#define TSRI_CHECKPOINT_SECTIONS_H

#include "base/text.h"
#include "checkpoint/arrange.h"

/* Finish it even after a failure. All zeros may be finished too. */
typedef struct tsri_section {
    const tsri_entry **entries; /* The caller appends those that are stored. */
    size_t entry_count;

    tsr_tensor_info *mapped;
    struct tsri_form *forms; /* Of each of those. */
    size_t mapped_count;
    tsr_tensor_info *tensors;   /* What is stored. */
    const tsr_scheme **schemes; /* Of each of those, or NULL. */
    size_t tensor_count;
    tsri_table matrices; /* Those of `mapped` that are or may be quantised, by name. */
    tsri_arena arena;
} tsri_section;

/* These steps come in this order. */

tsr_status tsri_section_init(size_t room, tsri_section *out);

/* Lists the tensors. None that is in the list `tied` is quantised. */
tsr_status tsri_section_plan(tsri_section *section, const tsri_arrangement *how,
                             const tsri_text *tied);

/* Gives the parts their schemes, once they are in the catalog. */
void tsri_section_record(const tsri_section *section, tsr_checkpoint *catalog);

/* Notes which weights are made and which share a scale, once the catalog has found them. */
tsr_status tsri_section_mark(tsri_section *section, tsr_checkpoint *catalog);

void tsri_section_finish(tsri_section *section);

/* NULL unless a weight of that name is quantised. */
const tsri_storage *tsri_section_storage(const tsri_section *section, const char *name);

#endif
