/* Times the planner by ranks, by tensors and by blocks, and plans a Llama-3-70B weight sync. No
 * data moves.
 *
 *     bench_planner */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <tessera/tessera.h>

enum {
    REPEATS = 7
};

static void require(tsr_status status)
{
    if (status != TSR_OK) {
        (void)fprintf(stderr, "bench_planner: %s\n", tsr_last_error());
        exit(EXIT_FAILURE);
    }
}

static double now_us(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec * 1e6 + (double)t.tv_nsec / 1e3;
}

static double heap_bytes(void)
{
    struct mallinfo2 info = mallinfo2();
    return (double)(info.uordblks + info.hblkhd);
}

static tsr_layout *layout(const tsr_mesh *mesh, int ndim, const int64_t *shape, const char *text,
                          const int *order)
{
    int count;
    tsr_placement *placements;
    tsr_layout *out;
    tsr_layout_opts opts = {.struct_size = sizeof opts, .order = order};
    require(tsr_placements_from_text(text, &count, &placements));
    require(tsr_layout_create(mesh, ndim, shape, count, placements, &opts, &out));
    tsr_placements_free(placements);
    return out;
}

static tsr_mesh *grid(int rows, int columns, int first_rank)
{
    int *ranks = calloc((size_t)rows * (size_t)columns, sizeof *ranks);
    for (int i = 0; ranks && i < rows * columns; i++)
        ranks[i] = first_rank + i;
    tsr_mesh *mesh = NULL;
    require(ranks ? tsr_mesh_create(2, (int[]){rows, columns}, ranks, NULL, &mesh)
                  : tsr_fail(TSR_ERR_NOMEM, "no memory"));
    free(ranks);
    return mesh;
}

static void destroy_moves(size_t count, tsr_move *moves)
{
    for (size_t i = 0; i < count; i++) {
        tsr_layout_destroy((tsr_layout *)moves[i].from);
        tsr_layout_destroy((tsr_layout *)moves[i].to);
    }
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Prints the medians of making the plan, then also one rank's schedule, then instead the totals. */
static void time_plan(const char *name, int ranks, size_t count, const tsr_move *moves,
                      int ranks_per_node)
{
    tsr_plan_opts opts = {.struct_size = sizeof opts, .ranks_per_node = ranks_per_node};
    double us[3][REPEATS];
    double bytes = 0;
    for (int i = 0; i < REPEATS; i++) {
        tsr_plan *plan;
        tsr_traffic traffic = TSR_TRAFFIC_INIT;
        tsr_cost cost = TSR_COST_INIT;
        double before = heap_bytes();
        double start = now_us();
        require(tsr_plan_create(count, moves, &opts, &plan));
        double planned = now_us();
        require(tsr_plan_rank_traffic(plan, ranks / 3, &traffic));
        double scheduled = now_us();
        require(tsr_plan_cost(plan, &cost));
        us[2][i] = now_us() - scheduled + planned - start;
        us[1][i] = scheduled - start;
        us[0][i] = planned - start;
        bytes = heap_bytes() - before;
        tsr_plan_destroy(plan);
    }
    for (int k = 0; k < 3; k++)
        qsort(us[k], REPEATS, sizeof us[k][0], compare);
    printf("%-18s %7d %7zu %5d %10.1f %10.1f %10.1f %9.1f\n", name, ranks, count, ranks_per_node,
           us[0][REPEATS / 2], us[1][REPEATS / 2], us[2][REPEATS / 2], bytes / 1024);
}

static void time_ranks(int rows, int columns, int ranks_per_node)
{
    static const char *const pairs[][2] = {{"S0,S0", "R,R"}, {"S0,S0", "S1,S1"}, {"S0,S1", "S1,S0"},
                                           {"P,P", "R,R"},   {"P,S0", "S1,R"},   {"P,P", "S1,S0"}};
    const int64_t shape[] = {655360, 655360};
    tsr_mesh *mesh = grid(rows, columns, 0);
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        char name[32];
        tsr_move move = {layout(mesh, 2, shape, pairs[i][0], NULL),
                         layout(mesh, 2, shape, pairs[i][1], NULL), TSR_F32, TSR_F32, NULL};
        (void)snprintf(name, sizeof name, "%s to %s", pairs[i][0], pairs[i][1]);
        time_plan(name, rows * columns, 1, &move, ranks_per_node);
        destroy_moves(1, &move);
    }
    tsr_mesh_destroy(mesh);
}

/* A square matrix on a square grid, from one block-cyclic layout to another. */
static void time_cyclic(int64_t order, int side, int from_block, int to_block, int ranks_per_node)
{
    tsr_mesh *mesh = grid(side, side, 0);
    tsr_layout *layouts[2];
    for (int i = 0; i < 2; i++) {
        const int block = i ? to_block : from_block;
        const tsr_placement placements[] = {tsr_shard_cyclic(0, block), tsr_shard_cyclic(1, block)};
        require(tsr_layout_create(mesh, 2, (int64_t[]){order, order}, 2, placements, NULL,
                                  &layouts[i]));
    }
    char name[32];
    tsr_move move = {layouts[0], layouts[1], TSR_F64, TSR_F64, NULL};
    (void)snprintf(name, sizeof name, "%.0e, %d to %d", (double)order, from_block, to_block);
    time_plan(name, side * side, 1, &move, ranks_per_node);
    destroy_moves(1, &move);
    tsr_mesh_destroy(mesh);
}

/* Every tensor has another shape, so none shares a route. */
static void time_tensors(size_t count)
{
    tsr_mesh *mesh = grid(8, 8, 0);
    tsr_move *moves = calloc(count, sizeof *moves);
    require(moves ? TSR_OK : tsr_fail(TSR_ERR_NOMEM, "no memory"));
    for (size_t i = 0; moves && i < count; i++) {
        const int64_t shape[] = {1024 + (int64_t)i, 1024};
        moves[i] = (tsr_move){layout(mesh, 2, shape, "S0,S1", NULL),
                              layout(mesh, 2, shape, "R,S0", NULL), TSR_BF16, TSR_BF16, NULL};
    }
    time_plan("S0,S1 to R,S0", 64, count, moves, 0);
    destroy_moves(moves ? count : 0, moves);
    free(moves);
    tsr_mesh_destroy(mesh);
}

/* FSDP 64 x TP 8 on ranks 0 to 511, to 8 replicas of TP 8 on ranks 512 to 575. */
static void plan_llama(void)
{
    static const struct {
        int copies, ndim;
        int64_t shape[2];
        const char *trainer, *inference;
    } kinds[] = {
        {2, 2, {128256, 8192}, "S0,S0", "R,S0"},  /* Embedding and output. */
        {80, 2, {8192, 8192}, "S0,S0", "R,S0"},   /* Query. */
        {160, 2, {1024, 8192}, "S0,S0", "R,S0"},  /* Key and value. */
        {80, 2, {8192, 8192}, "S0,S1", "R,S1"},   /* Attention output. */
        {160, 2, {28672, 8192}, "S0,S0", "R,S0"}, /* Gate and up. */
        {80, 2, {8192, 28672}, "S0,S1", "R,S1"},  /* Down. */
        {161, 1, {8192}, "S0,R", "R,R"},          /* Norms. */
    };
    static tsr_move moves[723];
    tsr_mesh *trainer = grid(64, 8, 0);
    tsr_mesh *inference = grid(8, 8, 512);
    size_t count = 0;
    for (size_t k = 0; k < sizeof kinds / sizeof *kinds; k++)
        for (int i = 0; i < kinds[k].copies; i++)
            moves[count++] = (tsr_move){
                layout(trainer, kinds[k].ndim, kinds[k].shape, kinds[k].trainer, (int[]){1, 0}),
                layout(inference, kinds[k].ndim, kinds[k].shape, kinds[k].inference, NULL),
                TSR_BF16, TSR_BF16, NULL};
    time_plan("Llama-3-70B", 576, count, moves, 8);
    tsr_plan *plan;
    tsr_cost cost = TSR_COST_INIT;
    require(tsr_plan_create(
        count, moves, &(tsr_plan_opts){.struct_size = sizeof(tsr_plan_opts), .ranks_per_node = 8},
        &plan));
    require(tsr_plan_cost(plan, &cost));
    printf("\nLlama-3-70B, planned and not run: a rank receives at most %.2f GB (floor %.2f) and "
           "sends at most %.2f GB;\n"
           "%.1f GB in all, %.1f GB between nodes, %d rounds\n",
           (double)cost.max_recv_bytes / 1e9, (double)cost.floor_bytes / 1e9,
           (double)cost.max_send_bytes / 1e9, (double)cost.total_bytes / 1e9,
           (double)cost.cross_node_bytes / 1e9, (int)cost.rounds);
    tsr_plan_destroy(plan);
    destroy_moves(count, moves);
    tsr_mesh_destroy(trainer);
    tsr_mesh_destroy(inference);
}

int main(void)
{
    /* Keep freed memory, as a long search does, so that plans of every size find their pages. */
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
    printf("%-18s %7s %7s %5s %10s %10s %10s %9s\n", "move", "ranks", "tensors", "node", "plan us",
           "+schedule", "+totals", "plan KiB");
    time_ranks(8, 8, 0);
    time_ranks(8, 8, 8);
    time_ranks(128, 128, 0);
    time_ranks(128, 128, 8);
    time_ranks(1280, 128, 0);
    time_cyclic(500000, 32, 64, 96, 0);
    time_cyclic(500000, 32, 64, 96, 8);
    time_cyclic(500000000, 32, 64, 96, 0);
    time_cyclic(500000, 32, 64, 97, 0);
    time_cyclic(500000, 128, 64, 96, 0);
    time_tensors(1000);
    time_tensors(10000);
    plan_llama();
    return 0;
}
