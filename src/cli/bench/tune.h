/* The parts of `tessera tune`. Each is collective, and rank 0 adds to a topology's entry. */
#ifndef CLI_TUNE_H
#define CLI_TUNE_H

#include <jansson.h>

#include "bench/rig.h"

/* Races the algorithms of the rig's collective on its group, at sizes four times apart. */
tsr_status tune_algorithms(rig *r, size_t min_bytes, size_t max_bytes, json_t *entry);

/* Times transfers inside rank 0's node, and from it to another. The rig's group is all ranks. */
tsr_status tune_links(rig *r, size_t max_bytes, json_t *entry);

#endif
