#include "checkpoint/ranks.h"

#include <string.h>

#include "base/integer.h"
#include "comm/agree.h"
#include "comm/caller.h"
#include "comm/control.h"
#include "comm/lock.h"

enum {
    RECORD_VALUES = TSRI_CONTROL_RECORD_BYTES / sizeof(uint64_t)
};

static const char purpose[] = "a checkpoint";

static tsri_control all_ranks(tsr_context *context)
{
    return tsri_control_over(context, context->world, purpose);
}

tsr_status tsri_ranks_check_thread(tsr_context *context)
{
    TSRI_LOCK(context);
    return tsri_check_thread_for(context, context->world);
}

tsr_status tsri_ranks_agree(tsr_context *context, tsr_status status, uint64_t hash)
{
    TSRI_LOCK(context);
    TSRI_TRY(tsri_context_check(context));
    return tsri_context_agree(context, purpose, status, hash,
                              "the call, the checkpoint, the options or the list of tensors; every "
                              "rank gives the whole list, in one order");
}

tsr_status tsri_ranks_vote(tsr_context *context, tsr_status status)
{
    return tsri_ranks_agree(context, status, 0);
}

static void add_records(void *earlier, const void *later)
{
    uint64_t sums[RECORD_VALUES];
    uint64_t terms[RECORD_VALUES];
    memcpy(sums, earlier, sizeof sums);
    memcpy(terms, later, sizeof terms);
    for (size_t i = 0; i < RECORD_VALUES; i++)
        sums[i] += terms[i];
    memcpy(earlier, sums, sizeof sums);
}

static void raise_records(void *earlier, const void *later)
{
    uint32_t maxima[2 * RECORD_VALUES];
    uint32_t terms[2 * RECORD_VALUES];
    memcpy(maxima, earlier, sizeof maxima);
    memcpy(terms, later, sizeof terms);
    for (size_t i = 0; i < TSRI_COUNT(maxima); i++)
        maxima[i] = TSRI_MAX(maxima[i], terms[i]);
    memcpy(earlier, maxima, sizeof maxima);
}

static tsr_status reduce(tsr_context *context, char *values, size_t bytes,
                         void (*combine)(void *earlier, const void *later))
{
    TSRI_LOCK(context);
    tsri_control control = all_ranks(context);
    for (size_t at = 0, part; at < bytes; at += part) {
        uint64_t record[RECORD_VALUES] = {0};
        part = TSRI_MIN(bytes - at, sizeof record);
        memcpy(record, values + at, part);
        TSRI_TRY(tsri_control_reduce(&control, record, sizeof record, combine));
        memcpy(values + at, record, part);
    }
    return TSR_OK;
}

tsr_status tsri_ranks_sum(tsr_context *context, size_t count, uint64_t *values)
{
    return reduce(context, (char *)values, count * sizeof *values, add_records);
}

tsr_status tsri_ranks_max(tsr_context *context, size_t count, uint32_t *values)
{
    return reduce(context, (char *)values, count * sizeof *values, raise_records);
}

tsr_status tsri_ranks_hear_first(tsr_context *context, void *data, size_t bytes)
{
    TSRI_LOCK(context);
    tsri_control control = all_ranks(context);
    return tsri_control_broadcast(&control, 0, data, bytes);
}
