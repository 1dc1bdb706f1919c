/* What a context keeps of MPI, and its notices. */
#ifndef TSRI_COMM_MPI_ENDPOINT_H
#define TSRI_COMM_MPI_ENDPOINT_H

#include <pthread.h>

#include <tessera/mpi.h>

typedef struct tsri_mpi_endpoint {
    MPI_Comm comm;
    int thread_level;
    pthread_t creator;            /* Below MPI_THREAD_SERIALIZED, it is MPI's main thread. */
    struct tsri_mpi_notice *sent; /* The notices that have yet to leave. */
    bool has_sent;
} tsri_mpi_endpoint;

/* MPI is called between these two. The first refuses a thread that the thread level forbids, and
 * any once MPI is finalised. The second returns `status`. */
bool tsri_mpi_enter(const tsri_mpi_endpoint *self);
tsr_status tsri_mpi_leave(const tsri_mpi_endpoint *self, tsr_status status);

/* Sets the callbacks for notices, if this MPI has a tag to spare. `user` is an endpoint. */
void tsri_mpi_offer_notices(tsr_transport *transport);

/* Gives the last notices a moment to leave, and gives up the communicator. A thread that may not
 * call MPI leaves it to MPI_Finalize(). */
void tsri_mpi_close_communicator(tsri_mpi_endpoint *endpoint);

#endif
