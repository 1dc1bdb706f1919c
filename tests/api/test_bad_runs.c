/* The functions that communicate, given NULL, a negative number or a value that is not in its
 * enum. The context must stay usable. */
#include "api/refusals.h"

#ifdef HAVE_MPI
#include <tessera/mpi.h>
#endif
#ifdef HAVE_CUDA
#include <tessera/cuda.h>
#endif

static tsr_status do_nothing(tsr_context *context, void *user)
{
    (void)context, (void)user;
    return TSR_OK;
}

static void contexts(void **state)
{
    objects *o = *state;
    const size_t size = sizeof(tsr_context_opts);
    const tsr_context_opts bad[] = {{size, .timeout_seconds = -1},
                                    {size, .plan_cache_size = -1},
                                    {size, .ranks_per_node = -1},
                                    {size, .trace_entries = -1}};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        NOT_MADE(tsr_context, tsr_context_create_threads, 1, &bad[i]);
        NOT_MADE(tsr_context, tsr_context_create, &o->transport, &bad[i]);
        REFUSED(tsr_launch_threads(1, &bad[i], do_nothing, NULL));
    }
    tsr_context *context;
    REFUSED(tsr_context_create_threads(-1, NULL, &context));
    REFUSED(tsr_context_create_threads(1, NULL, NULL));
    REFUSED(tsr_launch_threads(-1, NULL, do_nothing, NULL));
    REFUSED(tsr_launch_threads(1, NULL, NULL, NULL));
    NOT_MADE(tsr_context, tsr_context_create, NULL, NULL);
    REFUSED(tsr_context_create(&o->transport, NULL, NULL));
    o->transport.rank = -1;
    NOT_MADE(tsr_context, tsr_context_create, &o->transport, NULL);
    REFUSED(tsr_context_barrier(NULL));
    REFUSED(tsr_context_status(NULL));
    REFUSED(tsr_context_fill_plan_opts(NULL, &(tsr_plan_opts)TSR_PLAN_OPTS_INIT));
    REFUSED(tsr_context_fill_plan_opts(o->context, NULL));
    NOT_MADE(void, tsr_buffer_alloc, NULL, TSR_MEMORY_HOST, 1);
    NOT_MADE(void, tsr_buffer_alloc, o->context, BAD, 1);
    NOT_MADE(void, tsr_buffer_alloc, o->context, TSR_MEMORY_PINNED, 1);
    REFUSED(tsr_buffer_alloc(o->context, TSR_MEMORY_HOST, 1, NULL));
    REFUSED(tsr_buffer_free(NULL, TSR_MEMORY_HOST, o->source));
    REFUSED(tsr_buffer_free(o->context, BAD, o->source));
    EXPECT(tsr_buffer_free(o->context, TSR_MEMORY_HOST, NULL) == TSR_OK);
#ifdef HAVE_MPI
    NOT_MADE(tsr_context, tsr_context_create_mpi, MPI_COMM_WORLD, NULL); /* MPI is not started. */
    REFUSED(tsr_context_create_mpi(MPI_COMM_WORLD, NULL, NULL));
#endif
#ifdef HAVE_CUDA
    REFUSED(tsr_context_enable_cuda(NULL, NULL));
    REFUSED(tsr_context_enable_cuda(o->context,
                                    &(tsr_cuda_opts){sizeof(tsr_cuda_opts), .transport = BAD}));
    REFUSED(tsr_context_wait_stream(NULL, NULL));
    EXPECT(tsr_context_create_nccl(NULL, NULL, &context) != TSR_OK && !context);
    EXPECT(tsr_context_create_nccl(NULL, NULL, NULL) != TSR_OK);
#endif
}

static void an_aborted_context_keeps_its_reason(void **state)
{
    (void)state;
    tsr_context *context;
    assert_ok(tsr_context_create_threads(1, NULL, &context));
    assert_ok(tsr_context_status(context));
    tsr_context_abort(context, NULL);
    tsr_fail(TSR_ERR_NOMEM, "a later failure");
    assert_refused(tsr_context_status(context), TSR_ERR_PEER, "aborted");
    tsr_context_destroy(context);
}

static void runs(void **state)
{
    objects *o = *state;
    bool done;
    NOT_MADE(tsr_executor, tsr_executor_create, NULL, o->plan, NULL);
    NOT_MADE(tsr_executor, tsr_executor_create, o->context, NULL, NULL);
    const tsr_executor_opts elsewhere = {sizeof elsewhere, .memory = BAD};
    NOT_MADE(tsr_executor, tsr_executor_create, o->context, o->plan, &elsewhere);
    REFUSED(tsr_executor_create(o->context, o->plan, NULL, NULL));
    REFUSED(tsr_executor_start(NULL, &o->buffers, NULL));
    REFUSED(tsr_executor_start(o->executor, NULL, NULL));
    REFUSED(tsr_executor_run(NULL, &o->buffers, NULL));
    REFUSED(tsr_executor_run(o->executor, &(tsr_buffers){NULL, o->target}, NULL));
    REFUSED(tsr_executor_run(o->executor, &(tsr_buffers){o->source, NULL}, NULL));
    REFUSED(tsr_executor_test(NULL, &done));
    REFUSED(tsr_executor_test(o->executor, NULL));
    REFUSED(tsr_executor_wait(NULL));
    EXPECT(tsr_executor_test(o->executor, &done) == TSR_OK && done);
    EXPECT(tsr_executor_wait(o->executor) == TSR_OK);
    REFUSED(tsr_executor_traffic(NULL, &(tsr_traffic)TSR_TRAFFIC_INIT));
    REFUSED(tsr_executor_traffic(o->executor, NULL));
    REFUSED(tsr_reshard(NULL, 1, &o->move, &o->buffers, NULL));
    REFUSED(tsr_reshard(o->context, 1, NULL, &o->buffers, NULL));
    REFUSED(tsr_reshard(o->context, 1, &o->move, NULL, NULL));
    REFUSED(tsr_reshard(o->context, 1, &o->move, &o->buffers,
                        &(tsr_reshard_opts){sizeof(tsr_reshard_opts), .memory = BAD}));
    REFUSED(tsr_reshard_decline(NULL, 1, &o->move, TSR_ERR_NOMEM));
    REFUSED(tsr_reshard_decline(o->context, 1, &o->move, TSR_OK));
}

static void tensors(void **state)
{
    objects *o = *state;
    tsr_context *c = o->context;
    NOT_MADE(tsr_dtensor, tsr_dtensor_from_full, NULL, o->layout, TSR_I32, o->source);
    NOT_MADE(tsr_dtensor, tsr_dtensor_from_full, c, NULL, TSR_I32, o->source);
    NOT_MADE(tsr_dtensor, tsr_dtensor_from_full, c, o->layout, BAD, o->source);
    NOT_MADE(tsr_dtensor, tsr_dtensor_from_full, c, o->layout, TSR_I32, NULL);
    REFUSED(tsr_dtensor_from_full(c, o->layout, TSR_I32, o->source, NULL));
    NOT_MADE(tsr_dtensor, tsr_dtensor_from_local, NULL, o->layout, TSR_I32, NULL, o->source);
    NOT_MADE(tsr_dtensor, tsr_dtensor_from_local, c, NULL, TSR_I32, NULL, o->source);
    NOT_MADE(tsr_dtensor, tsr_dtensor_from_local, c, o->layout, BAD, NULL, o->source);
    NOT_MADE(tsr_dtensor, tsr_dtensor_from_local, c, o->layout, TSR_I32, NULL, NULL);
    REFUSED(tsr_dtensor_from_local(c, o->layout, TSR_I32, NULL, o->source, NULL));
    NOT_MADE(tsr_dtensor, tsr_dtensor_reshard, NULL, o->layout);
    NOT_MADE(tsr_dtensor, tsr_dtensor_reshard, o->tensor, NULL);
    REFUSED(tsr_dtensor_reshard(o->tensor, o->layout, NULL));
    REFUSED(tsr_dtensor_full(NULL, o->target));
    REFUSED(tsr_dtensor_full(o->tensor, NULL));
}

static void refuse_collectives(tsr_group *group, void *input, void *output, int64_t count,
                               tsr_dtype dtype, const tsr_collective_opts *opts)
{
    REFUSED(tsr_all_gather(group, input, output, count, dtype, opts));
    REFUSED(tsr_reduce_scatter(group, input, output, count, dtype, TSR_SUM, opts));
    REFUSED(tsr_all_reduce(group, input, output, count, dtype, TSR_SUM, opts));
    REFUSED(tsr_all_to_all(group, input, output, count, dtype, opts));
    REFUSED(tsr_broadcast(group, input, output, count, dtype, 0, opts));
    REFUSED(tsr_reduce(group, input, output, count, dtype, TSR_SUM, 0, opts));
    REFUSED(tsr_gather(group, input, output, count, dtype, 0, opts));
    REFUSED(tsr_scatter(group, input, output, count, dtype, 0, opts));
    REFUSED(tsr_send(group, input, count, dtype, 0, opts));
    REFUSED(tsr_receive(group, output, count, dtype, 0, opts));
}

static void collectives(void **state)
{
    objects *o = *state;
    const tsr_collective_opts elsewhere = {sizeof elsewhere, .memory = BAD};
    const tsr_collective_opts uneven = {sizeof uneven, .counts = (int64_t[]){-1}};
    refuse_collectives(NULL, o->source, o->target, 1, TSR_I32, NULL);
    refuse_collectives(o->group, NULL, o->target, 1, TSR_I32, NULL);
    refuse_collectives(o->group, o->source, NULL, 1, TSR_I32, NULL);
    refuse_collectives(o->group, o->source, o->target, -1, TSR_I32, NULL);
    refuse_collectives(o->group, o->source, o->target, 1, BAD, NULL);
    refuse_collectives(o->group, o->source, o->target, 1, TSR_I32, &elsewhere);
    refuse_collectives(o->group, o->source, o->target, 1, TSR_I32, &uneven);
    REFUSED(tsr_reduce_scatter(o->group, o->source, o->target, 1, TSR_I32, BAD, NULL));
    REFUSED(tsr_all_reduce(o->group, o->source, o->target, 1, TSR_I32, BAD, NULL));
    REFUSED(tsr_broadcast(o->group, o->source, o->target, 1, TSR_I32, -1, NULL));
    REFUSED(tsr_send(o->group, o->source, 1, TSR_I32, -1, NULL));
    REFUSED(tsr_receive(o->group, o->target, 1, TSR_I32, -1, NULL));
    REFUSED(tsr_barrier(NULL));
    REFUSED(tsr_coalesce_begin(NULL));
    REFUSED(tsr_coalesce_end(NULL));
    REFUSED(tsr_coalesce_end(o->group));
    NOT_MADE(tsr_group, tsr_context_group, NULL, o->mesh, 0);
    NOT_MADE(tsr_group, tsr_context_group, o->context, NULL, 0);
    NOT_MADE(tsr_group, tsr_context_group, o->context, o->mesh, -2);
    REFUSED(tsr_context_group(o->context, o->mesh, 0, NULL));
}

/* `user` says which argument to spoil. */
static tsr_status list_a_bad_step(void *user, const tsr_call *call, tsr_steps *steps)
{
    int fault = *(int *)user;
    tsr_place from = {fault == 0 ? BAD : TSR_AREA_INPUT, fault == 1 ? -1 : 0};
    tsr_steps_reduce(steps, fault == 2 ? -1 : 1, fault == 3 ? NULL : &from,
                     (tsr_place){fault == 4 ? BAD : TSR_AREA_OUTPUT, 0},
                     fault == 5 ? -1 : call->blocks[call->size]);
    return TSR_OK;
}

static void algorithms(void **state)
{
    objects *o = *state;
    tsr_algorithm bad[] = {o->algorithm, o->algorithm, o->algorithm};
    bad[0].collective = BAD;
    bad[1].name = NULL;
    bad[2].list_steps = NULL;
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        REFUSED(tsr_context_add_algorithm(o->context, &bad[i]));
    REFUSED(tsr_context_add_algorithm(NULL, &o->algorithm));
    REFUSED(tsr_context_add_algorithm(o->context, NULL));
    REFUSED(tsr_context_set_selector(NULL, NULL, NULL));
    REFUSED(tsr_algorithm_check(NULL, 1, NULL, 1, 0));
    REFUSED(tsr_algorithm_check(&bad[0], 1, NULL, 1, 0));
    REFUSED(tsr_algorithm_check(&o->algorithm, -1, NULL, 1, 0));
    REFUSED(tsr_algorithm_check(&o->algorithm, 1, NULL, -1, 0));
    REFUSED(tsr_algorithm_check(&o->algorithm, 1, NULL, 1, -1));
    int fault;
    const tsr_algorithm faulty = {sizeof faulty, "faulty", TSR_ALL_REDUCE,
                                  .list_steps = list_a_bad_step, .user = &fault};
    for (fault = 0; fault < 6; fault++)
        REFUSED(tsr_algorithm_check(&faulty, 1, NULL, 1, 0));
    EXPECT(tsr_algorithm_check(&faulty, 1, NULL, 1, 0) == TSR_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_OBJECTS(contexts),    cmocka_unit_test(an_aborted_context_keeps_its_reason),
        WITH_OBJECTS(runs),        WITH_OBJECTS(tensors),
        WITH_OBJECTS(collectives), WITH_OBJECTS(algorithms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) || failures;
}
