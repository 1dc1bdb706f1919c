/* Every allocation of one rank failed in turn, from making its context to dumping its trace. That
 * rank reports no memory, the others report that rank, and nobody waits for a deadline. */
#include <dirent.h>
#include <jansson.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tessera/cases.h>
#include <tessera/dtensor.h>

#include "faults/matrix.h"
#include "faults/sockets.h"
#include "support/allocations.h"
#include "support/directory.h"
#include "support/table.h"

enum {
    RANKS = 2,
    VICTIM = 1,
    SIDE = 96
};

static test_path directory;

static tsr_status run_prepared(tsr_context *context, const tsr_move *move, tsr_buffers buffers)
{
    tsr_plan *plan;
    tsr_executor *executor;
    TSRI_TRY(tsr_plan_create(1, move, NULL, &plan));
    tsr_status status = tsr_executor_create(context, plan, NULL, &executor);
    tsr_plan_destroy(plan);
    long before = allocations_by_this_thread();
    for (int i = 0; i < 2 && status == TSR_OK; i++)
        status = tsr_executor_run(executor, &buffers, NULL);
    if (status == TSR_OK && allocations_by_this_thread() != before)
        status = tsr_fail(TSR_ERR_SYSTEM, "a prepared run allocated");
    tsr_executor_destroy(executor);
    return status;
}

static tsr_status run_eagerly(tsr_context *context, const tsr_move *move, tsr_buffers buffers)
{
    TSRI_TRY(tsr_reshard(context, 1, move, &buffers, NULL));
    return tsr_reshard(context, 1, move, &buffers, NULL);
}

static tsr_status run_on_tensors(tsr_context *context, const tsr_move *move, tsr_buffers buffers)
{
    tsr_dtensor *from;
    tsr_dtensor *to;
    TSRI_TRY(tsr_dtensor_from_local(context, move->from, TSR_I32, NULL, buffers.source, &from));
    tsr_status status = tsr_dtensor_reshard(from, move->to, &to);
    if (status == TSR_OK)
        status = tsr_dtensor_full(to, buffers.target);
    tsr_dtensor_destroy(from);
    tsr_dtensor_destroy(to);
    return status;
}

static tsr_status make_move(tsr_context *context, tsr_placement from, tsr_placement to,
                            tsr_status (*how)(tsr_context *context, const tsr_move *move,
                                              tsr_buffers buffers))
{
    int32_t target[SIDE * SIDE] = {-1};
    tsr_layout *layouts[2] = {NULL};
    void *source = NULL;
    int rank = tsr_context_rank(context);
    tsr_status status = matrix_layout(RANKS, SIDE, SIDE, from, &layouts[0]);
    if (status == TSR_OK)
        status = matrix_layout(RANKS, SIDE, SIDE, to, &layouts[1]);
    if (status == TSR_OK)
        status = tsr_buffer_alloc(context, TSR_MEMORY_HOST, sizeof target, &source);
    if (status == TSR_OK) {
        matrix_fill(layouts[0], rank, source);
        status = how(context, &(tsr_move){layouts[0], layouts[1], TSR_I32, .name = "w"},
                     (tsr_buffers){source, target});
    }
    if (status == TSR_OK)
        status = matrix_verify(layouts[1], rank, target);
    (void)tsr_buffer_free(context, TSR_MEMORY_HOST, source);
    tsr_layout_destroy(layouts[0]);
    tsr_layout_destroy(layouts[1]);
    return status;
}

static tsr_status journey(tsr_context *context)
{
    TSRI_TRY(make_move(context, tsr_shard(0), tsr_shard(1), run_prepared));
    TSRI_TRY(make_move(context, tsr_partial(TSR_SUM), tsr_replicate(), run_prepared));
    TSRI_TRY(make_move(context, tsr_partial(TSR_SUM), tsr_shard(1), run_eagerly));
    return make_move(context, tsr_shard(1), tsr_replicate(), run_on_tensors);
}

static tsr_context_opts options(void)
{
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    opts.timeout_seconds = 30;
    opts.plan_cache_size = 1;
    return opts;
}

static tsr_status be_thread(tsr_context *context, void *statuses)
{
    if (tsr_context_rank(context) != VICTIM)
        spare_this_thread();
    return ((tsr_status *)statuses)[tsr_context_rank(context)] = journey(context);
}

/* The launcher gives the first failure, which may be a bystander's report of the victim's. */
static tsr_status on_threads(void *unused)
{
    (void)unused;
    tsr_context_opts opts = options();
    tsr_status statuses[RANKS] = {TSR_OK};
    tsr_status status = tsr_launch_threads(RANKS, &opts, be_thread, statuses);
    for (int rank = 0; rank < RANKS; rank++)
        assert_true(rank == VICTIM || statuses[rank] == TSR_OK || statuses[rank] == TSR_ERR_PEER);
    return statuses[VICTIM] != TSR_OK ? statuses[VICTIM] : status;
}

static tsr_status be_process(const sockets *all, int rank, bool peer_memory)
{
    tsr_context *context;
    tsr_context_opts opts = options();
    opts.no_peer_memory = !peer_memory;
    sockets_keep(all, rank);
    tsr_transport transport = sockets_transport(all, rank, peer_memory);
    TSRI_TRY(tsr_context_create(&transport, &opts, &context));
    tsr_status status = journey(context);
    tsr_context_destroy(context);
    return status;
}

static int count_open_files(void)
{
    int count = 0;
    DIR *files = opendir("/proc/self/fd");
    assert_non_null(files);
    while (readdir(files))
        count++;
    closedir(files);
    return count;
}

static tsr_status on_processes(void *peer_memory)
{
    int open_files = count_open_files();
    sockets all;
    assert_true(sockets_open(RANKS, &all));
    for (int rank = 0; rank < RANKS; rank++) {
        pid_t child = rank == VICTIM ? 1 : fork();
        assert_true(child >= 0);
        if (child == 0) {
            spare_this_thread();
            _exit((int)be_process(&all, rank, peer_memory));
        }
    }
    tsr_status status = be_process(&all, VICTIM, peer_memory);
    for (int ended; wait(&ended) > 0;)
        assert_true(WIFEXITED(ended) && (ended == 0 || WEXITSTATUS(ended) == TSR_ERR_PEER));
    assert_int_equal(count_open_files(), open_files);
    return status;
}

static tsr_status explain(void)
{
    tsr_trace *trace;
    char *text = NULL;
    char *json = NULL;
    TSRI_TRY(tsr_trace_load(directory.text, &trace));
    tsr_status status = tsr_trace_to_text(trace, &text);
    if (status == TSR_OK)
        status = tsr_trace_to_json(trace, &json);
    if (status == TSR_OK)
        status = tsr_trace_write_timeline(trace, test_join(directory.text, "timeline").text);
    tsr_text_free(text);
    tsr_text_free(json);
    tsr_trace_destroy(trace);
    return status;
}

static tsr_status dump_and_explain(void *unused)
{
    (void)unused;
    tsr_context *contexts[2];
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    opts.timeout_seconds = 1e-6;
    TSRI_TRY(tsr_context_create_threads(2, &opts, contexts));
    assert_int_equal(tsr_context_barrier(contexts[0]), TSR_ERR_TIMEOUT);
    tsr_status status = tsr_context_dump_trace(contexts[0], directory.text);
    tsr_context_destroy(contexts[0]);
    tsr_context_destroy(contexts[1]);
    return status == TSR_OK ? explain() : status;
}

static tsr_status store_plan(void *unused)
{
    (void)unused;
    static const char stored[] = "{\"moves\": [{\"name\": \"w\", \"shape\": [8], \"dst\": "
                                 "{\"mesh\": [2], \"ranks\": [3, 1]},"
                                 " \"src\": {\"mesh\": [2], \"names\": [\"dp\"],"
                                 " \"placements\": [{\"shard\": 0, \"sizes\": [3, 5]}]}}],"
                                 " \"options\": {\"nodes\": [0, 0, 1, 1]}}";
    tsr_plan *plan;
    char *text = NULL;
    TSRI_TRY(tsr_plan_from_json(stored, &plan));
    tsr_status status = tsr_plan_to_json(plan, &text);
    tsr_text_free(text);
    tsr_plan_destroy(plan);
    return status;
}

static const struct row {
    const char *name;
    tsr_status (*work)(void *user);
    void *user;
} rows[] = {
    {"threads", on_threads, NULL},
    {"processes with peer memory", on_processes, "yes"},
    {"processes with callbacks", on_processes, NULL},
    {"the flight recorder", dump_and_explain, NULL},
    {"a stored plan", store_plan, NULL},
};

static void check_row(void **state)
{
    const struct row *row = *state;
    assert_survives_each_failed_allocation(row->work, row->user);
}

int main(void)
{
    json_set_alloc_funcs(malloc, free); /* Here these are the ones that fail. */
    directory = test_make_directory();
    int failures = RUN_TABLE(rows, check_row);
    test_remove_directory(directory.text);
    return failures;
}
