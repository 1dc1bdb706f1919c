/* The conformance suite's scenario for quantised syncs. */
#ifndef TESTS_SYNC_TRIALS_H
#define TESTS_SYNC_TRIALS_H

#include "reshard/trial.h"

/* Random schemes, mappings and layouts, against the same work done step by step on one rank.
 *
 * TESSERA_TEST_SYNCS is their number. If TESSERA_TEST_ORACLE names a file, the weights and the
 * results come from there instead: python/tests/ranks/oracles.py writes it with other libraries. */
tsr_status try_quantized_syncs(const trial_rank *rank);

/* The same, saved and loaded in place of the sync. */
tsr_status try_quantized_checkpoints(const trial_rank *rank);

#endif
