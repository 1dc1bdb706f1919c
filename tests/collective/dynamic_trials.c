#include "collective/dynamic_trials.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/status.h"
#include "collective/scenarios.h"
#include "support/effort.h"

enum {
    MOST_RANKS = 256,
    MOST_TRIALS = 4,
    MARGIN = 32,
    BLANK = 0x7777
};

/* One trial on one rank. Its two buffers lie in one allocation, with margins. */
typedef struct attempt {
    dynamic_trial trial;
    int rank;
    int size;
    int64_t sent[MOST_RANKS];
    int64_t received[MOST_RANKS];
    int64_t discovered[MOST_RANKS];
    int64_t output_start;
    size_t bytes;
    uint16_t *wanted;
    uint16_t *data;
} attempt;

static int64_t block_length(const attempt *a, int from, int to)
{
    const dynamic_trial *t = &a->trial;
    bool turned = t->kind == COUNTS_REVERSED || (t->kind == COUNTS_SYMMETRIC && from > to) ||
                  (t->kind == COUNTS_LOPSIDED && to == 0);
    int pair = turned ? to * a->size + from : from * a->size + to;
    uint64_t draw = tsri_hash(tsri_hash(0, (uint64_t)t->step), (uint64_t)pair);
    if (t->kind == COUNTS_EVEN || (t->fault && from == 0))
        return t->most;
    if (t->kind == COUNTS_SYMMETRIC || t->kind == COUNTS_LOPSIDED)
        return t->most - (int64_t)(draw % (uint64_t)(t->most / 4 + 1));
    return draw % 4 ? (int64_t)(draw / 4 % (uint64_t)(t->most + 1)) : 0;
}

static int64_t total_for(const attempt *a, int to)
{
    int64_t total = 0;
    for (int from = 0; from < a->size; from++)
        total += block_length(a, from, to);
    return total;
}

size_t dynamic_trial_shorter_bytes(const tsr_group *group, const dynamic_trial *trial)
{
    const attempt a = {*trial, tsr_group_rank(group), .size = tsr_group_size(group)};
    int64_t sent = 0;
    for (int to = 0; to < a.size; to++)
        sent += block_length(&a, a.rank, to);
    return (size_t)TSRI_MIN(sent, total_for(&a, a.rank)) * sizeof(uint16_t);
}

/* Returns the end of the block. */
static uint16_t *write_block(const attempt *a, int from, int to, uint16_t *at)
{
    uint64_t seed = tsri_hash((uint64_t)a->trial.step, (uint64_t)from << 16 | (uint64_t)to);
    int64_t length = block_length(a, from, to);
    for (int64_t i = 0; i < length; i++)
        *at++ = (uint16_t)(((uint64_t)i + seed) * 0x9e3779b97f4a7c15U >> 48);
    return at;
}

static tsr_status start(const trial_rank *rank, tsr_group *group, attempt *a)
{
    const dynamic_trial *t = &a->trial;
    int64_t room = a->size * t->most + MARGIN;
    bool in_place = t->in_place >> a->rank % 2 & 1;
    a->output_start = MARGIN + (in_place ? 0 : room);
    a->bytes = (size_t)(a->output_start + room) * sizeof(uint16_t);
    a->wanted = malloc(2 * a->bytes);
    a->data = rank->memory->allocate(a->bytes);
    if (!a->wanted || !a->data)
        return tsri_fail(TSR_ERR_NOMEM, "no memory for a trial");
    memset(a->wanted, BLANK & 0xff, a->bytes);
    uint16_t *at = a->wanted + MARGIN;
    for (int peer = 0; peer < a->size; peer++) {
        at = write_block(a, a->rank, peer, at);
        a->sent[peer] = block_length(a, a->rank, peer);
        a->received[peer] = block_length(a, peer, a->rank);
    }
    rank->memory->copy(a->data, a->wanted, a->bytes);

    tsr_collective_opts opts = {sizeof opts, .counts = t->kind == COUNTS_EVEN ? NULL : a->sent,
                                .stream = rank->stream, .memory = rank->memory->kind,
                                .unchecked = t->unchecked};
    count_fault fault = a->rank == a->size - 1 ? t->fault : FAULT_NONE;
    if (t->kind == COUNTS_DISCOVERED) {
        opts.discovered_counts = a->discovered;
        opts.capacity = t->tight || fault ? total_for(a, a->rank) - (fault == FAULT_CAPACITY)
                                          : a->size * t->most;
    } else if (opts.counts) {
        a->received[0] = fault == FAULT_COUNT ? 0 : a->received[0];
        opts.receive_counts = a->received;
    }
    return tsr_all_to_all(group, a->data + MARGIN, a->data + a->output_start, t->most, TSR_U16,
                          &opts);
}

static tsr_status verify(const trial_rank *rank, attempt *a, bool moved)
{
    const dynamic_trial *t = &a->trial;
    char *found = (char *)a->wanted + a->bytes;
    uint16_t *at = a->wanted + a->output_start;
    for (int from = 0; moved && from < a->size; from++)
        at = write_block(a, from, a->rank, at);
    rank->memory->copy(found, a->data, a->bytes);
    bool counted = t->kind != COUNTS_DISCOVERED ||
                   !memcmp(a->discovered, a->received, (size_t)a->size * sizeof(int64_t));
    if (counted && !memcmp(found, a->wanted, a->bytes))
        return TSR_OK;
    return tsri_fail(TSR_ERR_SYSTEM, "rank %d of %d has wrong %s: kind %d, step %d, in place %u",
                     a->rank, a->size, counted ? "data" : "counts", t->kind, t->step, t->in_place);
}

static tsr_status expect_fault(const attempt *a, tsr_status status)
{
    char text[128];
    long long total = total_for(a, a->size - 1);
    if (a->trial.fault == FAULT_CAPACITY)
        (void)snprintf(text, sizeof text, "would receive %lld element(s), and its capacity is %lld",
                       total, total - 1);
    else
        (void)snprintf(text, sizeof text, "(counts[%d]), which expects 0 (receive_counts[0])",
                       a->size - 1);
    if (status == TSR_ERR_MISMATCH && strstr(tsr_last_error(), text))
        return TSR_OK;
    return tsri_fail(TSR_ERR_SYSTEM, "wanted \"%s\", and got %s: %s", text, tsr_status_name(status),
                     tsr_last_error());
}

tsr_status dynamic_trials_run(const trial_rank *rank, tsr_group *group, int count,
                              const dynamic_trial *trials)
{
    attempt attempts[MOST_TRIALS];
    const attempt *faulty = NULL;
    int started = 0;
    tsr_status status = tsr_coalesce_begin(group);
    for (; started < count && status == TSR_OK; started++) {
        attempt *a = &attempts[started];
        *a = (attempt){trials[started], tsr_group_rank(group), .size = tsr_group_size(group)};
        faulty = a->trial.fault ? a : faulty;
        status = start(rank, group, a);
    }
    tsr_status ended = tsr_coalesce_end(group);
    if (status == TSR_OK)
        status = faulty ? expect_fault(faulty, ended) : ended;
    for (attempt *a = attempts; a < attempts + started; a++) {
        status = status == TSR_OK ? verify(rank, a, !faulty) : status;
        rank->memory->release(a->data);
        free(a->wanted);
    }
    return status;
}

static tsr_status try_changing_counts(const trial_rank *rank, tsr_group *group)
{
    static const int64_t lengths[] = {40, 0, 3, 900, 150000, 1};
    for (int step = 0; step < (int)TSRI_COUNT(lengths); step++) {
        int64_t most = lengths[step] / (lengths[step] > 1000 ? (tsr_group_size(group) + 2) / 3 : 1);
        const dynamic_trial trials[] = {
            {COUNTS_DISCOVERED, step, most, step % 4, .tight = step % 2},
            {COUNTS_REVERSED, step, most, (step + 1) % 4, .unchecked = step % 3 == 2},
            {COUNTS_DISCOVERED, step + 100, 7, .tight = step % 3}};
        TSRI_TRY(dynamic_trials_run(rank, group, 1, &trials[0]));
        TSRI_TRY(dynamic_trials_run(rank, group, 1, &trials[1]));
        TSRI_TRY(dynamic_trials_run(rank, group, TSRI_COUNT(trials), trials));
    }
    return TSR_OK;
}

/* Each fault comes twice, since the first call of a shape also votes. */
static tsr_status try_faults(const trial_rank *rank, tsr_group *group)
{
    for (int step = 0; step < 2; step++) {
        const dynamic_trial trials[] = {
            {COUNTS_DISCOVERED, step, 50, 2, .fault = FAULT_CAPACITY},
            {COUNTS_DISCOVERED, step, 60, .fault = FAULT_NONE},
            {COUNTS_REVERSED, step, 50, 1, .fault = FAULT_COUNT},
        };
        for (size_t i = 0; i < TSRI_COUNT(trials); i++)
            TSRI_TRY(dynamic_trials_run(rank, group, 1, &trials[i]));
        TSRI_TRY(dynamic_trials_run(rank, group, 2, trials));
        TSRI_TRY(dynamic_trials_run(rank, group, 2, trials + 1));
    }
    return TSR_OK;
}

/* Long enough for two rounds of slices. The stand-ins for a device are slow, so it gets only those
 * in which some ranks need slices and others do not. */
static tsr_status try_slices(const trial_rank *rank, tsr_group *group)
{
    bool on_host = rank->memory->kind == TSR_MEMORY_HOST;
    if (!on_host && test_is_shortened())
        return TSR_OK;
    int64_t most = (on_host ? 4 << 20 : 16 << 20) / 4 + 1001;
    const dynamic_trial trials[] = {{COUNTS_EVEN, 0, most, .in_place = 0},
                                    {COUNTS_SYMMETRIC, 1, most * 4 / 3, .in_place = 3},
                                    {COUNTS_EVEN, 2, most, .in_place = 1},
                                    {COUNTS_LOPSIDED, 3, most * 4 / 3, .in_place = 3}};
    for (size_t i = on_host ? 0 : 2; i < TSRI_COUNT(trials); i++)
        TSRI_TRY(dynamic_trials_run(rank, group, 1, &trials[i]));
    return on_host ? dynamic_trials_run(rank, group, TSRI_COUNT(trials), trials) : TSR_OK;
}

tsr_status try_dynamic_all_to_alls(const trial_rank *rank)
{
    const int sizes[] = {1, 3, TSRI_MIN(tsr_context_size(rank->context), MOST_RANKS)};
    for (size_t i = 0; i < TSRI_COUNT(sizes); i++) {
        tsr_group *group;
        TSRI_TRY(collective_group_of_last(rank->context, sizes[i], &group));
        if (group)
            TSRI_TRY(try_changing_counts(rank, group));
        if (group && sizes[i] > 1)
            TSRI_TRY(try_faults(rank, group));
        if (group && i == 1)
            TSRI_TRY(try_slices(rank, group));
    }
    return TSR_OK;
}
