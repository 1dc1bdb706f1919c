/* Times a weight sync from trainers to one replica and to all, with and without the relay, beside
 * MPI_Bcast. Each rank should be a host: scripts/bench-relay makes some. The first ranks train, and
 * each of the others holds the whole model. Every run is verified.
 *
 *     mpirun ... bench_relay [TRAINERS [TENSORS [ROWS]]]    A tensor is ROWS x 1,024 of i32. */
#include <stdio.h>
#include <stdlib.h>

#include <tessera/mpi.h>
#include <tessera/tessera.h>

enum {
    COLUMNS = 1024,
    MOST_RANKS = 256,
    MOST_TENSORS = 256,
    REPEATS = 3
};

typedef struct model {
    tsr_context *context;
    int rank;
    int trainers;
    int tensors;
    int rows;
    int32_t *values; /* All the tensors, whole. A trainer's source is its rows of them. */
} model;

static void require(tsr_status status)
{
    if (status != TSR_OK) {
        (void)fprintf(stderr, "bench_relay: %s\n", tsr_last_error());
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

static size_t element_count(const model *m)
{
    return (size_t)m->tensors * (size_t)m->rows * COLUMNS;
}

static tsr_layout *make_layout(const model *m, int first_rank, int size, tsr_placement placement)
{
    int ranks[MOST_RANKS];
    for (int i = 0; i < size; i++)
        ranks[i] = first_rank + i;
    tsr_mesh *mesh;
    tsr_layout *layout;
    require(tsr_mesh_create(1, &size, ranks, NULL, &mesh));
    require(
        tsr_layout_create(mesh, 2, (int64_t[]){m->rows, COLUMNS}, 1, &placement, NULL, &layout));
    tsr_mesh_destroy(mesh);
    return layout;
}

/* A plan that is not told of the nodes has the trainers send to every replica. */
static tsr_executor *prepare(const model *m, int replicas, bool relays, tsr_buffers *buffers)
{
    tsr_layout *from = make_layout(m, 0, m->trainers, tsr_shard(0));
    tsr_layout *to = make_layout(m, m->trainers, replicas, tsr_replicate());
    tsr_move moves[MOST_TENSORS];
    size_t first_row = m->rank < m->trainers ? (size_t)(m->rank * (m->rows / m->trainers)) : 0;
    for (int i = 0; i < m->tensors; i++) {
        int32_t *tensor = m->values + (size_t)i * (size_t)m->rows * COLUMNS;
        moves[i] = (tsr_move){from, to, .dtype = TSR_I32};
        buffers[i] = m->rank < m->trainers ? (tsr_buffers){.source = tensor + first_row * COLUMNS}
                                           : (tsr_buffers){.target = tensor};
    }
    tsr_plan_opts opts = TSR_PLAN_OPTS_INIT;
    if (relays)
        require(tsr_context_fill_plan_opts(m->context, &opts));
    tsr_plan *plan;
    tsr_executor *executor;
    require(tsr_plan_create((size_t)m->tensors, moves, &opts, &plan));
    require(tsr_executor_create(m->context, plan, NULL, &executor));
    tsr_plan_destroy(plan);
    tsr_layout_destroy(from);
    tsr_layout_destroy(to);
    return executor;
}

/* Each trainer broadcasts its share of the bytes, as one block. */
static void broadcast(const model *m)
{
    int count = (int)(element_count(m) / (size_t)m->trainers);
    for (int root = 0; root < m->trainers; root++)
        MPI_Bcast(m->values + (size_t)root * (size_t)count, count, MPI_INT32_T, root,
                  MPI_COMM_WORLD);
}

/* Seconds until the last rank has all. With no executor, it times MPI. */
static double time_once(const model *m, int replicas, tsr_executor *executor,
                        const tsr_buffers *buffers)
{
    for (size_t i = 0; i < element_count(m); i++)
        m->values[i] = m->rank < m->trainers ? (int32_t)i : -1;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    if (executor)
        require(tsr_executor_run(executor, buffers, NULL));
    else
        broadcast(m);
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = MPI_Wtime() - start;
    for (size_t i = 0; m->rank < m->trainers + replicas && i < element_count(m); i++)
        if (m->values[i] != (int32_t)i)
            require(tsr_fail(TSR_ERR_MISMATCH, "element %zu is wrong on rank %d", i, m->rank));
    return seconds;
}

typedef enum way {
    RELAYED,
    DIRECT,
    BROADCAST
} way;

/* Prints the best time and its ratio to `one`, unless that is 0, and returns the time. */
static double measure(const model *m, way how, int replicas, double one)
{
    static const char *const names[] = {"Tessera", "Tessera, direct", "MPI_Bcast"};
    tsr_buffers buffers[MOST_TENSORS];
    tsr_executor *executor =
        how == BROADCAST ? NULL : prepare(m, replicas, how == RELAYED, buffers);
    double best = 0;
    for (int i = 0; i < REPEATS; i++) {
        double seconds = time_once(m, replicas, executor, buffers);
        best = i == 0 || seconds < best ? seconds : best;
    }
    tsr_executor_destroy(executor);
    if (m->rank == 0)
        printf("%-16s %8d %8.3f %8.2f\n", names[how], replicas, best, one > 0 ? best / one : 1);
    return best;
}

static int argument(int argc, char **argv, int index, int fallback, int most)
{
    long value = index < argc ? strtol(argv[index], NULL, 10) : fallback;
    if (value < 1 || value > most)
        require(tsr_fail(TSR_ERR_INVALID, "argument %d must be from 1 to %d", index, most));
    return (int)value;
}

int main(int argc, char **argv)
{
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    model m = {.trainers = argument(argc, argv, 1, 1, size - 1),
               .tensors = argument(argc, argv, 2, 4, MOST_TENSORS),
               .rows = argument(argc, argv, 3, 1024, 4096)};
    if (size > MOST_RANKS || m.rows % m.trainers)
        require(tsr_fail(TSR_ERR_INVALID, "at most %d ranks, and trainers must divide the rows",
                         MOST_RANKS));
    require(tsr_context_create_mpi(MPI_COMM_WORLD, NULL, &m.context));
    m.rank = tsr_context_rank(m.context);
    m.values = malloc(element_count(&m) * sizeof *m.values);
    if (!m.values)
        abort();
    if (m.rank == 0)
        printf("%d trainer(s), %d tensor(s), %.0f MiB\n%-16s %8s %8s %8s\n", m.trainers, m.tensors,
               (double)element_count(&m) * 4 / (1 << 20), "way", "replicas", "seconds", "/ one");
    double one = measure(&m, RELAYED, 1, 0);
    for (way how = RELAYED; how <= BROADCAST; how++)
        measure(&m, how, size - m.trainers, one);
    free(m.values);
    tsr_context_destroy(m.context);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
