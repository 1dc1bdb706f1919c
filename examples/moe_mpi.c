/* Dispatching and combining as an MPI program would, for comparison. */
#include <limits.h>
#include <stdlib.h>

#include <mpi.h>

#include "moe.h"

/* MPI takes its counts and displacements as ints. */
typedef struct plain_mpi {
    int size;
    int *counts[2]; /* Outgoing, then incoming. */
    int *starts[2];
    int room[];
} plain_mpi;

static tsr_status dispatch(void *state, const traffic *t)
{
    const plain_mpi *m = state;
    if (t->capacity > INT_MAX)
        return tsr_fail(TSR_ERR_UNSUPPORTED, "MPI cannot count so many bytes");
    for (int rank = 0; rank < m->size; rank++)
        m->counts[0][rank] = (int)t->outgoing_counts[rank];
    MPI_Alltoall(m->counts[0], 1, MPI_INT, m->counts[1], 1, MPI_INT, MPI_COMM_WORLD);
    for (int rank = 0; rank < m->size; rank++) {
        t->incoming_counts[rank] = m->counts[1][rank];
        for (int i = 0; i < 2; i++)
            m->starts[i][rank] = rank ? m->starts[i][rank - 1] + m->counts[i][rank - 1] : 0;
    }
    MPI_Alltoallv(t->outgoing, m->counts[0], m->starts[0], MPI_BYTE, t->incoming, m->counts[1],
                  m->starts[1], MPI_BYTE, MPI_COMM_WORLD);
    return TSR_OK;
}

static tsr_status combine(void *state, const traffic *t)
{
    const plain_mpi *m = state;
    MPI_Alltoallv(t->incoming, m->counts[1], m->starts[1], MPI_BYTE, t->outgoing, m->counts[0],
                  m->starts[0], MPI_BYTE, MPI_COMM_WORLD);
    return TSR_OK;
}

tsr_status plain_mpi_way(way *out)
{
    int size;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    plain_mpi *m = malloc(sizeof *m + 4 * (size_t)size * sizeof(int));
    if (!m)
        return tsr_fail(TSR_ERR_NOMEM, "no memory for the counts");
    m->size = size;
    for (size_t i = 0; i < 2; i++) {
        m->counts[i] = m->room + 2 * i * (size_t)size;
        m->starts[i] = m->counts[i] + size;
    }
    *out = (way){"MPI_Alltoallv", dispatch, combine, m};
    return TSR_OK;
}
