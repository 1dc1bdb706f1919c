/* Reading one placement from JSON: text, a shard object or explicit ranges. */
#ifndef TSRI_PLACEMENT_PLACEMENT_READ_H
#define TSRI_PLACEMENT_PLACEMENT_READ_H

#include <tessera/placement.h>

#include "base/json.h"

/* The memory that one placement's arrays are in. It starts as zeros. */
typedef struct tsri_placement_storage {
    tsr_placement *parsed;
    int64_t *sizes;
    int64_t *sections;
    int64_t *blocks;
    tsr_range *ranges;
} tsri_placement_storage;

/* Free the storage even after a failure. */
tsr_status tsri_placement_read(const tsri_json *value, tsri_placement_storage *storage,
                               tsr_placement *placement);

void tsri_placement_storage_free(tsri_placement_storage *storage);

#endif
