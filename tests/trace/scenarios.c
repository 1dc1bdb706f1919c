#include "trace/scenarios.h"

#include <string.h>
#include <unistd.h>

#include "base/integer.h"
#include "trace/dump.h"

enum {
    SIZE = 4,
    PLAN = 0xabc,
    TIMEOUT_US = 2000
};

typedef enum group_id {
    WORLD,
    ROW,   /* Ranks 0, 1 or 2, 3. */
    COLUMN /* Ranks 0, 2 or 1, 3. */
} group_id;

struct job {
    tsri_recorder recorders[SIZE];
    tsri_trace_group groups[SIZE][3];
    tsri_ticket last[SIZE];
    const char *silent; /* Ranks that leave no dump. */
};

/* A set of ranks is a string of digits. */
#define ALL "0123"

static bool has(const char *ranks, int rank)
{
    return strchr(ranks, '0' + rank);
}

static void issue(job *j, const char *ranks, group_id group, uint64_t plan, tsri_trace_op op,
                  int64_t count, tsr_dtype dtype)
{
    for (; *ranks; ranks++) {
        int rank = *ranks - '0';
        int64_t uneven = op == TSRI_TRACE_ALL_GATHER || op == TSRI_TRACE_GATHER ? rank : count;
        j->last[rank] =
            tsri_record_collective(&j->recorders[rank], &j->groups[rank][group], plan,
                                   op == TSRI_TRACE_AGREE ? TSRI_NO_STEP : 0,
                                   (tsri_trace_collective){op, dtype, dtype, uneven, count});
    }
}

static void agree(job *j, const char *ranks, uint64_t plan)
{
    issue(j, ranks, WORLD, plan, TSRI_TRACE_AGREE, 0, TSR_DTYPE_NONE);
}

static void reduce(job *j, const char *ranks, group_id group, int64_t count)
{
    issue(j, ranks, group, PLAN, TSRI_TRACE_ALL_REDUCE, count, TSR_F32);
}

static void reduce_twice(job *j, const char *ranks, int64_t first_count)
{
    for (; *ranks; ranks++) {
        int rank = *ranks - '0';
        tsri_batch batch;
        tsri_batch_open(&j->recorders[rank], &j->groups[rank][WORLD], PLAN, 0, &batch);
        for (int64_t count = first_count, i = 0; i < 2; i++, count = 5)
            tsri_batch_collective(&batch, (tsri_trace_collective){TSRI_TRACE_ALL_REDUCE, TSR_I8,
                                                                  TSR_I8, count, count});
        j->last[rank] = tsri_batch_close(&batch);
    }
}

/* The part of `ranks` in an exchange where each of `senders` sends to each other of `receivers`. */
static void exchange(job *j, const char *ranks, uint64_t plan, const char *senders,
                     const char *receivers)
{
    for (; *ranks; ranks++) {
        int rank = *ranks - '0';
        tsri_batch batch;
        tsri_batch_open(&j->recorders[rank], &j->groups[rank][WORLD], plan, 1, &batch);
        for (int peer = 0; peer < SIZE; peer++) {
            if (peer != rank && has(senders, rank) && has(receivers, peer))
                tsri_batch_send(&batch, peer, 10 + rank, TSR_BF16);
            if (peer != rank && has(senders, peer) && has(receivers, rank))
                tsri_batch_receive(&batch, peer, 10 + peer, TSR_BF16);
        }
        j->last[rank] = tsri_batch_close(&batch);
    }
}

static void finish(job *j, const char *ranks)
{
    for (; *ranks; ranks++)
        tsri_record_completed(&j->recorders[*ranks - '0'], &j->last[*ranks - '0']);
}

/* `awaited` is a rank, or -1. */
static void stop(job *j, const char *ranks, tsr_status status, int awaited)
{
    for (; *ranks; ranks++)
        tsri_record_failure(&j->recorders[*ranks - '0'], status, tsr_status_name(status),
                            awaited >= 0, &awaited);
}

/* Uneven sizes, and exchanges that some ranks skip, so that their p2p numbers drift apart. */
static void healthy(job *j)
{
    for (int round = 0; round < 3; round++) {
        agree(j, ALL, PLAN);
        finish(j, ALL);
        issue(j, ALL, WORLD, PLAN, TSRI_TRACE_ALL_GATHER, 6, TSR_F64);
        finish(j, ALL);
        exchange(j, ALL, PLAN, "0", "13");
        finish(j, ALL);
        reduce(j, ALL, round % 2 ? ROW : COLUMN, 8);
        finish(j, ALL);
        exchange(j, ALL, PLAN, ALL, ALL);
        finish(j, ALL);
        reduce_twice(j, ALL, 3);
        finish(j, ALL);
    }
}

static void with_roots(job *j)
{
    for (tsri_trace_op op = TSRI_TRACE_REDUCE; op <= TSRI_TRACE_SCATTER; op++) {
        issue(j, ALL, WORLD, 0, op, 6, TSR_F64);
        finish(j, ALL);
    }
}

static void other_plan(job *j)
{
    agree(j, "013", PLAN);
    agree(j, "2", PLAN + 2);
    finish(j, ALL);
    stop(j, ALL, TSR_ERR_MISMATCH, -1);
}

static void other_size(job *j)
{
    reduce(j, "023", WORLD, 8);
    reduce(j, "1", WORLD, 9);
}

static void other_collective(job *j)
{
    reduce(j, "012", WORLD, 8);
    issue(j, "3", WORLD, PLAN, TSRI_TRACE_ALL_GATHER, 8, TSR_F32);
}

static void other_dtype_without_majority(job *j)
{
    reduce(j, "0", ROW, 8);
    issue(j, "1", ROW, PLAN, TSRI_TRACE_ALL_REDUCE, 8, TSR_I32);
}

static void other_size_in_batch(job *j)
{
    reduce_twice(j, "123", 3);
    reduce_twice(j, "0", 4);
}

static void other_exchange(job *j)
{
    exchange(j, "023", PLAN, ALL, ALL);
    exchange(j, "1", PLAN + 2, ALL, ALL);
}

static void skipped_collective(job *j)
{
    reduce(j, "013", WORLD, 8);
    stop(j, "013", TSR_ERR_TIMEOUT, 2);
}

static void skipped_exchange(job *j)
{
    exchange(j, "123", PLAN, ALL, ALL);
}

static void unreceived_send(job *j)
{
    exchange(j, "0", PLAN, "0", "3");
    finish(j, "0");
}

static void chain_to_killed_rank(job *j)
{
    reduce(j, "2", ROW, 8);
    reduce(j, "0", COLUMN, 8);
    stop(j, "0", TSR_ERR_TIMEOUT, 2);
    stop(j, "2", TSR_ERR_TIMEOUT, 3);
    j->silent = "13";
}

static void bystander_without_dump(job *j)
{
    reduce(j, "03", WORLD, 8);
    stop(j, "03", TSR_ERR_TIMEOUT, 2);
    j->silent = "12";
}

static void late_rank(job *j)
{
    reduce(j, "023", WORLD, 8);
    stop(j, "023", TSR_ERR_TIMEOUT, 1);
    usleep(TIMEOUT_US);
    reduce(j, "1", WORLD, 8);
    stop(j, "1", TSR_ERR_TIMEOUT, 0);
}

static void stalled_rank(job *j)
{
    reduce(j, ALL, WORLD, 8);
    usleep(TIMEOUT_US);
    stop(j, "012", TSR_ERR_TIMEOUT, 3);
}

static void crossed_order(job *j)
{
    reduce(j, "03", ROW, 8);
    reduce(j, "12", COLUMN, 8);
}

static void cut_link(job *j)
{
    j->recorders[0].timeout_ms = j->recorders[2].timeout_ms = 60000;
    exchange(j, ALL, PLAN, "02", "02");
    usleep(TIMEOUT_US);
    stop(j, "0", TSR_ERR_TIMEOUT, 2);
    stop(j, "2", TSR_ERR_TIMEOUT, 0);
}

static void own_failure(job *j)
{
    agree(j, "023", PLAN);
    agree(j, "1", 0);
    finish(j, ALL);
    stop(j, "1", TSR_ERR_NOMEM, -1);
    stop(j, "023", TSR_ERR_PEER, -1);
}

const scenario scenarios[] = {
    {"healthy", healthy, NULL, {"Dumps from 4 of 4 ranks", "Nothing is wrong"}},
    {"with_roots", with_roots, NULL, {"Nothing is wrong"}},
    {"other_plan",
     other_plan,
     "[2]",
     {"rank 2 issued agreement #10 of ranks 0-3 (plan 0000000000000abe) where ranks 0, 1, 3 issued",
      "ranks 0-3 got the error \"ranks disagree\""}},
    {"other_size", other_size, "[1]", {"rank 1 issued all_reduce #10 of ranks 0-3 (9 f32, step 0"}},
    {"other_collective", other_collective, "[3]", {"rank 3 issued all_gather #10"}},
    {"other_dtype_without_majority", other_dtype_without_majority, "[0, 1]", {"(8 i32", "(8 f32"}},
    {"other_size_in_batch", other_size_in_batch, "[0]", {"rank 0 issued all_reduce #10", "(4 i8"}},
    {"other_exchange", other_exchange, "[1]", {"step 1 of plan 0000000000000abe) where rank"}},
    {"skipped_collective",
     skipped_collective,
     "[2]",
     {"rank 2 never issued all_reduce #10", "ranks 0, 1, 3 waited for rank 2 in all_reduce #10"}},
    {"skipped_exchange",
     skipped_exchange,
     "[0]",
     {"rank 0 never issued an exchange (step 1", "ranks 1-3 waited for rank 0"}},
    {"unreceived_send", unreceived_send, "[3]", {"rank 3 never issued receive #7 from rank 0"}},
    {"chain_to_killed_rank",
     chain_to_killed_rank,
     "[3]",
     {"rank 3 held up all_reduce #2 of ranks 2, 3", "rank 0 waited for rank 2 in all_reduce #3"}},
    {"bystander_without_dump", bystander_without_dump, "[2]", {"rank 1 left no usable dump\n"}},
    {"late_rank", late_rank, "[1]", {"rank 1 reached all_reduce #10", "only after"}},
    {"stalled_rank", stalled_rank, "[3]", {"rank 3 issued all_reduce #10", "stopped driving"}},
    {"crossed_order", crossed_order, "[0, 1, 2, 3]", {"rank 1 waited for rank 3", "in a cycle"}},
    {"cut_link", cut_link, "[0, 2]", {"rank 0 waited for rank 2 in an exchange", "the link"}},
    {"own_failure", own_failure, "[1]", {"rank 1 failed with \"out of memory\""}},
};
const size_t scenario_count = TSRI_COUNT(scenarios);

tsr_status scenario_dump(const scenario *played, int entries, const char *directory)
{
    static const int rows[2][2] = {{0, 1}, {2, 3}};
    static const int columns[2][2] = {{0, 2}, {1, 3}};
    job j = {.silent = ""};
    for (int rank = 0; rank < SIZE; rank++) {
        tsri_recorder *recorder = &j.recorders[rank];
        TSRI_TRY(tsri_recorder_init(recorder, rank, SIZE, entries, TIMEOUT_US * 1e-6));
        recorder->job = (uint64_t)(played - scenarios);
        tsri_recorder_add_group(recorder, SIZE, NULL, &j.groups[rank][WORLD]);
        tsri_recorder_add_group(recorder, 2, rows[rank / 2], &j.groups[rank][ROW]);
        tsri_recorder_add_group(recorder, 2, columns[rank % 2], &j.groups[rank][COLUMN]);
    }
    healthy(&j);
    played->play(&j);
    tsr_status status = TSR_OK;
    for (int rank = 0; rank < SIZE; rank++) {
        if (status == TSR_OK && !has(j.silent, rank))
            status = tsri_recorder_dump(&j.recorders[rank], directory);
        tsri_recorder_finish(&j.recorders[rank]);
    }
    return status;
}
