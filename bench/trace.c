/* What the flight recorder costs, beside one clock_gettime() call. */
#include <stdio.h>

#include "base/clock.h"
#include "base/integer.h"
#include "trace/recorder.h"

enum {
    SIZE = 8,
    REPEATS = 200000,
    TRIALS = 7
};

typedef void (*workload)(tsri_recorder *recorder, tsri_trace_group *group);

static const tsri_trace_collective gather = {TSRI_TRACE_ALL_GATHER, TSR_F32, TSR_F32, 128, 1024};

static void read_clock(tsri_recorder *recorder, tsri_trace_group *group)
{
    (void)recorder, (void)group, (void)tsri_now_ns();
}

static void record_only(tsri_recorder *recorder, tsri_trace_group *group)
{
    tsri_record_collective(recorder, group, 1, 0, gather);
}

static void record_and_complete(tsri_recorder *recorder, tsri_trace_group *group)
{
    tsri_ticket ticket = tsri_record_collective(recorder, group, 1, 0, gather);
    tsri_record_completed(recorder, &ticket);
}

static void exchange(tsri_recorder *recorder, tsri_trace_group *group)
{
    tsri_batch batch;
    tsri_batch_open(recorder, group, 1, 0, &batch);
    for (int peer = 1; peer < SIZE; peer++) {
        tsri_batch_send(&batch, peer, 128, TSR_F32);
        tsri_batch_receive(&batch, peer, 128, TSR_F32);
    }
    tsri_ticket ticket = tsri_batch_close(&batch);
    tsri_record_completed(recorder, &ticket);
}

static double best_ns_per_entry(workload run, tsri_recorder *recorder, tsri_trace_group *group)
{
    double best = 1e9;
    for (int trial = 0; trial < TRIALS; trial++) {
        int64_t before = recorder->recorded;
        int64_t start = tsri_now_ns();
        for (int i = 0; i < REPEATS; i++)
            run(recorder, group);
        double ns = (double)(tsri_now_ns() - start);
        best = TSRI_MIN(best, ns / (double)TSRI_MAX(recorder->recorded - before, REPEATS));
    }
    return best;
}

int main(void)
{
    static const struct {
        const char *name;
        workload run;
    } rows[] = {
        {"collective, recorded", record_only},
        {"collective, recorded and completed", record_and_complete},
        {"exchange with 7 peers (15 entries), likewise", exchange},
    };
    tsri_recorder recorder;
    tsri_trace_group group;
    if (tsri_recorder_init(&recorder, 0, SIZE, 0, 600) != TSR_OK) {
        (void)fprintf(stderr, "%s\n", tsr_last_error());
        return 1;
    }
    tsri_recorder_add_group(&recorder, SIZE, NULL, &group);
    double clock_ns = best_ns_per_entry(read_clock, &recorder, &group);
    printf("%-46s %9s %16s\n", "", "ns/entry", "/ clock_gettime");
    for (size_t i = 0; i < TSRI_COUNT(rows); i++) {
        double ns = best_ns_per_entry(rows[i].run, &recorder, &group);
        printf("%-46s %9.1f %16.2f\n", rows[i].name, ns, ns / clock_ns);
    }
    tsri_recorder_finish(&recorder);
    return 0;
}
