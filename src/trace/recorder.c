#include "trace/recorder.h"

#include <pthread.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/integer.h"
#include "base/memory.h"

/* An operation reads the time twice; clock_gettime() would be most of its cost. */
static uint64_t ticks_now(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return (uint64_t)tsri_now_ns();
#endif
}

static int64_t time_of_day_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

tsri_trace_clock tsri_recorder_clock(const tsri_recorder *recorder)
{
    tsri_trace_clock clock = {recorder->first_tick, recorder->first_ns, time_of_day_ns(), 0};
    uint64_t now = ticks_now();
    if (now > clock.first_tick && clock.now_ns > clock.first_ns)
        clock.ns_per_tick =
            (double)(clock.now_ns - clock.first_ns) / (double)(now - clock.first_tick);
    return clock;
}

int64_t tsri_trace_clock_ns(const tsri_trace_clock *clock, uint64_t ticks)
{
    if (!ticks)
        return 0;
    uint64_t elapsed = ticks > clock->first_tick ? ticks - clock->first_tick : 0;
    double ns = (double)elapsed * clock->ns_per_tick;
    return clock->first_ns + (int64_t)TSRI_MIN(ns, (double)(clock->now_ns - clock->first_ns));
}

tsr_status tsri_recorder_init(tsri_recorder *recorder, int rank, int size, int entries,
                              double timeout_seconds)
{
    *recorder = (tsri_recorder){
        .capacity = entries ? entries : TSRI_TRACE_DEFAULT_ENTRIES,
        .rank = rank,
        .size = size,
        .timeout_ms = (int64_t)(TSRI_MIN(timeout_seconds, 1e12) * 1000),
        .first_ns = time_of_day_ns(),
    };
    recorder->first_tick = ticks_now();
    if (entries < 0 || entries > TSRI_TRACE_MAX_ENTRIES)
        return tsri_fail(TSR_ERR_INVALID, "trace_entries is %d; it must be from 0 to %d", entries,
                         TSRI_TRACE_MAX_ENTRIES);
    recorder->ring = tsri_calloc((size_t)recorder->capacity, sizeof *recorder->ring);
    recorder->next = recorder->ring;
    recorder->pairs = tsri_calloc((size_t)size, sizeof *recorder->pairs);
    if (!recorder->ring || !recorder->pairs)
        return TSR_ERR_NOMEM;
    /* A page fault takes as long as ten short collectives, so none is left for them to meet. */
    for (int64_t i = 0; i < TSRI_MIN(recorder->capacity, TSRI_TRACE_DEFAULT_ENTRIES); i++)
        recorder->ring[i].peer = -1;
    return TSR_OK;
}

void tsri_recorder_finish(tsri_recorder *recorder)
{
    free(recorder->ring);
    free(recorder->pairs);
    *recorder = (tsri_recorder){0};
}

static uint64_t group_name(int world_size, int size, const int *members)
{
    uint64_t hash = 0;
    bool is_world = size == world_size;
    for (int i = 0; i < size; i++) {
        int member = members ? members[i] : i;
        hash = tsri_hash(hash, (uint64_t)member);
        is_world = is_world && member == i;
    }
    return is_world ? 0 : hash | 1;
}

void tsri_recorder_add_group(tsri_recorder *recorder, int size, const int *members,
                             tsri_trace_group *group)
{
    *group = (tsri_trace_group){
        .next = recorder->groups,
        .members = members,
        .size = size,
        .id = recorder->groups ? recorder->groups->id + 1 : 0,
        .name = group_name(recorder->size, size, members),
        .last_enqueued = -1,
        .last_started = -1,
        .last_completed = -1,
    };
    recorder->groups = group;
}

/* Overwrites the oldest entry with what the batch's entries share and the group's counters. */
static inline tsri_trace_entry *append(const tsri_batch *batch, tsri_trace_op op)
{
    tsri_recorder *recorder = batch->recorder;
    const tsri_trace_group *group = batch->group;
    tsri_trace_entry *entry = recorder->next;
    recorder->next = entry + 1 == recorder->ring + recorder->capacity ? recorder->ring : entry + 1;
    recorder->recorded++;

    entry->group = group;
    entry->collective_seq_id = group->collective_seq_id;
    entry->p2p_seq_id = group->p2p_seq_id;
    entry->op_id = group->op_id;
    entry->plan_hash = batch->plan_hash;
    entry->input_count = entry->output_count = entry->pair_seq_id = 0;
    entry->created = batch->created;
    entry->started = entry->completed = 0;
    entry->thread = batch->thread;
    entry->peer = -1;
    entry->step = batch->step;
    entry->op = (uint8_t)op;
    entry->input_dtype = entry->output_dtype = TSR_DTYPE_NONE;
    entry->is_p2p = batch->is_p2p;
    entry->is_member = false;
    return entry;
}

/* The first member takes the batch's one sequence number; every member takes an op_id. */
static inline tsri_trace_entry *append_member(tsri_batch *batch, tsri_trace_collective what,
                                              bool is_p2p)
{
    tsri_trace_group *group = batch->group;
    if (!batch->created) {
        batch->created = ticks_now();
        batch->thread = (uint64_t)pthread_self();
        batch->is_p2p = is_p2p;
        if (is_p2p)
            group->p2p_seq_id++;
        else
            group->last_enqueued = ++group->collective_seq_id;
    }
    group->op_id++;
    tsri_trace_entry *entry = append(batch, what.op);
    entry->input_count = what.input_count;
    entry->output_count = what.output_count;
    entry->input_dtype = (uint8_t)what.input_dtype;
    entry->output_dtype = (uint8_t)what.output_dtype;
    entry->is_member = true;
    return entry;
}

static tsri_ticket ticket_for(const tsri_batch *batch, tsri_trace_entry *entry)
{
    return (tsri_ticket){batch->group, entry, batch->recorder->recorded - 1,
                         batch->is_p2p ? 0 : batch->group->collective_seq_id};
}

void tsri_batch_open(tsri_recorder *recorder, tsri_trace_group *group, uint64_t plan_hash, int step,
                     tsri_batch *batch)
{
    *batch =
        (tsri_batch){.recorder = recorder, .group = group, .plan_hash = plan_hash, .step = step};
}

void tsri_batch_collective(tsri_batch *batch, tsri_trace_collective collective)
{
    append_member(batch, collective, false);
}

void tsri_batch_send(tsri_batch *batch, int peer, int64_t count, tsr_dtype dtype)
{
    tsri_trace_entry *entry = append_member(
        batch, (tsri_trace_collective){TSRI_TRACE_SEND, dtype, dtype, count, count}, true);
    entry->peer = peer;
    entry->pair_seq_id = ++batch->recorder->pairs[peer].sends;
}

void tsri_batch_receive(tsri_batch *batch, int peer, int64_t count, tsr_dtype dtype)
{
    tsri_trace_entry *entry = append_member(
        batch, (tsri_trace_collective){TSRI_TRACE_RECEIVE, dtype, dtype, count, count}, true);
    entry->peer = peer;
    entry->pair_seq_id = ++batch->recorder->pairs[peer].receives;
}

tsri_ticket tsri_batch_close(tsri_batch *batch)
{
    if (!batch->created)
        return (tsri_ticket){0};
    return ticket_for(batch, append(batch, TSRI_TRACE_COALESCED));
}

tsri_ticket tsri_record_collective(tsri_recorder *recorder, tsri_trace_group *group,
                                   uint64_t plan_hash, int step, tsri_trace_collective collective)
{
    tsri_batch alone;
    tsri_batch_open(recorder, group, plan_hash, step, &alone);
    tsri_trace_entry *entry = append_member(&alone, collective, false);
    entry->is_member = false;
    return ticket_for(&alone, entry);
}

static bool still_in_ring(const tsri_recorder *recorder, const tsri_ticket *ticket)
{
    return ticket->entry && recorder->recorded - ticket->record_id <= recorder->capacity;
}

void tsri_record_completed(tsri_recorder *recorder, const tsri_ticket *ticket)
{
    if (ticket->collective_seq_id) {
        tsri_trace_group *group = ticket->group;
        group->last_started = TSRI_MAX(group->last_started, ticket->collective_seq_id);
        group->last_completed = ticket->collective_seq_id;
    }
    if (!still_in_ring(recorder, ticket))
        return;
    ticket->entry->completed = ticks_now();
    ticket->entry->started = ticket->entry->created;
}

void tsri_record_stuck(tsri_recorder *recorder)
{
    const tsri_ticket *ticket = &recorder->on_device;
    int64_t number = ticket->collective_seq_id;
    if (number && ticket->group->last_completed == number)
        ticket->group->last_completed = number > 1 ? number - 1 : -1;
    if (still_in_ring(recorder, ticket))
        ticket->entry->completed = 0;
}

void tsri_record_failure(tsri_recorder *recorder, tsr_status status, const char *message,
                         int awaited_count, const int *awaited)
{
    tsri_trace_failure *failure = &recorder->failure;
    if (failure->status != TSR_OK && failure->recorded == recorder->recorded)
        return;
    failure->status = status;
    failure->recorded = recorder->recorded;
    failure->time = ticks_now();
    failure->awaited_count = TSRI_MIN(awaited_count, TSRI_TRACE_MAX_AWAITED);
    for (int i = 0; i < failure->awaited_count; i++)
        failure->awaited[i] = awaited[i];
    (void)snprintf(failure->message, sizeof failure->message, "%s", message);
}
