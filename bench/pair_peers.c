/* What Tessera is compared with. Nothing here allocates, and nothing contiguous is packed. */
#include <string.h>

#include "pair.h"

/* A block within a row-major array. */
typedef struct view {
    float *data;
    size_t stride;
} view;

static pair_block overlap(pair_block a, pair_block b)
{
    const pair_block by_rows = a.rows < b.rows ? a : b;
    const pair_block by_columns = a.columns < b.columns ? a : b;
    return (pair_block){by_rows.row, by_columns.column, by_rows.rows, by_columns.columns};
}

static view view_of(const float *data, pair_block held, pair_block part)
{
    return (view){(float *)data + (size_t)(part.row - held.row) * (size_t)held.columns +
                      (size_t)(part.column - held.column),
                  (size_t)held.columns};
}

static view packed(float *data, pair_block part)
{
    return (view){data, (size_t)part.columns};
}

static bool is_packed(view v, pair_block part)
{
    return v.stride == (size_t)part.columns;
}

static void copy(view to, view from, pair_block part)
{
    const size_t rows = is_packed(to, part) && is_packed(from, part) ? 1 : (size_t)part.rows;
    const size_t length = (size_t)part.rows * (size_t)part.columns / rows;
    for (size_t row = 0; row < rows; row++)
        memcpy(to.data + row * to.stride, from.data + row * from.stride, length * sizeof(float));
}

#if defined(__x86_64__) && !defined(__clang__)
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
static void
add(view to, view a, view b, pair_block part)
{
    const bool flat = is_packed(to, part) && is_packed(a, part) && is_packed(b, part);
    const size_t rows = flat ? 1 : (size_t)part.rows;
    const size_t length = (size_t)part.rows * (size_t)part.columns / rows;
    for (size_t row = 0; row < rows; row++) {
        float *restrict sum = to.data + row * to.stride;
        const float *restrict x = a.data + row * a.stride;
        const float *restrict y = b.data + row * b.stride;
        for (size_t i = 0; i < length; i++)
            sum[i] = x[i] + y[i];
    }
}

void pair_one_pass(const pair *p, const float *const sources[2], float *target)
{
    const pair_block wanted = pair_held(p->n, p->to, p->rank);
    const pair_block whole = pair_held(p->n, PAIR_WHOLE, 0);
    if (p->from == PAIR_PARTIAL) {
        add(packed(target, wanted), view_of(sources[0], whole, wanted),
            view_of(sources[1], whole, wanted), wanted);
        return;
    }
    for (int owner = 0; owner < 2; owner++) {
        const pair_block held = pair_held(p->n, p->from, owner);
        const pair_block part = overlap(held, wanted);
        copy(view_of(target, wanted, part), view_of(sources[owner], held, part), part);
    }
}

/* The collective that names the move, with packing where columns are split. Open MPI 4.1's
 * MPI_Reduce_scatter_block() is slower than the general call over these sizes. */
void pair_mpi_collective(const pair *p, const float *source, float *target)
{
    const pair_block held = pair_held(p->n, p->from, p->rank);
    const pair_block wanted = pair_held(p->n, p->to, p->rank);
    const pair_block piece = overlap(held, wanted);
    const int count = piece.rows * piece.columns;
    if (p->to == PAIR_COLUMNS) {
        for (int rank = 0; rank < 2; rank++) {
            const pair_block part = overlap(held, pair_held(p->n, p->to, rank));
            copy(packed(p->staging[0] + rank * count, part), view_of(source, held, part), part);
        }
        source = p->staging[0];
    }

    float *arrival = p->from == PAIR_COLUMNS ? p->staging[1] : target;
    if (p->from == PAIR_PARTIAL && p->to == PAIR_WHOLE)
        MPI_Allreduce(source, arrival, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    else if (p->from == PAIR_PARTIAL)
        MPI_Reduce_scatter(source, arrival, (int[]){count, count}, MPI_FLOAT, MPI_SUM,
                           MPI_COMM_WORLD);
    else if (p->to == PAIR_WHOLE)
        MPI_Allgather(source, count, MPI_FLOAT, arrival, count, MPI_FLOAT, MPI_COMM_WORLD);
    else
        MPI_Alltoall(source, count, MPI_FLOAT, arrival, count, MPI_FLOAT, MPI_COMM_WORLD);

    for (int rank = 0; arrival != target && rank < 2; rank++) {
        const pair_block part = overlap(pair_held(p->n, p->from, rank), wanted);
        copy(view_of(target, wanted, part), packed(arrival + rank * count, part), part);
    }
}

/* Written for exactly two ranks: one exchange of only what the other lacks, and the same add as
 * the one-pass reference. */
void pair_mpi_sendrecv(const pair *p, const float *source, float *target)
{
    const int peer = 1 - p->rank;
    const pair_block held = pair_held(p->n, p->from, p->rank);
    const pair_block wanted = pair_held(p->n, p->to, p->rank);
    const pair_block kept = overlap(held, wanted);
    const pair_block sent = overlap(held, pair_held(p->n, p->to, peer));
    const pair_block got = overlap(pair_held(p->n, p->from, peer), wanted);
    const int count = sent.rows * sent.columns;

    view out = view_of(source, held, sent);
    if (!is_packed(out, sent)) {
        copy(packed(p->staging[0], sent), out, sent);
        out = packed(p->staging[0], sent);
    }
    const view place = view_of(target, wanted, got);
    const bool direct = p->from != PAIR_PARTIAL && is_packed(place, got);
    const view in = direct ? place : packed(p->staging[1], got);
    MPI_Sendrecv(out.data, count, MPI_FLOAT, peer, 0, in.data, count, MPI_FLOAT, peer, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    if (p->from == PAIR_PARTIAL) {
        add(place, view_of(source, held, kept), in, got);
        return;
    }
    copy(view_of(target, wanted, kept), view_of(source, held, kept), kept);
    if (!direct)
        copy(place, in, got);
}
