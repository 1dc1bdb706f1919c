/** @file
 * Syncs: named targets filled from named sources, prepared once and run again and again. A sync
 * follows a mapping, and either side may be quantised. docs/quantization.md has the rules.
 *
 * A run is collective over the ranks that hold a part of a target or of a source that it needs. On
 * any other rank it does nothing and succeeds. It keeps order as an executor's does.
 */
#ifndef TESSERA_SYNC_H
#define TESSERA_SYNC_H

#include <tessera/mapping.h>

TSR_BEGIN_DECLS

/** The values or the scales of a weight. Closed. */
typedef struct tsr_scheme_tensor {
    tsr_layout *layout; /**< Release with tsr_layout_destroy(). */
    tsr_dtype dtype;
    int32_t reserved; /**< Zero. */
} tsr_scheme_tensor;

/** Describes the values and the scales that go with a weight's layout, so that each rank has those
 * of its own shard. Both keep the weight's number of dimensions.
 * @retval TSR_ERR_INVALID     A shard cuts a block. The message has the nearest sizes that do not.
 * @retval TSR_ERR_UNSUPPORTED The scheme is one that is never made. */
TSR_API tsr_status tsr_scheme_layouts(const tsr_scheme *scheme, const tsr_layout *weight,
                                      tsr_scheme_tensor *values, tsr_scheme_tensor *scales);

typedef struct tsr_sync tsr_sync;

/** All ranks give the same options. */
typedef struct tsr_sync_opts {
    size_t struct_size;
    const tsr_mapping *mapping; /**< From the sources' names to the targets'; or NULL. */
    size_t scratch_limit;       /**< Hard cap on each rank's scratch bytes; 0 for none. */
    tsr_memory memory;          /**< Where the tensors are. */
    int32_t reproducible;       /**< As in tsr_plan_opts. */
    int32_t native_reductions;  /**< As in tsr_plan_opts. */
    int32_t independent;        /**< As in tsr_executor_opts. */
} tsr_sync_opts;

#define TSR_SYNC_OPTS_INIT TSR_STRUCT_INIT(tsr_sync_opts)

/** Collective over all the context's ranks. Each gives the whole lists, in one order, with its own
 * strides; `data` is not read. The lists follow the rules of tsr_mapping_lower(). If one rank fails
 * on its arguments, all do, and the context stays usable.
 * @retval TSR_ERR_INVALID Also: a quantised target's layout cuts a block, or a weight's scales do
 *                         not match its values. */
TSR_API tsr_status tsr_sync_create(tsr_context *context, size_t source_count,
                                   const tsr_named_tensor *sources, size_t target_count,
                                   const tsr_named_tensor *targets, const tsr_sync_opts *opts,
                                   tsr_sync **out);

/** Collective. Stands in for tsr_sync_create() as tsr_reshard_decline() does for tsr_reshard(). */
TSR_API tsr_status tsr_sync_decline(tsr_context *context, tsr_status failure);

/** Destroying a sync whose host run is in flight aborts the context. */
TSR_API void tsr_sync_destroy(tsr_sync *sync);

/** Collective. Starts a run, as tsr_executor_start() does. The lists are those that the sync was
 * made for, and only each tensor's `data` is read.
 * @retval TSR_ERR_INVALID Nothing started on this rank, and the call may be repeated. */
TSR_API tsr_status tsr_sync_start(tsr_sync *sync, const tsr_named_tensor *sources,
                                  const tsr_named_tensor *targets, void *stream);

/* These do as the executor's calls of the same names. */
TSR_API tsr_status tsr_sync_test(tsr_sync *sync, bool *done);
TSR_API tsr_status tsr_sync_wait(tsr_sync *sync);
TSR_API tsr_status tsr_sync_traffic(const tsr_sync *sync, tsr_traffic *traffic);
TSR_API size_t tsr_sync_scratch_bytes(const tsr_sync *sync);

/** Checks the lists as tsr_sync_create() does, and plans all the moves of a run as one batch, for
 * their cost. It needs no context, and reads no tensor's `data` or `strides`. */
TSR_API tsr_status tsr_sync_plan(const tsr_mapping *mapping, size_t source_count,
                                 const tsr_named_tensor *sources, size_t target_count,
                                 const tsr_named_tensor *targets, const tsr_plan_opts *opts,
                                 tsr_plan **out);

TSR_END_DECLS

#endif
