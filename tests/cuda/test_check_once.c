/* tsr_reshard() with `check_once`, over the stand-in NCCL. The ranks' hosts are joined by peer
 * memory, and then by a transport. */
#include <stdatomic.h>
#include <unistd.h>

#include "base/status.h"
#include "cuda/exercise.h"
#include "emulation/emulation.h"
#include "support/test.h"
#include "support/thread_transport.h"

enum {
    RANKS = 3,
    CALLS = 20
};

typedef tsr_status launcher(int size, const tsr_context_opts *opts, tsr_rank_main rank_main,
                            void *user);

/* Two all-reduces that NCCL cannot tell apart: only one has `native_reductions`. */
typedef struct fixture {
    exercise e;
    cudaStream_t stream;
    atomic_int *ahead; /* The ranks that have made all their calls. */
} fixture;

typedef struct scenario {
    tsr_status (*body)(const fixture *f);
    atomic_int ahead;
} scenario;

static tsr_status call(const fixture *f, int plan)
{
    tsr_reshard_opts opts = {sizeof opts, .stream = f->stream, .memory = TSR_MEMORY_CUDA,
                             .native_reductions = plan, .check_once = true};
    return tsr_reshard(f->e.context, 1, &f->e.move, &f->e.buffers, &opts);
}

static tsr_status rank_main(tsr_context *context, void *user)
{
    scenario *s = user;
    trial_rank rank = {.context = context};
    TSRI_TRY(gpu_open(&rank, (tsr_cuda_opts){.transport = TSR_CUDA_NCCL, .choose_device = true}));
    fixture f = {.stream = rank.stream, .ahead = &s->ahead};
    tsr_status status = exercise_open(&f.e, context, (exercise_spec){"P", "R", 6, 0, false});
    for (int plan = 0; plan < 2 && status == TSR_OK; plan++)
        status = call(&f, plan);
    if (status == TSR_OK)
        status = tsr_context_wait_stream(context, f.stream);
    if (status == TSR_OK)
        status = s->body(&f);
    exercise_close(&f.e);
    gpu_close(&rank);
    return status;
}

static tsr_status run(void **state, tsr_status (*body)(const fixture *f), int plan_cache_size)
{
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 20,
                             .plan_cache_size = plan_cache_size};
    launcher *launch = *state ? launch_on_transport : tsr_launch_threads;
    return launch(RANKS, &opts, rank_main, &(scenario){.body = body});
}

/* Each rank makes all its calls before the next makes any. */
static tsr_status take_turns(const fixture *f)
{
    for (int naps = 0; *f->ahead < tsr_context_rank(f->e.context); naps++) {
        if (naps == 100000)
            return tsr_fail(TSR_ERR_TIMEOUT, "an earlier rank is waiting");
        usleep(100);
    }
    tsr_status status = exercise_fill(&f->e, 1, f->stream);
    emu_reset_thread_counters();
    for (int i = 0; i < CALLS && status == TSR_OK; i++)
        status = call(f, i % 2);
    emu_counters got = emu_thread_counters();
    ++*f->ahead;
    TSRI_TRY(status);
    if (got.nccl_all_reduces != CALLS || got.nccl_sends || got.allocations || got.host_waits)
        return tsr_fail(TSR_ERR_MISMATCH, "a call did more than its all-reduce");
    TSRI_TRY(tsr_context_wait_stream(f->e.context, f->stream));
    TSRI_TRY(exercise_check(&f->e, 1, f->stream));
    return tsr_context_barrier(f->e.context);
}

static void a_cached_call_waits_for_no_other_host(void **state)
{
    assert_ok(run(state, take_turns, 0));
}

static tsr_status swap_plans_on_rank_1(const fixture *f)
{
    int first = tsr_context_rank(f->e.context) == 1;
    TSRI_TRY(call(f, first));
    TSRI_TRY(call(f, !first));
    return tsr_context_barrier(f->e.context);
}

static void calls_in_another_order_are_found_out(void **state)
{
    assert_int_not_equal(run(state, swap_plans_on_rank_1, 0), TSR_OK);
    assert_non_null(strstr(tsr_last_error(), "made different calls with check_once"));
}

/* More calls than the audit remembers. The cache holds one executor, so each change makes another.
 */
static tsr_status miss_the_cache(const fixture *f)
{
    TSRI_TRY(exercise_fill(&f->e, 2, f->stream));
    for (int i = 0; i < 1100; i++)
        TSRI_TRY(call(f, i % 100 == 0));
    TSRI_TRY(tsr_context_wait_stream(f->e.context, f->stream));
    TSRI_TRY(exercise_check(&f->e, 2, f->stream));
    return tsr_context_barrier(f->e.context);
}

static void a_plan_that_left_the_cache_needs_no_vote(void **state)
{
    assert_ok(run(state, miss_the_cache, 1));
}

static tsr_status give_no_target_on_rank_0(const fixture *f)
{
    fixture wrong = *f;
    wrong.e.buffers.target = NULL;
    if (tsr_context_rank(f->e.context) != 0)
        return TSR_OK;
    return call(&wrong, 0) == TSR_ERR_INVALID ? tsr_context_status(f->e.context) : TSR_OK;
}

static void a_bad_buffer_fails_the_context(void **state)
{
    assert_int_not_equal(run(state, give_no_target_on_rank_0, 0), TSR_OK);
    assert_non_null(strstr(tsr_last_error(), "the target is NULL"));
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cached_call_waits_for_no_other_host),
        cmocka_unit_test(calls_in_another_order_are_found_out),
        cmocka_unit_test(a_plan_that_left_the_cache_needs_no_vote),
        cmocka_unit_test(a_bad_buffer_fails_the_context),
    };
    int failures = cmocka_run_group_tests_name("peer memory", tests, NULL, NULL);
    for (size_t i = 0; i < sizeof tests / sizeof *tests; i++)
        tests[i].initial_state = "transport";
    return failures + cmocka_run_group_tests_name("a transport", tests, NULL, NULL);
}
