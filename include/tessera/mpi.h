/** @file
 * Contexts over MPI. Link tessera::mpi.
 */
#ifndef TESSERA_MPI_H
#define TESSERA_MPI_H

#include <mpi.h>

#include <tessera/context.h>

TSR_BEGIN_DECLS

/** Collective over `comm`, whose ranks become the context's. Tessera works on a duplicate and
 * never initialises or finalises MPI; destroy the context before MPI_Finalize().
 *
 * Below MPI_THREAD_SERIALIZED, this and any later call that needs MPI give TSR_ERR_INVALID on a
 * thread other than MPI's main one, having done nothing. At that level, contexts on several threads
 * take turns to call MPI, and the program's own MPI calls must not run beside theirs. */
TSR_API tsr_status tsr_context_create_mpi(MPI_Comm comm, const tsr_context_opts *opts,
                                          tsr_context **out);

TSR_END_DECLS

#endif
