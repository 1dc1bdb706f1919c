/* The trials of quantised syncs, with a checkpoint between the sources and the target. */
#ifndef TESTS_CHECKPOINT_TRIALS_H
#define TESTS_CHECKPOINT_TRIALS_H

#include "sync/weights.h"

/* Collective. The target follows the `count` sources in both lists. `choices` has random bits. */
tsr_status try_through_files(const trial_rank *rank, const tsr_mapping *mapping, size_t count,
                             const local_weight *weights, const tsr_named_tensor *tensors,
                             int choices);

#endif
