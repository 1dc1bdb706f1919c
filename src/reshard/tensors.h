/* The caller's buffers: their strides, and the checks made before a run. */
#ifndef TSRI_RESHARD_TENSORS_H
#define TSRI_RESHARD_TENSORS_H

#include <tessera/reshard.h>

#include "comm/device.h"
#include "plan/plan.h"

/* One rank's source or target. */
typedef struct tsri_local {
    int64_t shape[TSR_MAX_DIMS];
    int64_t count;
    int64_t low;  /* Its bytes lie from this offset from the first element */
    int64_t high; /* up to this one. */
    uint8_t ndim;
    uint8_t size;
} tsri_local;

/* `side` is TSRI_SOURCE or TSRI_TARGET. This also numbers the arguments of the run. */
static inline size_t tsri_tensor_index(size_t move, tsri_store side)
{
    return 2 * move + side;
}

typedef struct tsri_tensors {
    const tsr_plan *plan;
    const tsr_move *named; /* The plan's moves, or equal ones with the names that errors give. */
    tsri_local *locals;    /* These three are by tsri_tensor_index(). */
    tsri_view *views;
    char **arguments;
    size_t *by_address; /* The sources and targets that are not empty. */
    size_t buffer_count;
    bool in_place;
    bool checked; /* The buffers in `views` have passed. */
    uint64_t target_bytes;
} tsri_tensors;

/* `strides` may be NULL. Finish it even after a failure. */
tsr_status tsri_tensors_init(tsri_tensors *tensors, const tsr_plan *plan, int rank,
                             const tsr_strides *strides);
void tsri_tensors_finish(tsri_tensors *tensors);

/* Refuses strides that are not row-major. */
tsr_status tsri_tensors_check_packed(const tsri_tensors *tensors);

/* From now on, each source and its target are checked as one buffer. Their shapes are lost. */
void tsri_tensors_join(tsri_tensors *tensors);

/* Whether these are the buffers that last passed tsri_tensors_bind(). */
bool tsri_tensors_are_bound(const tsri_tensors *tensors, const tsr_buffers *buffers);

/* Takes the buffers of a run. Refuses NULL where there are elements, and a target that overlaps
 * any other buffer, and what the device cannot reach. Allocates nothing. */
tsr_status tsri_tensors_bind(tsri_tensors *tensors, const tsri_device *device,
                             const tsr_buffers *buffers);

/* Puts the tensor's name before this thread's message, and returns TSR_ERR_INVALID. */
tsr_status tsri_tensors_blame(const tsri_tensors *tensors, size_t index);

typedef enum tsri_overlap {
    TSRI_OVERLAP_NONE = 0,
    TSRI_OVERLAP_FOUND,
    TSRI_OVERLAP_UNDECIDED /* The search reached its limit. Refuse this too. */
} tsri_overlap;

/* Whether two strided tensors share a byte. */
tsri_overlap tsri_tensors_overlap(const tsri_local *a, const tsri_view *a_view, const tsri_local *b,
                                  const tsri_view *b_view);

/* Refuses strides under which two elements of a target share a byte, or may do. */
tsr_status tsri_target_strides_check(const tsri_local *local, const tsri_view *view);

#endif
