#include "comm/tags.h"

#include "base/integer.h"
#include "comm/context.h"

/* The positions at which the members have found their next free tags. */
typedef struct positions {
    uint64_t lowest;
    uint64_t highest;
} positions;

static void merge_positions(void *earlier, const void *later)
{
    positions *a = earlier;
    const positions *b = later;
    *a = (positions){TSRI_MIN(a->lowest, b->lowest), TSRI_MAX(a->highest, b->highest)};
}

static bool is_owned(const tsri_tags *tags, uint64_t position)
{
    return tags->owned[position % TSRI_OWNED_TAGS / 64] >> position % 64 & 1;
}

/* UINT64_MAX if there is none. */
static uint64_t find_free(const tsri_tags *tags, uint64_t from)
{
    for (uint64_t position = from; position < from + TSRI_OWNED_TAGS; position++)
        if (!is_owned(tags, position))
            return position;
    return UINT64_MAX;
}

int tsri_tag_try(tsr_context *context, uint64_t hash)
{
    if (is_owned(&context->tags, hash))
        return TSRI_NO_TAG;
    context->tags.owned[hash % TSRI_OWNED_TAGS / 64] |= UINT64_C(1) << hash % 64;
    return TSRI_FIRST_OWNED_TAG + (int)(hash % TSRI_OWNED_TAGS);
}

tsr_status tsri_tag_acquire(const tsri_control *members, int *tag)
{
    enum {
        MOST_ROUNDS = 64
    };
    tsri_tags *tags = &members->context->tags;
    *tag = TSRI_NO_TAG;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        uint64_t own = find_free(tags, tags->next);
        /* Taken now, since a lane may look for a tag during the exchange. */
        int taken = own == UINT64_MAX ? TSRI_NO_TAG : tsri_tag_try(members->context, own);
        positions all = {own, own};
        TSRI_TRY(tsri_control_reduce(members, &all, sizeof all, merge_positions));
        if (all.lowest == all.highest)
            *tag = taken;
        else
            tsri_tag_release(members->context, taken);
        if (all.highest == UINT64_MAX)
            break;
        tags->next = all.highest;
        if (*tag != TSRI_NO_TAG)
            break;
    }
    return TSR_OK;
}

void tsri_tag_release(tsr_context *context, int tag)
{
    int index = tag - TSRI_FIRST_OWNED_TAG;
    if (index >= 0)
        context->tags.owned[index / 64] &= ~(UINT64_C(1) << index % 64);
}
