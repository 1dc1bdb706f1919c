/* Reading chunks as their targets need them: as they are stored, dequantised, or rescaled. It also
 * decides what must be read besides, so that all that is used is verified. */
#ifndef TSRI_CHECKPOINT_SUPPLY_H
#define TSRI_CHECKPOINT_SUPPLY_H

#include "checkpoint/reader.h"
#include "checkpoint/wholes.h"

/* Finish it even after a failure. All zeros may be finished too. */
typedef struct tsri_supply {
    tsri_reader reader;
    tsr_dtype *wide;                   /* By weight, for tsri_cutting. */
    struct tsri_rescaling *rescalings; /* By matrix scale. */
    /* These are by index, so views have them too. */
    bool *is_used;     /* The caller sets it. */
    bool *is_whole;    /* Each of its chunks must be read once with `is_first`. */
    bool *is_by_slabs; /* Its sum comes from those of its weight's view. */
    char *parts;
} tsri_supply;

/* These steps come in this order. */

tsr_status tsri_supply_init(const tsr_checkpoint *catalog, tsri_supply *out);

/* Notes that a source of a survey is read: as `dtype`, or bit for bit if that is none. */
tsr_status tsri_supply_expect(tsri_supply *supply, const tsri_wholes *sources, size_t source,
                              tsr_dtype dtype);

/* Of rival scales, leaves in the survey the copy of the largest. The numbers under the others will
 * be rescaled as they are read. */
tsr_status tsri_supply_settle_rivals(tsri_supply *supply, const tsri_wholes *sources,
                                     tsri_survey *survey);

/* Sets `is_whole`. */
tsr_status tsri_supply_settle(tsri_supply *supply, const tsri_chunks *chunks);

/* `is_first` adds the chunk to its tensors' sums. */
tsr_status tsri_supply_read(tsri_supply *supply, const tsri_chunk *chunk, bool is_first,
                            char *data);

/* Compares the sums with the checksums. With a context it is collective, and adds the ranks'. */
tsr_status tsri_supply_verify(tsri_supply *supply, tsr_context *context);

void tsri_supply_finish(tsri_supply *supply);

/* Whether some of the tensor is changed as it is read. */
bool tsri_supply_rescales(const tsri_supply *supply, const tsri_stored *tensor);

/* The type of a view that is wanted as `dtype`, and before that as `earlier` or as none. */
static inline tsr_dtype tsri_view_dtype(tsr_dtype earlier, tsr_dtype dtype)
{
    return (dtype == TSR_F16 || dtype == TSR_BF16) && (!earlier || earlier == dtype) ? dtype
                                                                                     : TSR_F32;
}

#endif
