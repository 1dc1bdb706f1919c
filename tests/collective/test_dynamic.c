/* What dynamic all-to-alls cost in compiling, votes, allocations and scratch. Ranks are threads, or
 * with the argument "mpi" the processes of mpirun. */
#include "base/integer.h"
#include "collective/dynamic_trials.h"
#include "exec/run.h"
#include "support/allocations.h"
#include "support/table.h"

#ifdef HAVE_MPI
#include <tessera/mpi.h>
#endif
#ifdef HAVE_EMULATED_NCCL
#include <nccl.h>

#include "cuda/gpu.h"
#include "emulation/emulation.h"
#endif

enum {
    STEPS = 24
};

typedef struct costs {
    long runs; /* That were compiled. */
    long votes;
    long allocations;
} costs;

static _Thread_local costs spent;

/* The linker's --wrap sends calls through these. */
__typeof__(tsri_run_create) __real_tsri_run_create, __wrap_tsri_run_create;
__typeof__(tsri_vote) __real_tsri_vote, __wrap_tsri_vote;
__typeof__(tsr_all_to_all) __real_tsr_all_to_all, __wrap_tsr_all_to_all;
__typeof__(tsr_coalesce_end) __real_tsr_coalesce_end, __wrap_tsr_coalesce_end;

tsr_status __wrap_tsri_run_create(tsr_context *context, const tsri_run_spec *spec,
                                  tsri_schedule *schedule, tsri_run **out)
{
    spent.runs++;
    return __real_tsri_run_create(context, spec, schedule, out);
}

tsr_status __wrap_tsri_vote(const tsri_control *voters, tsr_status status, tsri_ballot *ballot)
{
    spent.votes++;
    return __real_tsri_vote(voters, status, ballot);
}

tsr_status __wrap_tsr_all_to_all(tsr_group *group, const void *input, void *output, int64_t count,
                                 tsr_dtype dtype, const tsr_collective_opts *opts)
{
    spent.allocations -= allocations_by_this_thread();
    tsr_status status = __real_tsr_all_to_all(group, input, output, count, dtype, opts);
    spent.allocations += allocations_by_this_thread();
    return status;
}

tsr_status __wrap_tsr_coalesce_end(tsr_group *group)
{
    spent.allocations -= allocations_by_this_thread();
    tsr_status status = __real_tsr_coalesce_end(group);
    spent.allocations += allocations_by_this_thread();
    return status;
}

static tsr_status run_step(const trial_rank *rank, tsr_group *group, int step)
{
    int64_t most = step % 12 == 11 ? 100000 / tsr_group_size(group) : 1 + step * 13;
    const dynamic_trial trials[] = {{COUNTS_DISCOVERED, step, most, .tight = step % 2},
                                    {COUNTS_REVERSED, step, most, .tight = false},
                                    {COUNTS_DISCOVERED, step, 9, .fault = FAULT_CAPACITY},
                                    {COUNTS_REVERSED, step, 9, .fault = FAULT_COUNT}};
    for (size_t i = 0; i < TSRI_COUNT(trials); i++)
        TSRI_TRY(dynamic_trials_run(rank, group, 1, &trials[i]));
    return dynamic_trials_run(rank, group, 2, trials);
}

static tsr_status new_counts_cost_nothing(const trial_rank *rank, tsr_group *group)
{
    spent = (costs){0};
    TSRI_TRY(run_step(rank, group, 0));
    if (!spent.runs || !spent.votes || !spent.allocations)
        return tsri_fail(TSR_ERR_SYSTEM, "the counters missed the first step");
    spent = (costs){0};
    for (int step = 1; step < STEPS * 3 / tsr_group_size(group); step++)
        TSRI_TRY(run_step(rank, group, step));
    if (spent.runs || spent.votes || spent.allocations)
        return tsri_fail(TSR_ERR_SYSTEM, "%ld runs, %ld votes and %ld allocations", spent.runs,
                         spent.votes, spent.allocations);
    return TSR_OK;
}

static const char *select_one_shot(void *user, const tsr_call *call)
{
    (void)user;
    return call->uneven ? "one_shot" : NULL;
}

static tsr_status nor_with_a_selector(const trial_rank *rank, tsr_group *group)
{
    TSRI_TRY(tsr_context_set_selector(rank->context, select_one_shot, NULL));
    return new_counts_cost_nothing(rank, group);
}

static tsr_status expect_scratch(const trial_rank *rank, tsr_group *group, dynamic_trial trial,
                                 size_t limit)
{
    TSRI_TRY(dynamic_trials_run(rank, group, 1, &trial));
    size_t bytes = rank->context->scratch.shared[rank->memory->kind]->bytes;
    return bytes <= limit ? TSR_OK : tsri_fail(TSR_ERR_SYSTEM, "%zu bytes of scratch", bytes);
}

/* Each block alone is longer than the scratch. Uneven blocks that differ between the directions
 * need the shorter buffer, and an eighth more at most. */
static tsr_status scratch_in_place_is_small(const trial_rank *rank, tsr_group *group)
{
    size_t fixed = rank->memory->kind == TSR_MEMORY_HOST ? 4 << 20 : 16 << 20;
    int64_t most = (int64_t)fixed / 2 + 12345;
    dynamic_trial ragged = {COUNTS_REVERSED, 5, 300000, .in_place = 3};
    size_t shorter = dynamic_trial_shorter_bytes(group, &ragged);
    TSRI_TRY(expect_scratch(rank, group, ragged, TSRI_MAX(shorter + shorter / 8, 64 << 10)));
    TSRI_TRY(
        expect_scratch(rank, group, (dynamic_trial){COUNTS_EVEN, 0, most, .in_place = 3}, fixed));
    return expect_scratch(rank, group, (dynamic_trial){COUNTS_SYMMETRIC, 1, most, .in_place = 3},
                          fixed);
}

#ifdef HAVE_EMULATED_NCCL
/* NCCL has no all-to-all in place, so a long one is its own call only while no rank is. */
static tsr_status nccl_runs_what_it_can(const trial_rank *rank, tsr_group *group)
{
    for (unsigned in_place = 0; in_place < 2; in_place++) {
        dynamic_trial trial = {COUNTS_EVEN, 0, (4 << 20) + 1, .in_place = in_place};
        emu_reset_thread_counters();
        TSRI_TRY(dynamic_trials_run(rank, group, 1, &trial));
        emu_counters counted = emu_thread_counters();
        bool native = !in_place && NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0);
        if (counted.nccl_all_to_alls != native || !counted.nccl_sends != native ||
            strcmp(tsr_group_last_algorithm(group), native ? "native" : "one_shot") != 0)
            return tsri_fail(TSR_ERR_SYSTEM, "in place %u: %s made %d all-to-all(s)", in_place,
                             tsr_group_last_algorithm(group), (int)counted.nccl_all_to_alls);
    }
    return TSR_OK;
}
#endif

typedef enum link_kind {
    PEER_MEMORY,
    MPI_MESSAGES,
    NCCL,
    NCCL_ALONE /* The context has nothing else, so NCCL carries the counts too. */
} link_kind;

typedef struct cost_case {
    const char *name;
    tsr_status (*run)(const trial_rank *rank, tsr_group *group);
    link_kind link;
    int threads;
} cost_case;

static tsr_status run_on(const trial_rank *rank, const cost_case *c)
{
    tsr_group *group;
    TSRI_TRY(tsr_context_group(rank->context, NULL, TSR_ALL_AXES, &group));
    return c->run(rank, group);
}

#ifdef HAVE_EMULATED_NCCL
static tsr_status run_on_nccl_alone(tsr_context *threads, trial_rank rank, const cost_case *c)
{
    ncclUniqueId id;
    ncclComm_t comm;
    tsr_group *group;
    (void)ncclGetUniqueId(&id);
    TSRI_TRY(tsr_context_group(threads, NULL, TSR_ALL_AXES, &group));
    TSRI_TRY(tsr_broadcast(group, &id, &id, sizeof id, TSR_U8, 0, NULL));
    if (ncclCommInitRank(&comm, c->threads, id, tsr_context_rank(threads)) != ncclSuccess)
        return tsri_fail(TSR_ERR_SYSTEM, "no communicator");
    tsr_cuda_opts cuda = {sizeof cuda, .nccl_comm = &comm};
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60, .no_peer_memory = true};
    TSRI_TRY(tsr_context_create_nccl(&cuda, &opts, &rank.context));
    tsr_status status = run_on(&rank, c);
    tsr_context_destroy(rank.context);
    (void)ncclCommAbort(comm);
    return status;
}
#endif

static tsr_status rank_main(tsr_context *context, void *user)
{
    const cost_case *c = user;
    trial_rank rank = {context, &trial_host_memory, NULL, NULL};
#ifdef HAVE_EMULATED_NCCL
    if (c->link >= NCCL) {
        rank.memory = &gpu_memory;
        TSRI_TRY(
            gpu_open(&rank, (tsr_cuda_opts){.transport = TSR_CUDA_NCCL, .choose_device = true}));
        tsr_status status =
            c->link == NCCL ? run_on(&rank, c) : run_on_nccl_alone(context, rank, c);
        gpu_close(&rank);
        return status;
    }
#endif
    return run_on(&rank, c);
}

static const cost_case thread_cases[] = {
    {"new counts, on threads", new_counts_cost_nothing, PEER_MEMORY, 3},
    {"new counts, with a selector", nor_with_a_selector, PEER_MEMORY, 3},
    {"scratch, on threads", scratch_in_place_is_small, PEER_MEMORY, 3},
#ifdef HAVE_EMULATED_NCCL
    {"new counts, over NCCL", new_counts_cost_nothing, NCCL, 3},
    {"new counts, over NCCL alone", new_counts_cost_nothing, NCCL_ALONE, TSRI_CONTROL_FAN + 2},
    {"scratch, over NCCL", scratch_in_place_is_small, NCCL, 2},
    {"NCCL's own call", nccl_runs_what_it_can, NCCL, 2},
#endif
};

static void check_on_threads(void **state)
{
    const cost_case *c = *state;
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60};
    assert_ok(tsr_launch_threads(c->threads, &opts, rank_main, *state));
}

#ifdef HAVE_MPI
static const cost_case process_cases[] = {
    {"new counts, in shared memory", new_counts_cost_nothing, PEER_MEMORY, 0},
    {"new counts, over MPI", new_counts_cost_nothing, MPI_MESSAGES, 0},
    {"scratch, in shared memory", scratch_in_place_is_small, PEER_MEMORY, 0},
    {"scratch, over MPI", scratch_in_place_is_small, MPI_MESSAGES, 0},
};

static void check_on_processes(void **state)
{
    const cost_case *c = *state;
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60,
                             .no_peer_memory = c->link == MPI_MESSAGES};
    tsr_context *context;
    assert_ok(tsr_context_create_mpi(MPI_COMM_WORLD, &opts, &context));
    tsr_status status = rank_main(context, *state);
    if (status != TSR_OK)
        tsr_context_abort(context, tsr_last_error());
    tsr_context_destroy(context);
    assert_ok(status);
}
#endif

int main(int argc, char **argv)
{
    if (argc < 2 || strcmp(argv[1], "mpi") != 0)
        return RUN_TABLE(thread_cases, check_on_threads);
    int failures = 1;
#ifdef HAVE_MPI
    MPI_Init(NULL, NULL);
    failures = RUN_TABLE(process_cases, check_on_processes);
    MPI_Finalize();
#endif
    return failures;
}
