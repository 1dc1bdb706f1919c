/* Syncs weights between two programs that were launched apart, and that MPI joins.
 *
 *     mpirun -np 2 two_jobs trainer                   prints a port, and waits there
 *     mpirun -np 4 two_jobs server PORT TP [LAYOUT]   replicas of TP ranks each
 *
 * LAYOUT, in JSON, replaces that of the server's first tensor. Open MPI 4 needs both jobs to name
 * one ompi-server. Each job tells the other its layouts as JSON, and neither takes them on trust.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tessera/mpi.h>

#include "launch.h"

enum {
    TENSORS = 2,
    VERSIONS = 3,
    MOST_RANKS = 1024,
    MOST_JSON_BYTES = 16 << 10
};

typedef enum role {
    TRAINER,
    SERVER
} role;

static const struct {
    const char *name;
    int64_t shape[2];
    int served_dim; /* The one that tensor parallelism splits. */
} model[TENSORS] = {{"up", {1024, 256}, 0}, {"down", {256, 1024}, 1}};

typedef struct job {
    role role;
    int tp;
    const char *given_layout;
    MPI_Comm both; /* The trainer's ranks, then the server's. */
    int rank;
    int first_rank[3]; /* Of each role, and then the number of ranks. */
    tsr_layout *layouts[2][TENSORS];
    float *shards[TENSORS];
    tsr_context *context;
    tsr_plan *plan;
    tsr_executor *executor;
} job;

static void join(job *j, const char *given_port)
{
    char port[MPI_MAX_PORT_NAME] = "";
    int rank;
    MPI_Comm other;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (j->role == TRAINER && rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        printf("%s\n", port);
        (void)fflush(stdout);
    }
    if (j->role == TRAINER)
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    else
        MPI_Comm_connect(given_port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    if (port[0])
        MPI_Close_port(port);
    MPI_Intercomm_merge(other, j->role == SERVER, &j->both);
    (j->role == TRAINER ? MPI_Comm_size : MPI_Comm_remote_size)(other, &j->first_rank[SERVER]);
    MPI_Comm_disconnect(&other);
    MPI_Comm_rank(j->both, &j->rank);
    MPI_Comm_size(j->both, &j->first_rank[2]);
}

/* Fails on every rank of both jobs if it does on any, so that none waits for one that has left. */
static tsr_status agree(const job *j, tsr_status own)
{
    int failed = own != TSR_OK;
    MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_LOR, j->both);
    return failed && own == TSR_OK ? tsr_fail(TSR_ERR_PEER, "another rank has failed") : own;
}

/* FSDP for the trainer, and replicas with tensor parallelism for the server. */
static tsr_status describe_own(const job *j, int tensor, char **json)
{
    const int size = j->first_rank[j->role + 1] - j->first_rank[j->role];
    const int split = j->role == TRAINER ? size : j->tp;
    if (size > MOST_RANKS || split < 1 || size % split)
        return tsr_fail(TSR_ERR_INVALID, "cannot split %d ranks into groups of %d", size, split);
    int ranks[MOST_RANKS];
    for (int i = 0; i < size; i++)
        ranks[i] = j->first_rank[j->role] + i;
    const tsr_placement placements[] = {
        tsr_replicate(), tsr_shard(j->role == TRAINER ? 0 : model[tensor].served_dim)};
    tsr_mesh *mesh;
    tsr_layout *layout = NULL;
    TRY(tsr_mesh_create(2, (int[]){size / split, split}, ranks, NULL, &mesh));
    tsr_status status =
        tsr_layout_create(mesh, 2, model[tensor].shape, 2, placements, NULL, &layout);
    if (status == TSR_OK)
        status = tsr_layout_to_json(layout, json);
    tsr_layout_destroy(layout);
    tsr_mesh_destroy(mesh);
    return status;
}

/* A layout that parses may still ask for another tensor, or name the other job's ranks. */
static tsr_status check_layout(const job *j, role owner, int tensor, const tsr_layout *layout)
{
    if (tsr_layout_ndim(layout) != 2 ||
        memcmp(tsr_layout_shape(layout), model[tensor].shape, sizeof model[tensor].shape) != 0)
        return tsr_fail(TSR_ERR_INVALID, "the shape is not the model's");
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    for (int axis = 0; axis < tsr_mesh_axis_count(mesh); axis++)
        if (tsr_layout_placements(layout)[axis].kind == TSR_PARTIAL)
            return tsr_fail(TSR_ERR_INVALID, "a weight cannot be Partial");
    for (int position = 0; position < tsr_mesh_size(mesh); position++) {
        const int rank = tsr_mesh_rank(mesh, position);
        size_t boxes;
        if (rank < j->first_rank[owner] || rank >= j->first_rank[owner + 1])
            return tsr_fail(TSR_ERR_INVALID, "rank %d is not one of that job's", rank);
        TRY(tsr_layout_boxes(layout, rank, 0, NULL, &boxes));
        if (boxes > 1)
            return tsr_fail(TSR_ERR_INVALID, "the shard of rank %d is not one box", rank);
    }
    return TSR_OK;
}

/* The owner's first rank sends `own` to all. Its length is checked before any of it is taken. */
static tsr_status share_layout(job *j, role owner, int tensor, const char *own)
{
    const int root = j->first_rank[owner];
    char json[MOST_JSON_BYTES + 1];
    uint64_t length = strlen(own);
    MPI_Bcast(&length, 1, MPI_UINT64_T, root, j->both);
    if (length > MOST_JSON_BYTES)
        return tsr_fail(TSR_ERR_INVALID, "it is longer than %d bytes", MOST_JSON_BYTES);
    if (j->rank == root)
        memcpy(json, own, length);
    MPI_Bcast(json, (int)length, MPI_CHAR, root, j->both);
    json[length] = '\0';
    TRY(tsr_layout_from_json(json, &j->layouts[owner][tensor]));
    return check_layout(j, owner, tensor, j->layouts[owner][tensor]);
}

static tsr_status exchange_layouts(job *j, int tensor)
{
    char *json = NULL;
    tsr_status status = agree(j, describe_own(j, tensor, &json));
    const char *own = j->given_layout && tensor == 0 ? j->given_layout : json;
    for (role owner = TRAINER; owner <= SERVER && status == TSR_OK; owner++) {
        status = agree(j, share_layout(j, owner, tensor, own));
        if (status != TSR_OK)
            tsr_fail(status, "the %s's layout of \"%s\": %s",
                     owner == TRAINER ? "trainer" : "server", model[tensor].name, tsr_last_error());
    }
    tsr_text_free(json);
    return status;
}

static tsr_status make_plan(job *j)
{
    tsr_move moves[TENSORS];
    for (int t = 0; t < TENSORS; t++) {
        moves[t] = (tsr_move){j->layouts[TRAINER][t], j->layouts[SERVER][t], TSR_F32,
                              .name = model[t].name};
        const int64_t count = tsr_layout_local_count(j->layouts[j->role][t], j->rank);
        j->shards[t] = calloc((size_t)count + 1, sizeof(float));
        if (!j->shards[t])
            return tsr_fail(TSR_ERR_NOMEM, "no memory for \"%s\"", model[t].name);
    }
    tsr_plan_opts opts = TSR_PLAN_OPTS_INIT;
    TRY(tsr_context_fill_plan_opts(j->context, &opts)); /* So that hosts relay to each other. */
    return tsr_plan_create(TENSORS, moves, &opts, &j->plan);
}

/* A trainer writes a version's weights into its shard. A server checks that it has them. */
static tsr_status visit_shard(const job *j, int tensor, int version)
{
    tsr_box box = {0};
    size_t boxes;
    TRY(tsr_layout_boxes(j->layouts[j->role][tensor], j->rank, 1, &box, &boxes));
    float *value = j->shards[tensor];
    for (int64_t row = box.offset[0]; row < box.offset[0] + box.shape[0]; row++) {
        for (int64_t column = box.offset[1]; column < box.offset[1] + box.shape[1]; column++) {
            const int64_t index = row * model[tensor].shape[1] + column;
            const float weight = (float)((index * TENSORS + tensor) * VERSIONS + version);
            if (j->role == TRAINER)
                *value = weight;
            if (*value++ != weight)
                return tsr_fail(TSR_ERR_MISMATCH, "\"%s\" is wrong", model[tensor].name);
        }
    }
    return TSR_OK;
}

static tsr_status visit_shards(const job *j, role who, int version)
{
    for (int t = 0; t < TENSORS && j->role == who; t++)
        TRY(visit_shard(j, t, version));
    return TSR_OK;
}

static tsr_status synchronise(job *j)
{
    for (int t = 0; t < TENSORS; t++)
        TRY(exchange_layouts(j, t));
    tsr_context_opts opts = TSR_CONTEXT_OPTS_INIT;
    opts.timeout_seconds = 60;
    TRY(tsr_context_create_mpi(j->both, &opts, &j->context));
    TRY(agree(j, make_plan(j)));
    TRY(tsr_executor_create(j->context, j->plan, NULL, &j->executor));
    tsr_buffers buffers[TENSORS];
    for (int t = 0; t < TENSORS; t++)
        buffers[t] = j->role == TRAINER ? (tsr_buffers){.source = j->shards[t]}
                                        : (tsr_buffers){.target = j->shards[t]};
    for (int version = 1; version <= VERSIONS; version++) {
        TRY(agree(j, visit_shards(j, TRAINER, version)));
        TRY(tsr_executor_run(j->executor, buffers, NULL));
        TRY(agree(j, visit_shards(j, SERVER, version)));
        if (j->rank == j->first_rank[j->role])
            printf("Version %d: every server rank has verified its shards.\n", version);
    }
    return TSR_OK;
}

int main(int argc, char **argv)
{
    const bool trains = argc == 2 && strcmp(argv[1], "trainer") == 0;
    if (!trains && (argc < 4 || argc > 5 || strcmp(argv[1], "server") != 0)) {
        fputs("Usage: two_jobs trainer | two_jobs server PORT TP [LAYOUT]\n", stderr);
        return 2;
    }
    const long tp = trains ? 0 : strtol(argv[3], NULL, 10);
    job j = {.role = trains ? TRAINER : SERVER,
             .tp = tp > 0 && tp <= MOST_RANKS ? (int)tp : 0,
             .given_layout = argc == 5 ? argv[4] : NULL};
    MPI_Init(NULL, NULL);
    join(&j, argv[2]);
    const tsr_status status = synchronise(&j);
    if (status != TSR_OK)
        fprintf(stderr, "error: %s\n", tsr_last_error());

    tsr_executor_destroy(j.executor);
    tsr_plan_destroy(j.plan);
    tsr_context_destroy(j.context);
    for (int t = 0; t < TENSORS; t++) {
        tsr_layout_destroy(j.layouts[TRAINER][t]);
        tsr_layout_destroy(j.layouts[SERVER][t]);
        free(j.shards[t]);
    }
    MPI_Comm_free(&j.both);
    MPI_Finalize();
    return status == TSR_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
