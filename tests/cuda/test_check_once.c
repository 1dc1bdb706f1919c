/* tsr_reshard() with `check_once`, over the stand-in NCCL. The ranks' hosts are joined by peer
 * memory, and then by a transport. */
#include <stdatomic.h>
#include <unistd.h>

#include "base/status.h"
#include "comm/context.h"
#include "cuda/exercise.h"
#include "emulation/emulation.h"
#include "reshard/random_move.h"
#include "support/layouts.h"
#include "support/thread_transport.h"

enum {
    RANKS = 3,
    CALLS = 20,
    MORE_THAN_REMEMBERED = 1100 /* Calls, by the audit. */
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

static atomic_int ranks_told; /* That the calls differ. The rest may only find those ranks gone. */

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
    ranks_told += strstr(tsr_last_error(), "made different calls with check_once") != NULL;
    exercise_close(&f.e);
    gpu_close(&rank);
    return status;
}

static tsr_status run(void **state, tsr_status (*body)(const fixture *f), int plan_cache_size)
{
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 20,
                             .plan_cache_size = plan_cache_size};
    launcher *launch = *state ? launch_on_transport : tsr_launch_threads;
    ranks_told = 0;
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

/* The calls go on, since a transport with no notices would leave a barrier to time out. */
static tsr_status swap_plans_on_rank_1(const fixture *f)
{
    int first = tsr_context_rank(f->e.context) == 1;
    tsr_status status = TSR_OK;
    for (int i = 0; i < MORE_THAN_REMEMBERED && status == TSR_OK; i++)
        status = call(f, i < 2 ? first ^ i : 0);
    return status == TSR_OK ? tsr_context_barrier(f->e.context) : status;
}

static void calls_in_another_order_are_found_out(void **state)
{
    assert_int_not_equal(run(state, swap_plans_on_rank_1, 0), TSR_OK);
    assert_int_not_equal(ranks_told, 0);
}

/* Every rank makes one call that votes and one that does not, so both kinds come in equal orders.
 */
static tsr_status vote_early_on_rank_1(const fixture *f)
{
    tsr_reshard_opts voted = {sizeof voted, .stream = f->stream, .memory = TSR_MEMORY_CUDA};
    bool early = tsr_context_rank(f->e.context) == 1;
    if (!early)
        TSRI_TRY(call(f, 0));
    TSRI_TRY(tsr_reshard(f->e.context, 1, &f->e.move, &f->e.buffers, &voted));
    if (early)
        TSRI_TRY(call(f, 0));
    return tsr_context_barrier(f->e.context);
}

static void a_call_that_overtakes_a_vote_is_found_out(void **state)
{
    assert_int_not_equal(run(state, vote_early_on_rank_1, 0), TSR_OK);
    assert_int_equal(ranks_told, RANKS);
}

/* Rank 0 declines a call that the others have enqueued. Its vote meets their next one. */
static tsr_status decline_on_rank_0(const fixture *f)
{
    tsr_context *context = f->e.context;
    tsr_reshard_opts voted = {sizeof voted, .stream = f->stream, .memory = TSR_MEMORY_CUDA};
    if (tsr_context_rank(context) == 0)
        (void)tsr_reshard_decline(context, 1, &f->e.move, TSR_ERR_INVALID);
    else if (call(f, 0) == TSR_OK)
        (void)tsr_reshard(context, 1, &f->e.move, &f->e.buffers, &voted);
    if (tsr_context_status(context) != TSR_OK)
        return TSR_OK;
    tsr_context_abort(context, "it is a call behind, and still usable");
    return TSR_ERR_MISMATCH;
}

static void a_declined_call_fails_the_context(void **state)
{
    assert_ok(run(state, decline_on_rank_0, 0));
}

static tsr_status try_strides(const fixture *f, const char *to)
{
    trial_rank rank = {f->e.context, &gpu_memory, f->stream, NULL};
    tsr_move move = {layout_of("[300, 768]", "'mesh': [3], 'placements': ['S0']"),
                     layout_of("[300, 768]", to), TSR_I32, TSR_I32, NULL};
    tsr_status status = TSR_OK;
    for (uint64_t seed = 0; seed < 4 && status == TSR_OK; seed++)
        status = trial_run(
            &rank, 1, &move,
            &(trial_opts){.seed = seed, .check_once = true, .strided = seed > 0, .eager = true});
    destroy_move(&move);
    return status;
}

/* Row-major parts of 300 KiB travel in place, and a row-major all-to-all is NCCL's own. */
static tsr_status change_strides(const fixture *f)
{
    TSRI_TRY(try_strides(f, "'mesh': [3], 'ranks': [1, 2, 0], 'placements': ['S0']"));
    return try_strides(f, "'mesh': [3], 'placements': ['S1']");
}

static void a_checked_plan_takes_other_strides(void **state)
{
    assert_ok(run(state, change_strides, 0));
}

static tsr_status refuse_thread(void *user)
{
    (void)user;
    return tsr_fail(TSR_ERR_INVALID, "not on this thread");
}

static tsr_status call_from_a_forbidden_thread(const fixture *f)
{
    tsr_context *context = f->e.context;
    context->transport.check_thread = refuse_thread;
    context->checks_caller = true;
    tsr_status status = call(f, 0);
    context->checks_caller = false;
    if (status != (context->transport.send ? TSR_ERR_INVALID : TSR_OK))
        return tsr_fail(TSR_ERR_MISMATCH, "the call gave %s", tsr_status_name(status));
    TSRI_TRY(call(f, 0));
    return tsr_context_barrier(context);
}

/* The data goes over NCCL, but the calls are compared over the transport, if there is one. */
static void a_thread_that_the_transport_forbids_is_refused(void **state)
{
    assert_ok(run(state, call_from_a_forbidden_thread, 0));
}

/* The cache holds one executor, so each change makes another. */
static tsr_status miss_the_cache(const fixture *f)
{
    TSRI_TRY(exercise_fill(&f->e, 2, f->stream));
    for (int i = 0; i < MORE_THAN_REMEMBERED; i++)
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

static tsr_status give_bad_strides_on_rank_0(const fixture *f)
{
    tsr_reshard_opts opts = {sizeof opts, &(tsr_strides){.target = (int64_t[]){0, 1}}, f->stream,
                             .memory = TSR_MEMORY_CUDA, .check_once = true};
    if (tsr_context_rank(f->e.context) != 0)
        return TSR_OK;
    (void)tsr_reshard(f->e.context, 1, &f->e.move, &f->e.buffers, &opts);
    return tsr_context_status(f->e.context) == TSR_ERR_INVALID ? TSR_ERR_INVALID : TSR_OK;
}

/* The rank does not wait for a vote that the others will not hold. */
static void bad_strides_fail_the_context(void **state)
{
    assert_int_not_equal(run(state, give_bad_strides_on_rank_0, 0), TSR_OK);
    assert_non_null(strstr(tsr_last_error(), "make its elements overlap"));
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cached_call_waits_for_no_other_host),
        cmocka_unit_test(calls_in_another_order_are_found_out),
        cmocka_unit_test(a_plan_that_left_the_cache_needs_no_vote),
        cmocka_unit_test(a_bad_buffer_fails_the_context),
        cmocka_unit_test(bad_strides_fail_the_context),
        cmocka_unit_test(a_call_that_overtakes_a_vote_is_found_out),
        cmocka_unit_test(a_declined_call_fails_the_context),
        cmocka_unit_test(a_checked_plan_takes_other_strides),
        cmocka_unit_test(a_thread_that_the_transport_forbids_is_refused),
    };
    int failures = cmocka_run_group_tests_name("peer memory", tests, NULL, NULL);
    for (size_t i = 0; i < sizeof tests / sizeof *tests; i++)
        tests[i].initial_state = "transport";
    return failures + cmocka_run_group_tests_name("a transport", tests, NULL, NULL);
}
