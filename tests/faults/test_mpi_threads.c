/* MPI is called only as its thread level allows, and not once it is finalised. A context leaves
 * nothing behind for the next.
 * Usage: test_mpi_threads LEVEL, on 4 ranks. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include <tessera/mpi.h>

#include "faults/processes.h"

enum {
    COUNT = 1 << 16
};

static int level;
static pthread_t main_thread;
static atomic_int callers;
static atomic_int calls;
static atomic_int frees;

/* Through MPI's profiling interface, these take the place of the functions that Tessera calls. */
static void enter(void)
{
    expect(level >= MPI_THREAD_SERIALIZED || pthread_equal(pthread_self(), main_thread));
    expect(callers++ == 0 || level == MPI_THREAD_MULTIPLE);
    calls++;
    sched_yield();
}

#define WATCH(name, parameters, arguments)                                                         \
    int name parameters                                                                            \
    {                                                                                              \
        enter();                                                                                   \
        int code = P##name arguments;                                                              \
        frees += strcmp(#name, "MPI_Comm_free") == 0;                                              \
        callers--;                                                                                 \
        return code;                                                                               \
    }

#pragma GCC visibility push(default)
/* clang-format off */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
WATCH(MPI_Isend, (const void *d, int n, MPI_Datatype t, int p, int g, MPI_Comm c, MPI_Request *r),
      (d, n, t, p, g, c, r))
WATCH(MPI_Irecv, (void *d, int n, MPI_Datatype t, int p, int g, MPI_Comm c, MPI_Request *r),
      (d, n, t, p, g, c, r))
WATCH(MPI_Test, (MPI_Request *r, int *done, MPI_Status *s), (r, done, s))
WATCH(MPI_Improbe, (int p, int g, MPI_Comm c, int *found, MPI_Message *m, MPI_Status *s),
      (p, g, c, found, m, s))
WATCH(MPI_Cancel, (MPI_Request *r), (r))
WATCH(MPI_Comm_idup, (MPI_Comm c, MPI_Comm *copy, MPI_Request *r), (c, copy, r))
WATCH(MPI_Comm_free, (MPI_Comm *c), (c))
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
/* clang-format on */
#pragma GCC visibility pop

static tsr_context *open_context(MPI_Comm comm, int ranks_per_node)
{
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60, .ranks_per_node = ranks_per_node};
    tsr_context *context;
    expect_ok(tsr_context_create_mpi(comm, &opts, &context));
    return context;
}

static pthread_t start(void *(*body)(void *), void *user)
{
    pthread_t thread;
    expect(pthread_create(&thread, NULL, body, user) == 0);
    return thread;
}

static void on_another_thread(void *(*body)(void *), void *user)
{
    expect(pthread_join(start(body, user), NULL) == 0);
}

static void *use_and_destroy(void *context)
{
    reversal r = reversal_open(context, COUNT);
    for (int round = 0; round < 20; round++)
        reversal_run(&r, round);
    reversal_close(&r);
    tsr_context_destroy(context);
    return NULL;
}

#define refused(call) expect_refused((call), TSR_ERR_INVALID, "MPI_THREAD_SERIALIZED")

static void *cross_nodes(void *user)
{
    const reversal *r = user;
    tsr_buffers buffers = {r->source, r->target};
    tsr_context *context;
    tsr_executor *executor;
    tsr_group *group;
    tsr_plan *plan;
    refused(tsr_context_create_mpi(MPI_COMM_WORLD, NULL, &context));
    refused(tsr_context_barrier(r->context));
    refused(tsr_context_load_tuning(r->context, "/dev/null"));
    refused(tsr_reshard(r->context, 1, &r->move, &buffers, NULL));
    refused(tsr_reshard_decline(r->context, 1, &r->move, TSR_ERR_NOMEM));
    refused(tsr_executor_start(r->executor, &buffers, NULL));
    expect_ok(tsr_plan_create(1, &r->move, NULL, &plan));
    refused(tsr_executor_create(r->context, plan, NULL, &executor));
    tsr_plan_destroy(plan);
    expect_ok(tsr_context_group(r->context, NULL, TSR_ALL_AXES, &group));
    refused(tsr_all_reduce(group, r->source, r->target, COUNT, TSR_I32, TSR_SUM, NULL));
    refused(tsr_send(group, r->source, COUNT, TSR_I32, tsr_group_rank(group) ^ 2, NULL));
    return NULL;
}

static tsr_status reduce_on_node(tsr_context *context)
{
    tsr_mesh *mesh;
    tsr_group *node;
    int32_t value = tsr_context_rank(context);
    expect_ok(tsr_mesh_create(2, (int[]){2, 2}, NULL, NULL, &mesh));
    expect_ok(tsr_context_group(context, mesh, 1, &node));
    tsr_mesh_destroy(mesh);
    tsr_status status = tsr_all_reduce(node, &value, &value, 1, TSR_I32, TSR_SUM, NULL);
    expect(status != TSR_OK || value == (tsr_context_rank(context) < 2 ? 1 : 5));
    return status;
}

static void *stay_on_node(void *context)
{
    tsr_group *all;
    int32_t value = tsr_context_rank(context);
    expect_ok(reduce_on_node(context));
    expect_ok(tsr_context_group(context, NULL, TSR_ALL_AXES, &all));
    expect_ok(value % 2 ? tsr_receive(all, &value, 1, TSR_I32, value - 1, NULL)
                        : tsr_send(all, &value, 1, TSR_I32, value + 1, NULL));
    expect(value == tsr_context_rank(context) / 2 * 2);
    return NULL;
}

/* Any call that waits would advance the run. */
static void *meet_a_run(void *user)
{
    const reversal *r = user;
    bool done;
    refused(tsr_executor_test(r->executor, &done));
    refused(tsr_executor_wait(r->executor));
    refused(reduce_on_node(r->context));
    return NULL;
}

static void *destroy_a_run(void *user)
{
    reversal *r = user;
    tsr_executor_destroy(r->executor);
    tsr_context_destroy(r->context);
    return NULL;
}

/* Rank 0 starts the run, which cannot end before the others do. */
static void start_on_rank_0(const reversal *r)
{
    reversal_fill(r, 1);
    if (tsr_context_rank(r->context) == 0)
        expect_ok(tsr_executor_start(r->executor, &(tsr_buffers){r->source, r->target}, NULL));
}

static void only_the_main_thread_calls_mpi(void)
{
    on_another_thread(use_and_destroy, open_context(MPI_COMM_WORLD, 0));

    static reversal r; /* MPI may keep its buffers. */
    r = reversal_open(open_context(MPI_COMM_WORLD, 2), COUNT);
    bool first = tsr_context_rank(r.context) == 0;
    if (first)
        on_another_thread(cross_nodes, &r);
    reversal_run(&r, 0);
    on_another_thread(stay_on_node, r.context);

    start_on_rank_0(&r);
    if (first)
        on_another_thread(meet_a_run, &r);
    MPI_Barrier(MPI_COMM_WORLD);
    if (!first)
        expect_ok(tsr_executor_start(r.executor, &(tsr_buffers){r.source, r.target}, NULL));
    expect_ok(tsr_executor_wait(r.executor));
    reversal_check(&r, 1);
    expect_ok(tsr_context_barrier(r.context));

    r = reversal_open(r.context, 16); /* So short that MPI needs no receiver to finish. */
    start_on_rank_0(&r);
    on_another_thread(destroy_a_run, &r);
}

static void *create_use_and_destroy(void *comm)
{
    return use_and_destroy(open_context(*(MPI_Comm *)comm, 1));
}

static void two_contexts_work_at_once(void)
{
    MPI_Comm comms[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int i = 0; i < 2; i++)
        threads[i] = start(create_use_and_destroy, &comms[i]);
    for (int i = 0; i < 2; i++)
        expect(pthread_join(threads[i], NULL) == 0);
}

/* So the caller's own MPI calls may run beside it, at any level. */
static void a_slow_wait_on_one_node_calls_no_mpi(void)
{
    tsr_context *context = open_context(MPI_COMM_WORLD, 0);
    int before = calls;
    if (tsr_context_rank(context) == 0)
        usleep(100000);
    expect_ok(tsr_context_barrier(context));
    expect(calls == before);
    tsr_context_destroy(context);
}

/* The others destroy their contexts, and go on without rank 0. Its notice is on its way by then,
 * or is sent later. */
static void a_notice_stays_out_of_the_next_context(bool late)
{
    int rank;
    MPI_Comm others;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank > 0 ? 0 : MPI_UNDEFINED, rank, &others);
    tsr_context *context = open_context(MPI_COMM_WORLD, 1);
    usleep((rank == 0) == late ? 300000 : 100000);
    if (rank == 0)
        tsr_context_abort(context, "rank 0 leaves");
    tsr_context_destroy(context);
    if (rank == 0)
        return;
    usleep(late ? 400000 : 0);
    use_and_destroy(open_context(others, 1));
}

static void old_communicators_are_freed(void)
{
    int before = frees;
    for (int i = 0; i < 100; i++)
        tsr_context_destroy(open_context(MPI_COMM_SELF, 0));
    expect(frees - before >= 100 - 64);
}

/* As a program's destructors may do. */
static void contexts_outlive_mpi(void)
{
    tsr_context *aborted = open_context(MPI_COMM_WORLD, 1);
    tsr_context *used = open_context(MPI_COMM_WORLD, 1);
    expect(MPI_Finalize() == MPI_SUCCESS);
    int before = calls;
    tsr_context_abort(aborted, "the program is ending");
    expect_refused(tsr_context_barrier(used), TSR_ERR_INVALID, "finalised");
    tsr_context_destroy(aborted);
    tsr_context_destroy(used);
    expect(calls == before);
}

int main(int argc, char **argv)
{
    expect(argc == 2);
    int wanted = strcmp(argv[1], "single") == 0       ? MPI_THREAD_SINGLE
                 : strcmp(argv[1], "funneled") == 0   ? MPI_THREAD_FUNNELED
                 : strcmp(argv[1], "serialized") == 0 ? MPI_THREAD_SERIALIZED
                                                      : MPI_THREAD_MULTIPLE;
    main_thread = pthread_self();
    MPI_Init_thread(NULL, NULL, wanted, &level);
    if (level < MPI_THREAD_SERIALIZED)
        only_the_main_thread_calls_mpi();
    else
        two_contexts_work_at_once();
    a_slow_wait_on_one_node_calls_no_mpi();
    a_notice_stays_out_of_the_next_context(false);
    a_notice_stays_out_of_the_next_context(true);
    old_communicators_are_freed();
    contexts_outlive_mpi();
    return 0;
}
