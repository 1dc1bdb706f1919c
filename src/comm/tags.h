/* The tags of messages on a context's transport.
 *
 * A transport has too few tags for hashes to keep operations apart. So an operation that runs again
 * and again without a vote owns a tag, which no other operation of any of its ranks has. */
#ifndef TSRI_COMM_TAGS_H
#define TSRI_COMM_TAGS_H

#include "comm/control.h"

enum {
    TSRI_NO_TAG = TSRI_CONTROL_TAG, /* Of data: the tag is a hash. */
    TSRI_AUDIT_TAG = 1,
    TSRI_VOTED_TAG = 2, /* For data that follows a vote. */
    TSRI_LANE_TAG = 3,  /* See inbox.h. */
    TSRI_FIRST_HASHED_TAG = 8,
    TSRI_HASHED_TAGS = 4092, /* For ordered jobs. As many follow for transfers. */
    TSRI_FIRST_OWNED_TAG = 8192,
    TSRI_OWNED_TAGS = TSRI_TAG_LIMIT - TSRI_FIRST_OWNED_TAG
};

/* All zeros owns none. */
typedef struct tsri_tags {
    uint64_t next; /* Where the search for a free tag begins. It only rises. */
    uint64_t owned[TSRI_OWNED_TAGS / 64];
} tsri_tags;

/* Hashes may collide, so only jobs that never run at the same time draw from one range. */
static inline int tsri_hashed_tag(uint32_t hash, bool is_transfer)
{
    return TSRI_FIRST_HASHED_TAG + is_transfer * TSRI_HASHED_TAGS + (int)(hash % TSRI_HASHED_TAGS);
}

/* Collective. Gives a tag that is free on all the members, or TSRI_NO_TAG if there is none. */
tsr_status tsri_tag_acquire(const tsri_control *members, int *tag);

/* Local. Takes the owned tag that a hash selects; TSRI_NO_TAG if this rank already has it. */
int tsri_tag_try(tsr_context *context, uint64_t hash);

/* Local. Ignores a tag that is not an owned one. */
void tsri_tag_release(tsr_context *context, int tag);

#endif
