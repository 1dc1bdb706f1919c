/** @file
 * Syncs: named targets filled from named sources, prepared once and run many times. A sync follows
 * a mapping, and either side may be quantised. The manual has the rules.
 *
 * A run is collective over the ranks that hold a part of a target, or of a source that a target
 * needs. On any other rank it does nothing and succeeds. Runs are ordered as an executor's are.
 */
#ifndef TESSERA_SYNC_H
#define TESSERA_SYNC_H

#include <tessera/mapping.h>

TSR_BEGIN_DECLS

/** The layout and type of a quantised weight's values, or of its scales. Closed. */
typedef struct tsr_scheme_tensor {
    tsr_layout *layout; /**< Release with tsr_layout_destroy(). */
    tsr_dtype dtype;
    int32_t reserved; /**< Zero. */
} tsr_scheme_tensor;

/** Gives the layouts of the values and the scales in which each rank holds its own shard of
 * `weight`, quantised. Both have as many dimensions as the weight.
 * @retval TSR_ERR_INVALID     A shard cuts a block. The message has the nearest sizes that do not.
 * @retval TSR_ERR_UNSUPPORTED It is an int4 scheme, to which Tessera does not quantise. */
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

/** Collective over all the context's ranks. Each rank gives the whole lists, in the same order and
 * with its own strides; `data` is not read. The lists follow the rules of tsr_mapping_match(), and
 * each source is cast or quantised to its target's type. If one rank fails on its arguments, all
 * do, and the context stays usable; see also tsr_context_decline().
 * @retval TSR_ERR_INVALID The lists break those rules, a quantised target's layout cuts a block, or
 *                         a weight's scales do not match its values. */
TSR_API tsr_status tsr_sync_create(tsr_context *context, size_t source_count,
                                   const tsr_named_tensor *sources, size_t target_count,
                                   const tsr_named_tensor *targets, const tsr_sync_opts *opts,
                                   tsr_sync **out);

/** Destroying a sync whose host run is in flight aborts the context. */
TSR_API void tsr_sync_destroy(tsr_sync *sync);

/** Collective. Starts a run, as tsr_executor_start() does. The lists are those that the sync was
 * made for, and only each tensor's `data` is read.
 * @retval TSR_ERR_INVALID Nothing started on this rank, and the call may be repeated. */
TSR_API tsr_status tsr_sync_start(tsr_sync *sync, const tsr_named_tensor *sources,
                                  const tsr_named_tensor *targets, void *stream);

/* These work as the tsr_executor_ calls of the same names do. */
TSR_API tsr_status tsr_sync_test(tsr_sync *sync, bool *done);
TSR_API tsr_status tsr_sync_wait(tsr_sync *sync);
TSR_API tsr_status tsr_sync_traffic(const tsr_sync *sync, tsr_traffic *traffic);
TSR_API size_t tsr_sync_scratch_bytes(const tsr_sync *sync);

/** Checks the lists as tsr_sync_create() does, and plans all the moves of a run as one batch, so
 * that their cost can be read. It needs no context, and reads no `data` or `strides`. */
TSR_API tsr_status tsr_sync_plan(const tsr_mapping *mapping, size_t source_count,
                                 const tsr_named_tensor *sources, size_t target_count,
                                 const tsr_named_tensor *targets, const tsr_plan_opts *opts,
                                 tsr_plan **out);

TSR_END_DECLS

#endif
