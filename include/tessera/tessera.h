/** @file
 * Tessera's C API, apart from the MPI and CUDA libraries, which have headers of their own.
 *
 * - A call that can fail returns a tsr_status and leaves a message in tsr_last_error().
 * - Outputs come last. A handle output is NULL after a failure. Every destroy accepts NULL.
 * - Descriptions are copied; buffers, workspaces and streams are borrowed until a run completes.
 * - Meshes, layouts and plans are immutable and may be shared between threads. A context, with
 *   its executors and tensors, takes one thread at a time.
 * - A call is local unless it says that it is collective.
 */
#ifndef TESSERA_TESSERA_H
#define TESSERA_TESSERA_H

#include <tessera/algorithm.h>
#include <tessera/base.h>
#include <tessera/cases.h>
#include <tessera/collective.h>
#include <tessera/context.h>
#include <tessera/dtensor.h>
#include <tessera/einsum.h>
#include <tessera/layout.h>
#include <tessera/mesh.h>
#include <tessera/placement.h>
#include <tessera/plan.h>
#include <tessera/reshard.h>
#include <tessera/trace.h>

#endif
