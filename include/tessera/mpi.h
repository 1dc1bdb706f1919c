/** @file
 * Contexts over MPI. Link tessera::mpi.
 */
#ifndef TESSERA_MPI_H
#define TESSERA_MPI_H

#include <mpi.h>

#include <tessera/context.h>

TSR_BEGIN_DECLS

/** Collective over `comm`, whose ranks become the context's. Tessera works on a duplicate and
 * never initialises or finalises MPI; destroy the context before MPI_Finalize(). */
TSR_API tsr_status tsr_context_create_mpi(MPI_Comm comm, const tsr_context_opts *opts,
                                          tsr_context **out);

TSR_END_DECLS

#endif
