/** @file
 * Tessera's C API, apart from the MPI and CUDA libraries, which have headers of their own.
 *
 * These rules hold unless a declaration says otherwise.
 *
 * Errors
 * - A call that can fail returns a tsr_status and leaves a message in tsr_last_error().
 * - Any other call accepts a NULL handle. It does nothing, or answers NULL, 0, or -1 for a rank or
 *   an index; so does a getter whose index is out of range. NULL equals only NULL.
 *
 * Arguments
 * - The object comes first, then inputs, options and outputs. A source precedes its target, and a
 *   count its array, which may be NULL if the count is 0. NULL options select the defaults.
 * - Ranks, axes and dimensions are `int`, elements `int64_t`, and the lengths of lists and of
 *   memory `size_t`. Bytes of traffic, which may be any machine's, are `uint64_t`.
 *
 * Ownership
 * - A handle or text given through `out` is the caller's, and is NULL after a failure. A pointer
 *   that a getter returns lives as long as its object.
 * - Descriptions are copied, with their arrays and strings, and objects keep the meshes, layouts
 *   and plans that they need: destroy those in any order. A context outlives its executors,
 *   syncs and tensors.
 * - Buffers, workspaces and streams are borrowed until a run completes, and a callback's `user`
 *   for as long as the callback may be called.
 *
 * Threads and ranks
 * - A context, with its groups, requests, executors, syncs, saves and tensors, takes one thread at
 *   a time, apart from tsr_context_abort() and tsr_save_test(). It calls its transport, allocator,
 *   algorithms and selector on that thread or its progress thread, and they must not use it.
 * - A graph takes one thread at a time while it is built. Every other object is immutable and may
 *   be shared.
 * - A call is local unless it says that it is collective.
 *
 * Compatibility: a program built with 1.x runs with every later 1.y.
 * - A struct that starts with `struct_size` can grow. Start from its `_INIT` macro, for a result
 *   too; zero selects a field's default. An older library refuses an option that it does not know
 *   with TSR_ERR_UNSUPPORTED, and leaves such a field of a result as it was.
 * - A struct marked *open* can grow, and only the library makes one. Read it through its pointer.
 * - A struct marked *closed* never changes. Nor do enumerators and the TSR_MAX_ limits, though an
 *   enum may gain values: take any status but TSR_OK as a failure.
 */
#ifndef TESSERA_TESSERA_H
#define TESSERA_TESSERA_H

#include <tessera/algorithm.h>
#include <tessera/base.h>
#include <tessera/cases.h>
#include <tessera/checkpoint.h>
#include <tessera/collective.h>
#include <tessera/context.h>
#include <tessera/dtensor.h>
#include <tessera/einsum.h>
#include <tessera/graph.h>
#include <tessera/layout.h>
#include <tessera/mapping.h>
#include <tessera/mesh.h>
#include <tessera/placement.h>
#include <tessera/plan.h>
#include <tessera/quantize.h>
#include <tessera/reshard.h>
#include <tessera/sync.h>
#include <tessera/trace.h>

#endif
