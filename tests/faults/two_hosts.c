/* Under scripts/two-hosts: moves put on the link what their plans say, and a cut link ends in an
 * error that names a rank across it. */
#include <net/if.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <tessera/mpi.h>

#include "base/clock.h"
#include "base/integer.h"
#include "faults/matrix.h"
#include "support/directory.h"

enum {
    RANKS = 4,
    SIDE = 1024,
    TIMEOUT_SECONDS = 2
};

static int32_t source[SIDE * SIDE];
static int32_t target[SIDE * SIDE];

/* Both directions, as this host's end counts them. */
static double bytes_on_link(const char *link)
{
    double bytes = 0;
    char line[512];
    FILE *table = fopen("/proc/self/net/dev", "re");
    while (table && fgets(line, sizeof line, table)) {
        char *at = strstr(line, link);
        if (!at || at[strlen(link)] != ':')
            continue;
        at += strlen(link) + 1;
        for (int column = 0; column <= 8; column++)
            bytes += strtod(at, &at) * (column % 8 == 0);
    }
    if (table)
        (void)fclose(table);
    return bytes;
}

static tsr_status cut(const char *link)
{
    struct ifreq down = {0};
    (void)snprintf(down.ifr_name, sizeof down.ifr_name, "%s", link);
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    bool done = ioctl(fd, SIOCSIFFLAGS, &down) == 0;
    close(fd);
    return done ? TSR_OK : tsr_fail(TSR_ERR_SYSTEM, "cannot take %s down", link);
}

static tsr_status prepare(tsr_context *context, tsr_placement from, tsr_placement to,
                          tsr_plan **plan, tsr_executor **executor)
{
    tsr_layout *layouts[2];
    tsr_plan_opts opts = TSR_PLAN_OPTS_INIT;
    opts.nodes = tsr_context_nodes(context);
    opts.nodes_length = RANKS;
    if (memcmp(opts.nodes, (const int[]){0, 0, 1, 1}, sizeof(int[RANKS])) != 0)
        return tsr_fail(TSR_ERR_SYSTEM, "the two hosts were not found");
    TSRI_TRY(matrix_layout(RANKS, SIDE, SIDE, from, &layouts[0]));
    TSRI_TRY(matrix_layout(RANKS, SIDE, SIDE, to, &layouts[1]));
    TSRI_TRY(
        tsr_plan_create(1, &(tsr_move){layouts[0], layouts[1], .dtype = TSR_I32}, &opts, plan));
    matrix_fill(layouts[0], tsr_context_rank(context), source);
    memset(target, -1, sizeof target);
    tsr_layout_destroy(layouts[0]);
    tsr_layout_destroy(layouts[1]);
    return tsr_executor_create(context, *plan, NULL, executor);
}

static tsr_status measure(tsr_context *context, const char *link, const char *name,
                          tsr_placement from, tsr_placement to)
{
    tsr_plan *plan = NULL;
    tsr_executor *executor = NULL;
    tsr_cost cost = TSR_COST_INIT;
    TSRI_TRY(prepare(context, from, to, &plan, &executor));
    TSRI_TRY(tsr_plan_cost(plan, &cost));
    double before = bytes_on_link(link);
    TSRI_TRY(tsr_context_barrier(context));
    TSRI_TRY(tsr_executor_run(executor, &(tsr_buffers){source, target}, NULL));
    TSRI_TRY(tsr_context_barrier(context));
    double ratio = (bytes_on_link(link) - before) / (double)cost.cross_node_bytes;
    TSRI_TRY(matrix_verify(tsr_plan_move(plan, 0)->to, tsr_context_rank(context), target));
    tsr_executor_destroy(executor);
    tsr_plan_destroy(plan);
    if (tsr_context_rank(context) == 0)
        printf("%s: %.0f bytes planned; the link carried %.3f times that\n", name,
               (double)cost.cross_node_bytes, ratio);
    return ratio > 0.9 && ratio < 1.1 ? TSR_OK
                                      : tsr_fail(TSR_ERR_SYSTEM, "%s: ratio %g", name, ratio);
}

static tsr_status check_traffic(const char *link)
{
    tsr_context *context;
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    opts.timeout_seconds = 60;
    TSRI_TRY(tsr_context_create_mpi(MPI_COMM_WORLD, &opts, &context));
    TSRI_TRY(measure(context, link, "S0 to R", tsr_shard(0), tsr_replicate()));
    TSRI_TRY(measure(context, link, "S0 to S1", tsr_shard(0), tsr_shard(1)));
    TSRI_TRY(measure(context, link, "P to S0", tsr_partial(TSR_SUM), tsr_shard(0)));
    TSRI_TRY(measure(context, link, "P to R", tsr_partial(TSR_SUM), tsr_replicate()));
    tsr_context_destroy(context);
    return TSR_OK;
}

/* The hosts share a file system, so files can keep them in step once the link is gone. */
static void meet(const char *directory, const char *stage, int own)
{
    char name[32];
    (void)snprintf(name, sizeof name, "%s%d", stage, own);
    (void)symlink(".", test_join(directory, name).text);
    for (int rank = 0, tries = 0; rank < RANKS && tries < 30000; tries++, usleep(1000)) {
        (void)snprintf(name, sizeof name, "%s%d", stage, rank);
        rank += access(test_join(directory, name).text, F_OK) == 0;
    }
}

static tsr_status check_trace(const char *directory)
{
    tsr_trace *trace;
    char *text;
    TSRI_TRY(tsr_trace_load(directory, &trace));
    TSRI_TRY(tsr_trace_to_text(trace, &text));
    printf("%s", text);
    bool right =
        strstr(text, "ranks 0, 1 waited for ranks 2, 3") && strstr(text, "suspect the link");
    tsr_text_free(text);
    tsr_trace_destroy(trace);
    return right ? TSR_OK : tsr_fail(TSR_ERR_SYSTEM, "the trace does not blame the link");
}

static tsr_status check_cut(const char *link, const char *directory)
{
    tsr_context *context;
    tsr_plan *plan = NULL;
    tsr_executor *executor = NULL;
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    opts.timeout_seconds = TIMEOUT_SECONDS;
    opts.trace_dir = directory;
    TSRI_TRY(tsr_context_create_mpi(MPI_COMM_WORLD, &opts, &context));
    TSRI_TRY(prepare(context, tsr_shard(0), tsr_shard(1), &plan, &executor));
    int rank = tsr_context_rank(context);
    meet(directory, "ready", rank);
    TSRI_TRY(rank == 0 ? cut(link) : TSR_OK);
    meet(directory, "cut", rank);

    int64_t start = tsri_now_ns();
    tsr_status status = tsr_executor_run(executor, &(tsr_buffers){source, target}, NULL);
    double seconds = (double)(tsri_now_ns() - start) * 1e-9;
    if (status != TSR_ERR_TIMEOUT || seconds > TIMEOUT_SECONDS + 10 ||
        !strstr(tsr_last_error(), rank < 2 ? "waiting for ranks 2, 3" : "waiting for ranks 0, 1") ||
        tsr_context_barrier(context) != status)
        return tsr_fail(TSR_ERR_SYSTEM, "after %g s: %s", seconds, tsr_last_error());
    TSRI_TRY(matrix_verify(tsr_plan_move(plan, 0)->from, rank, source));
    tsr_executor_destroy(executor);
    tsr_plan_destroy(plan);
    tsr_context_destroy(context);
    meet(directory, "failed", rank);
    return rank == 0 ? check_trace(directory) : TSR_OK;
}

int main(void)
{
    const char *link = getenv("TESSERA_LINK");
    if (!link)
        return 2;
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    test_path directory = rank == 0 ? test_make_directory() : (test_path){""};
    MPI_Bcast(&directory, sizeof directory, MPI_BYTE, 0, MPI_COMM_WORLD);
    bool passed = check_traffic(link) == TSR_OK && check_cut(link, directory.text) == TSR_OK;
    if (!passed) {
        (void)fprintf(stderr, "rank %d: %s\n", rank, tsr_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
    if (rank == 0)
        test_remove_directory(directory.text);
    return 0;
}
