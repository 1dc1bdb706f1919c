/* The conformance suite's scenarios for relays. */
#ifndef TESTS_RESHARD_RELAY_TRIALS_H
#define TESTS_RESHARD_RELAY_TRIALS_H

#include "reshard/trial.h"

tsr_status try_random_relays(const trial_rank *rank);
tsr_status try_long_relays(const trial_rank *rank);

#endif
