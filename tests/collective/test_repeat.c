/* A plain call that is made again skips its checks, and must still act as if it had made them. */
#include "base/integer.h"
#include "collective/compiled.h"
#include "overlap/ranks.h"
#include "support/table.h"
#include "support/thread_transport.h"

enum {
    RANKS = 3,
    COUNT = 4,
    ALL = RANKS * COUNT
};

static _Thread_local int checked; /* Calls that were run with all their checks. */
static _Thread_local int votes;

/* The linker's --wrap sends calls through these. */
__typeof__(tsri_calls_run) __real_tsri_calls_run, __wrap_tsri_calls_run;
__typeof__(tsri_agree_on_calls) __real_tsri_agree_on_calls, __wrap_tsri_agree_on_calls;

tsr_status __wrap_tsri_calls_run(tsr_group *group)
{
    checked++;
    return __real_tsri_calls_run(group);
}

tsr_status __wrap_tsri_agree_on_calls(const tsr_group *group, const tsri_compiled *compiled,
                                      tsr_status status)
{
    votes++;
    return __real_tsri_agree_on_calls(group, compiled, status);
}

/* Whether the counts have grown by this much since it was last asked. */
static bool cost(int more_checked, int more_votes)
{
    bool right = checked == more_checked && votes == more_votes;
    checked = votes = 0;
    return right;
}

static void fill(int32_t *values, int count, int32_t first)
{
    for (int i = 0; i < count; i++)
        values[i] = first + i;
}

static void sum_into(tsr_group *group, int32_t *input, int32_t *output,
                     const tsr_collective_opts *opts)
{
    fill(input, COUNT, tsr_group_rank(group));
    require_ok(tsr_all_reduce(group, input, output, COUNT, TSR_I32, TSR_SUM, opts));
    require(is_ramp(output, COUNT, RANKS * (RANKS - 1) / 2, RANKS));
}

static void sum(tsr_group *group, const tsr_collective_opts *opts)
{
    int32_t input[COUNT];
    int32_t output[COUNT] = {0};
    sum_into(group, input, output, opts);
}

/* A refusal is local, so every rank then goes on. */
static void bad_buffers(tsr_group *group)
{
    int32_t room[3 * COUNT];
    int32_t *middle = room + COUNT;
    sum_into(group, room, middle, NULL);
    sum_into(group, room, room, NULL);
    require(cost(2, 1));
    for (int gap = 1 - COUNT; gap < COUNT; gap++)
        if (gap)
            require_refused(
                tsr_all_reduce(group, middle + gap, middle, COUNT, TSR_I32, TSR_SUM, NULL),
                TSR_ERR_INVALID, "the buffers overlap");
    require_refused(tsr_all_reduce(group, NULL, room, COUNT, TSR_I32, TSR_SUM, NULL),
                    TSR_ERR_INVALID, "the input is NULL");
    require_refused(tsr_all_reduce(group, room, NULL, COUNT, TSR_I32, TSR_SUM, NULL),
                    TSR_ERR_INVALID, "the output is NULL");
    require_refused(tsr_all_reduce(group, NULL, NULL, COUNT, TSR_I32, TSR_SUM, NULL),
                    TSR_ERR_INVALID, "the input is NULL");
    for (int gap = -COUNT; gap <= COUNT; gap += COUNT)
        sum_into(group, middle + gap, middle, NULL);
    require(cost(0, 0));
}

static void blocks_in_place(tsr_group *group)
{
    int own = tsr_group_rank(group) * COUNT;
    int32_t room[2][ALL];
    for (int turn = 0; turn < 2; turn++) {
        int32_t *all = room[turn];
        int32_t *other = all + (own + COUNT) % ALL;
        fill(all + own, COUNT, turn + own);
        require_ok(tsr_all_gather(group, all + own, all, COUNT, TSR_I32, NULL));
        require(is_ramp(all, ALL, turn, 1));
        require_ok(tsr_reduce_scatter(group, all, all + own, COUNT, TSR_I32, TSR_SUM, NULL));
        require(is_ramp(all + own, COUNT, RANKS * (turn + own), RANKS));
        require_refused(tsr_all_gather(group, other, all, COUNT, TSR_I32, NULL), TSR_ERR_INVALID,
                        "the buffers overlap");
        require_refused(tsr_reduce_scatter(group, all, other, COUNT, TSR_I32, TSR_SUM, NULL),
                        TSR_ERR_INVALID, "the buffers overlap");
        require(turn ? cost(0, 0) : cost(2, 2));
    }
}

/* The buffer that only the root has may be NULL on the others, and each root is another call. */
static void roots(tsr_group *group)
{
    int own = tsr_group_rank(group);
    for (int turn = 0; turn < 2 * RANKS; turn++) {
        int root = turn % RANKS;
        int32_t block[COUNT];
        int32_t all[ALL] = {0};
        fill(block, COUNT, turn + own * COUNT);
        require_ok(tsr_gather(group, block, own == root ? all : NULL, COUNT, TSR_I32, root, NULL));
        require(own != root || is_ramp(all, ALL, turn, 1));
        require_ok(
            tsr_broadcast(group, own == root ? all : NULL, block, COUNT, TSR_I32, root, NULL));
        require(is_ramp(block, COUNT, turn, 1));
        require(turn < RANKS ? cost(2, 2) : cost(0, 0));
    }
    int32_t block[COUNT] = {0};
    require_refused(tsr_gather(group, block, NULL, COUNT, TSR_I32, own, NULL), TSR_ERR_INVALID,
                    "the output is NULL");
}

static void other_arguments(tsr_group *group)
{
    sum(group, NULL);
    int32_t input[COUNT] = {tsr_group_rank(group) - 1};
    int32_t output[COUNT];
    require_ok(tsr_all_reduce(group, input, output, COUNT, TSR_I32, TSR_MAX, NULL));
    require(output[0] == RANKS - 2);
    require_ok(tsr_all_reduce(group, input, output, COUNT, TSR_U32, TSR_MAX, NULL));
    require(output[0] == -1 && cost(3, 3));
    require_refused(tsr_all_reduce(group, input, output, COUNT, TSR_I32 + 256, TSR_SUM, NULL),
                    TSR_ERR_INVALID, "not a dtype");
}

static void other_options(tsr_group *group)
{
    int64_t counts[RANKS] = {0};
    const size_t size = sizeof(tsr_collective_opts);
    const tsr_collective_opts others[] = {{.struct_size = size},
                                          {size, .reproducible = 1},
                                          {size, .native_reductions = 1},
                                          {size, .algorithm = "ring"}};
    const tsr_collective_opts wrong[] = {{.struct_size = 1},
                                         {size, .counts = counts},
                                         {size, .receive_counts = counts},
                                         {size, .discovered_counts = counts},
                                         {size, .capacity = 1},
                                         {size, .algorithm = "none"},
                                         {size, .memory = TSR_MEMORY_CUDA},
                                         {size, .reserved = 1},
                                         {size, .reserved2 = 1},
                                         {size, .reproducible = 1, .native_reductions = 1}};
    for (size_t i = 0; i < 2 * TSRI_COUNT(others); i++) {
        const tsr_collective_opts *opts = &others[i % TSRI_COUNT(others)];
        sum(group, opts);
        require(i < TSRI_COUNT(others) ? cost(1, 1) : cost(opts->algorithm != NULL, 0));
        require((strcmp(tsr_group_last_algorithm(group), "ring") == 0) == !!opts->algorithm);
    }
    int32_t input[COUNT] = {0};
    int32_t output[COUNT];
    for (size_t i = 0; i < TSRI_COUNT(wrong); i++)
        require(tsr_all_reduce(group, input, output, COUNT, TSR_I32, TSR_SUM, &wrong[i]) != TSR_OK);
    tsr_request *request = NULL;
    require_ok(tsr_all_reduce(group, input, output, COUNT, TSR_I32, TSR_SUM, STARTING(&request)));
    require(request && tsr_request_wait(request) == TSR_OK);
}

static void coalescing(tsr_group *group)
{
    sum(group, NULL);
    int32_t input[COUNT] = {1};
    int32_t output[COUNT] = {0};
    require_ok(tsr_coalesce_begin(group));
    require_ok(tsr_all_reduce(group, input, output, COUNT, TSR_I32, TSR_SUM, NULL));
    require(output[0] == 0);
    require_ok(tsr_coalesce_end(group));
    require(output[0] == RANKS);
}

/* Each rank in turn has lost the call from its cache, which needs no new vote. */
static void one_rank_does_not_repeat(tsr_group *group)
{
    sum(group, NULL);
    require(cost(1, 1));
    for (int rank = 0; rank < RANKS; rank++) {
        if (rank == tsr_group_rank(group))
            tsri_cache_clear(&group->cache);
        sum(group, NULL);
        require(cost(rank == tsr_group_rank(group), 0));
    }
}

/* A call is still in the cache when another takes its place among those agreed on. */
static void lost_agreement(tsr_group *group)
{
    sum(group, NULL);
    tsri_call_key key = ((const tsri_compiled *)group->cache.first)->key;
    uint64_t place = tsri_call_key_signature(group, &key) % TSRI_AGREED_CALLS;
    tsri_noted_call rival = *key.noted;
    key.noted = &rival;
    do
        rival.count++;
    while (tsri_call_key_signature(group, &key) % TSRI_AGREED_CALLS != place);
    int32_t *values = new_ramp(rival.count, 0);
    require_ok(tsr_all_reduce(group, values, values, rival.count, TSR_I32, TSR_SUM, NULL));
    free(values);
    sum(group, NULL);
    sum(group, NULL);
    require(cost(3, 3));
}

static const char *select_ring(void *user, const tsr_call *call)
{
    (void)user, (void)call;
    return "ring";
}

static void new_selector(tsr_group *group)
{
    sum(group, NULL);
    require_ok(tsr_context_set_selector(group->context, select_ring, NULL));
    sum(group, NULL);
    sum(group, NULL);
    require(cost(2, 2) && strcmp(tsr_group_last_algorithm(group), "ring") == 0);
}

/* The root's buffer must not be read before the run that fills it has ended. */
static void behind_a_started_run(tsr_group *group)
{
    int own = tsr_group_rank(group);
    int32_t all[ALL] = {0};
    int32_t block[COUNT];
    int32_t copy[ALL];
    tsr_executor *executor;
    fill(block, COUNT, own * COUNT);
    require_ok(prepare_replication(group->context, RANKS, ALL, "S0", false, &executor));
    require_ok(tsr_broadcast(group, all, copy, ALL, TSR_I32, 0, NULL));
    require_ok(tsr_executor_start(executor, &(tsr_buffers){block, all}, NULL));
    require_ok(tsr_broadcast(group, all, copy, ALL, TSR_I32, 0, NULL));
    require(is_ramp(copy, ALL, 0, 1) && cost(1, 1));
    require_ok(tsr_executor_wait(executor));
    tsr_executor_destroy(executor);
}

/* The root gets further ahead than a mailbox has slots. */
static void streams_of_calls(tsr_group *group)
{
    for (int32_t call = 0; call < 10 * TSRI_SLOTS; call++) {
        int32_t value = tsr_group_rank(group) ? -1 : call;
        require_ok(tsr_broadcast(group, &value, &value, 1, TSR_I32, 0, NULL));
        require(value == call);
    }
    require(cost(1, 1) && group->registered->trace.last_completed == 10 * TSRI_SLOTS);
}

/* A root only sends, so nothing else would tell it. */
static void failed_context(tsr_group *group)
{
    int32_t value = 0;
    require_ok(tsr_broadcast(group, &value, &value, 1, TSR_I32, 0, NULL));
    if (tsr_group_rank(group) != 0)
        return;
    tsr_context_abort(group->context, "enough");
    require_refused(tsr_broadcast(group, &value, &value, 1, TSR_I32, 0, NULL), TSR_ERR_PEER,
                    "enough");
}

static const struct repetition {
    const char *name;
    void (*run)(tsr_group *group);
} repetitions[] = {
    {"bad buffers", bad_buffers},
    {"blocks in place", blocks_in_place},
    {"roots", roots},
    {"other arguments", other_arguments},
    {"other options", other_options},
    {"coalescing", coalescing},
    {"one rank does not repeat", one_rank_does_not_repeat},
    {"a lost agreement", lost_agreement},
    {"a new selector", new_selector},
    {"behind a started run", behind_a_started_run},
    {"streams of calls", streams_of_calls},
    {"a failed context", failed_context},
};

static tsr_status run_rank(tsr_context *context, void *user)
{
    ((const struct repetition *)user)->run(world_of(context));
    return TSR_OK;
}

static void check_repetition(void **state)
{
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60};
    for (opts.progress_thread = 0; opts.progress_thread < 2; opts.progress_thread++) {
        assert_ok(tsr_launch_threads(RANKS, &opts, run_rank, *state));
        assert_ok(launch_on_transport(RANKS, &opts, run_rank, *state));
    }
}

int main(void)
{
    return RUN_TABLE(repetitions, check_repetition);
}
