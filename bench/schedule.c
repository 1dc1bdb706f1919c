/* Times tsr_executor_create() for a weight sync of 45,182 tensors: a model of 58 layers with 256
 * experts each, from FSDP to replicas of TP 8, with 8 ranks a node. No data moves.
 *
 *     bench_schedule [SERVER_RANKS [TRAINER_RANKS]]    With fewer trainers, the servers relay.
 *
 * Each rank is measured in a process of its own, whose peak resident memory is reported. The other
 * ranks do not exist: the transport answers every control message with a copy of it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <tessera/tessera.h>

enum {
    LAYERS = 58,
    EXPERTS = 256,
    TP = 8,
    RANKS_PER_NODE = 8
};

static const struct {
    int per_layer;
    int ndim;
    int64_t shape[2];
    const char *served;
} kinds[] = {
    {2 * EXPERTS + 2, 2, {2048, 7168}, "R,S0"}, /* Gate and up, of the shared expert too. */
    {EXPERTS + 1, 2, {7168, 2048}, "R,S1"},     /* Down. */
    {1, 2, {EXPERTS, 7168}, "R,R"},             /* Router. */
    {1, 2, {1536, 7168}, "R,R"},                /* Query, in two steps. */
    {1, 2, {24576, 1536}, "R,S0"},
    {1, 2, {576, 7168}, "R,R"}, /* Key and value, in two steps. */
    {1, 2, {32768, 512}, "R,S0"},
    {1, 2, {7168, 16384}, "R,S1"}, /* Attention output. */
    {2, 1, {7168}, "R,R"},         /* Norms. */
};

static void require(tsr_status status)
{
    if (status != TSR_OK) {
        (void)fprintf(stderr, "bench_schedule: %s\n", tsr_last_error());
        exit(EXIT_FAILURE);
    }
}

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        abort();
    return memory;
}

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

static tsr_status echo_send(void *user, int peer, int tag, const void *data, size_t bytes,
                            void **request)
{
    (void)peer, (void)tag, (void)bytes;
    *(const void **)user = data;
    *request = NULL;
    return TSR_OK;
}

static tsr_status echo_receive(void *user, int peer, int tag, void *data, size_t bytes,
                               void **request)
{
    (void)peer, (void)tag;
    memmove(data, *(const void **)user, bytes);
    *request = NULL;
    return TSR_OK;
}

static tsr_status echo_test(void *user, void *request, bool *done)
{
    (void)user, (void)request;
    *done = true;
    return TSR_OK;
}

static tsr_mesh *make_mesh(int ndim, const int *shape, int first_rank, int size)
{
    int *ranks = allocate((size_t)size, sizeof *ranks);
    for (int i = 0; i < size; i++)
        ranks[i] = first_rank + i;
    tsr_mesh *mesh;
    require(tsr_mesh_create(ndim, shape, ranks, NULL, &mesh));
    free(ranks);
    return mesh;
}

static tsr_layout *make_layout(const tsr_mesh *mesh, int ndim, const int64_t *shape,
                               const char *text)
{
    int count;
    tsr_placement *placements;
    tsr_layout *layout;
    require(tsr_placements_from_text(text, &count, &placements));
    require(tsr_layout_create(mesh, ndim, shape, count, placements, NULL, &layout));
    tsr_placements_free(placements);
    return layout;
}

/* Every tensor has layout objects of its own, as a framework would make them. */
static tsr_move *list_moves(int trainers, int side, size_t *count)
{
    tsr_mesh *trainer = make_mesh(1, &trainers, 0, trainers);
    tsr_mesh *servers = make_mesh(2, (int[]){side / TP, TP}, trainers, side);
    size_t per_layer = 0;
    for (size_t k = 0; k < sizeof kinds / sizeof *kinds; k++)
        per_layer += (size_t)kinds[k].per_layer;
    tsr_move *moves = allocate(LAYERS * per_layer, sizeof *moves);
    *count = 0;
    for (int layer = 0; layer < LAYERS; layer++)
        for (size_t k = 0; k < sizeof kinds / sizeof *kinds; k++)
            for (int i = 0; i < kinds[k].per_layer; i++)
                moves[(*count)++] =
                    (tsr_move){make_layout(trainer, kinds[k].ndim, kinds[k].shape, "S0"),
                               make_layout(servers, kinds[k].ndim, kinds[k].shape, kinds[k].served),
                               TSR_BF16, TSR_BF16, NULL};
    return moves;
}

/* The process ends afterwards, so nothing is released. */
static void measure(int trainers, int side, int rank)
{
    const void *last_sent = NULL;
    tsr_transport echo = {sizeof echo,       rank,
                          trainers + side,   (void *)&last_sent,
                          .send = echo_send, .receive = echo_receive,
                          .test = echo_test};
    tsr_context_opts opts = {sizeof opts, .no_peer_memory = true, .ranks_per_node = RANKS_PER_NODE};
    tsr_context *context;
    require(tsr_context_create(&echo, &opts, &context));
    size_t count;
    const tsr_move *moves = list_moves(trainers, side, &count);

    tsr_plan_opts plan_opts = TSR_PLAN_OPTS_INIT;
    tsr_plan *plan;
    tsr_executor *executor;
    require(tsr_context_fill_plan_opts(context, &plan_opts));
    double start = now();
    require(tsr_plan_create(count, moves, &plan_opts, &plan));
    double planned = now();
    require(tsr_executor_create(context, plan, NULL, &executor));
    double prepared = now();
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    tsr_traffic traffic = TSR_TRAFFIC_INIT;
    require(tsr_plan_rank_traffic(plan, rank, &traffic));
    printf("%-8s %6d %8zu %12llu %8.3f %11.3f %9.0f %12.0f\n",
           rank < trainers ? "trainer" : "server", rank, count,
           (unsigned long long)traffic.send_pieces + traffic.recv_pieces, planned - start,
           prepared - planned, (double)usage.ru_maxrss / 1024,
           (double)tsr_executor_scratch_bytes(executor) / (1 << 20));
}

int main(int argc, char **argv)
{
    long side = argc > 1 ? strtol(argv[1], NULL, 10) : 4096;
    long trainers = argc > 2 ? strtol(argv[2], NULL, 10) : side;
    if (side < 32 || side > 1 << 16 || side % 16 || trainers < 32 || trainers > 1 << 16 ||
        trainers % 16) {
        (void)fprintf(stderr, "usage: bench_schedule [two multiples of 16, from 32 to 65536]\n");
        return 2;
    }
    printf("%-8s %6s %8s %12s %8s %11s %9s %12s\n", "side", "rank", "tensors", "transfers",
           "plan s", "executor s", "peak MiB", "scratch MiB");
    /* A rank whose number is a multiple of 16 would wait for others before it sends. */
    const long ranks[] = {1, trainers / 2 - 1, trainers + 1, trainers + side - 1};
    for (size_t i = 0; i < sizeof ranks / sizeof *ranks; i++) {
        (void)fflush(stdout);
        pid_t child = fork();
        if (child == 0) {
            measure((int)trainers, (int)side, (int)ranks[i]);
            return EXIT_SUCCESS;
        }
        int status;
        if (child < 0 || waitpid(child, &status, 0) != child || status != 0)
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
