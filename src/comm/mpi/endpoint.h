/* What a context keeps of MPI, and its notices. */
#ifndef TSRI_COMM_MPI_ENDPOINT_H
#define TSRI_COMM_MPI_ENDPOINT_H

#include <tessera/mpi.h>

typedef struct tsri_mpi_endpoint {
    MPI_Comm comm;
    struct tsri_mpi_notice *sent; /* Those that have yet to leave. */
    bool has_sent;
} tsri_mpi_endpoint;

/* Sets the callbacks for notices, if this MPI has a tag to spare. `user` is an endpoint. */
void tsri_mpi_offer_notices(tsr_transport *transport);

/* Gives the last notices a moment to leave. Returns whether the communicator may be freed. */
bool tsri_mpi_finish_notices(tsri_mpi_endpoint *endpoint);

#endif
