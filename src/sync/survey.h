/* What a sync would do, for a caller that moves the data itself, as a checkpoint does. */
#ifndef TSRI_SYNC_SURVEY_H
#define TSRI_SYNC_SURVEY_H

#include "mapping/piece.h"
#include "sync/scheme.h"

/* A source fills some of a target. */
typedef struct tsri_use {
    size_t source;
    size_t target;
    bool is_carried;
} tsri_use;

/* A copy from a source's tensor of some role to the target's. */
typedef struct tsri_carried {
    tsri_piece piece; /* In those tensors' indices. */
    size_t target;
    tsri_role role;
    /* For a scale that covers a matrix: its row-major number in the source, and whether the next
     * copy has the same place in the target. The largest of such rivals is the target's. */
    int64_t entry;
    bool has_rival;
} tsri_carried;

/* Both lists are in the order of the targets. All zeros is empty. */
typedef struct tsri_survey {
    tsri_use *uses;
    size_t use_count;
    size_t use_capacity;
    tsri_carried *copies;
    size_t copy_count;
    size_t copy_capacity;
} tsri_survey;

/* Checks the lists as a sync does, but passes over a target that has no source at all. Finish the
 * survey even after a failure. */
tsr_status tsri_survey_make(const tsr_mapping *mapping, int rank_count, size_t source_count,
                            const tsr_named_tensor *sources, size_t target_count,
                            const tsr_named_tensor *targets, tsri_survey *out);
void tsri_survey_finish(tsri_survey *survey);

#endif
