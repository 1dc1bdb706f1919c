/* The shape of messages in staging, which plans budget for and runs keep to. */
#ifndef TSRI_BASE_STAGING_H
#define TSRI_BASE_STAGING_H

enum {
    TSRI_PART_ALIGNMENT = 16, /* Of each tensor's part within a message. */
    TSRI_CHUNKS_IN_FLIGHT = 2 /* To or from one peer. */
};

#endif
