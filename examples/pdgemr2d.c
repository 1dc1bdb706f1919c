/* Changes the blocks and the grid of a block-cyclic matrix, with ScaLAPACK's pdgemr2d and with
 * Tessera. Checks that the results have the same bits, and times both.
 *
 * ScaLAPACK's local matrices are column-major, so Tessera is told of the transpose: the grid's rows
 * deal out dimension 1 and its columns dimension 0. Both work on the same buffers, from malloc. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tessera/mpi.h>

#include "launch.h"

/* ScaLAPACK installs no header. */
void Cblacs_get(int context, int what, int *value);
void Cblacs_gridinit(int *context, char *order, int rows, int columns);
void Cblacs_gridexit(int context);
void Cpdgemr2d(int m, int n, double *a, int ia, int ja, int *desc_a, double *b, int ib, int jb,
               int *desc_b, int context);
int numroc_(int *n, int *block, int *coordinate, int *first_coordinate, int *size);

enum {
    REPEATS = 21,
    LARGEST_ORDER = 46340 /* ScaLAPACK counts elements in an int. */
};

static const char usage[] =
    "Usage: mpirun -np N pdgemr2d [ORDER [BLOCK TO_BLOCK [GRID_ROWS TO_GRID_ROWS]]]\n"
    "The defaults are 4000, 64, 96, and the squarest grid. Its rows must divide N.\n";

typedef struct problem {
    int order;
    int blocks[2]; /* Before and after. */
    int grid_rows[2];
} problem;

/* One distribution of the matrix, in the terms of each library. */
typedef struct distribution {
    int blacs;
    int descriptor[9];
    size_t count; /* Of this rank's elements. */
    tsr_layout *layout;
} distribution;

static tsr_status describe(int order, int block, int rows, int ranks, int rank, distribution *out)
{
    int columns = ranks / rows;
    int local_rows = numroc_(&order, &block, &(int){rank / columns}, &(int){0}, &rows);
    int local_columns = numroc_(&order, &block, &(int){rank % columns}, &(int){0}, &columns);
    int blacs;
    Cblacs_get(0, 0, &blacs);
    Cblacs_gridinit(&blacs, "Row", rows, columns);
    *out = (distribution){blacs,
                          {1, blacs, order, order, block, block, 0, 0, local_rows ? local_rows : 1},
                          .count = (size_t)local_rows * (size_t)local_columns};

    tsr_mesh *grid;
    TRY(tsr_mesh_create(2, (int[]){rows, columns}, NULL, NULL, &grid));
    const tsr_placement placements[] = {tsr_shard_cyclic(1, block), tsr_shard_cyclic(0, block)};
    const tsr_status status =
        tsr_layout_create(grid, 2, (int64_t[]){order, order}, 2, placements, NULL, &out->layout);
    tsr_mesh_destroy(grid);
    return status;
}

static double start_timing(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Wtime();
}

static double slowest_since(double start)
{
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static int ascending(const void *a, const void *b)
{
    const double difference = *(const double *)a - *(const double *)b;
    return (difference > 0) - (difference < 0);
}

static double median(double *seconds)
{
    qsort(seconds, REPEATS, sizeof *seconds, ascending);
    return seconds[REPEATS / 2];
}

/* `memory` has room for the source and both results. */
static tsr_status race(tsr_context *context, int order, distribution *from, distribution *to,
                       double *memory)
{
    const int rank = tsr_context_rank(context);
    double *theirs = memory + from->count;
    double *ours = theirs + to->count;
    for (size_t i = 0; i < from->count; i++)
        memory[i] = ((double)i * tsr_context_size(context) + rank + 1) / 3;

    const tsr_move move = {from->layout, to->layout, .dtype = TSR_F64};
    double seconds[2][REPEATS];
    for (int i = 0; i < REPEATS; i++) {
        double start = start_timing();
        Cpdgemr2d(order, order, memory, 1, 1, from->descriptor, theirs, 1, 1, to->descriptor,
                  from->blacs);
        seconds[0][i] = slowest_since(start);
        start = start_timing();
        TRY(tsr_reshard(context, 1, &move, &(tsr_buffers){memory, ours}, NULL));
        seconds[1][i] = slowest_since(start);
    }
    if (memcmp(ours, theirs, to->count * sizeof *ours) != 0)
        return tsr_fail(TSR_ERR_MISMATCH, "the results differ on rank %d", rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        printf("The results are bit-equal.\npdgemr2d %.2f ms, Tessera %.2f ms: %.1fx as fast\n",
               1e3 * median(seconds[0]), 1e3 * median(seconds[1]),
               median(seconds[0]) / median(seconds[1]));
    return TSR_OK;
}

static tsr_status run(tsr_context *context, const problem *p)
{
    const int ranks = tsr_context_size(context);
    const int rank = tsr_context_rank(context);
    if (rank == 0)
        printf("Order %d, from blocks of %d on %dx%d to blocks of %d on %dx%d\n", p->order,
               p->blocks[0], p->grid_rows[0], ranks / p->grid_rows[0], p->blocks[1],
               p->grid_rows[1], ranks / p->grid_rows[1]);
    distribution sides[2];
    for (int i = 0; i < 2; i++)
        TRY(describe(p->order, p->blocks[i], p->grid_rows[i], ranks, rank, &sides[i]));
    double *memory = calloc(sides[0].count + 2 * sides[1].count + 1, sizeof *memory);
    const tsr_status status = memory ? race(context, p->order, &sides[0], &sides[1], memory)
                                     : tsr_fail(TSR_ERR_NOMEM, "no memory for the matrices");
    free(memory);
    for (int i = 0; i < 2; i++) {
        tsr_layout_destroy(sides[i].layout);
        Cblacs_gridexit(sides[i].blacs);
    }
    return status;
}

static bool read_problem(int argc, char **argv, int ranks, problem *out)
{
    int rows = 1;
    for (int factor = 2; factor * factor <= ranks; factor++)
        rows = ranks % factor == 0 ? factor : rows;
    *out = (problem){4000, {64, 96}, {rows, rows}};
    int *const fields[] = {&out->order, &out->blocks[0], &out->blocks[1], &out->grid_rows[0],
                           &out->grid_rows[1]};
    if (argc == 3 || argc == 5 || argc > 6)
        return false;
    for (int i = 1; i < argc; i++) {
        char *end;
        const long value = strtol(argv[i], &end, 10);
        if (*end || value < 1 || value > LARGEST_ORDER)
            return false;
        *fields[i - 1] = (int)value;
    }
    return ranks % out->grid_rows[0] == 0 && ranks % out->grid_rows[1] == 0;
}

int main(int argc, char **argv)
{
    int ranks;
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    problem p;
    const bool understood = read_problem(argc, argv, ranks, &p);
    tsr_context *context = NULL;
    if (!understood && rank == 0)
        fputs(usage, stderr);
    if (understood && (tsr_context_create_mpi(MPI_COMM_WORLD, NULL, &context) != TSR_OK ||
                       run(context, &p) != TSR_OK)) {
        fprintf(stderr, "error: %s\n", tsr_last_error());
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    tsr_context_destroy(context);
    MPI_Finalize();
    return understood ? EXIT_SUCCESS : 2;
}
