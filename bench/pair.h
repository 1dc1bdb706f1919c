/* Times moves of square f32 tensors between two MPI ranks on one host, in several ways at once. */
#ifndef BENCH_PAIR_H
#define BENCH_PAIR_H

#include <stdatomic.h>

#include <tessera/mpi.h>
#include <tessera/tessera.h>

typedef enum pair_variant {
    PAIR_TESSERA_MALLOC,
    PAIR_TESSERA_SHARED,
    PAIR_MPI_COLLECTIVE,
    PAIR_MPI_SENDRECV,
    PAIR_ONE_PASS,
    PAIR_VARIANTS
} pair_variant;

typedef enum pair_placement {
    PAIR_ROWS,
    PAIR_COLUMNS,
    PAIR_WHOLE,
    PAIR_PARTIAL
} pair_placement;

typedef struct pair_flag {
    _Alignas(128) atomic_uint arrivals;
} pair_flag;

/* Buffers for `count` tensors of n x n, and the move being timed. */
typedef struct pair {
    tsr_context *context;
    int rank;
    int n;
    size_t count;
    pair_placement from;
    pair_placement to;
    tsr_buffers *buffers[PAIR_VARIANTS];
    tsr_executor *executors[PAIR_VARIANTS];
    float *staging[2]; /* For the MPI versions, allocated in advance. */
    MPI_Win window;
    pair_flag *flags[2];
    char *windows[2]; /* Each rank's tensors for the one-pass reference. */
    unsigned barriers;
} pair;

/* Any failure, here or below, ends the job with its message. */
void pair_require(tsr_status status);

/* Initialises MPI and checks that there are two ranks on one host. */
tsr_context *pair_start(int *argc, char ***argv);
void pair_finish(tsr_context *context);

void pair_open(tsr_context *context, int n, size_t count, pair *out);
void pair_close(pair *p);

/* Verifies every variant, then times them in turn. Gives each one's median, in microseconds, of
 * the slower rank. */
void pair_measure(pair *p, const tsr_move *move, double us[PAIR_VARIANTS]);

/* A table with one row for each move, ended by ratios of geometric means. Rank 0 prints. */
typedef struct pair_table {
    int rows;
    double log_sums[PAIR_VARIANTS];
} pair_table;

void pair_print_row(pair_table *table, const char *name, const double us[PAIR_VARIANTS]);
void pair_print_means(pair_table *table);

/* The peers. Each moves one tensor. */
void pair_mpi_collective(const pair *p, const float *source, float *target);
void pair_mpi_sendrecv(const pair *p, const float *source, float *target);
void pair_one_pass(const pair *p, const float *const sources[2], float *target);

/* What a rank holds. */
typedef struct pair_block {
    int row;
    int column;
    int rows;
    int columns;
} pair_block;

static inline pair_block pair_held(int n, pair_placement placement, int rank)
{
    if (placement == PAIR_ROWS)
        return (pair_block){rank * n / 2, 0, n / 2, n};
    if (placement == PAIR_COLUMNS)
        return (pair_block){0, rank * n / 2, n, n / 2};
    return (pair_block){0, 0, n, n};
}

#endif
