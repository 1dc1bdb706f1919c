/** @file
 * Running plans. Calls marked collective involve the ranks in the plan's meshes; on any other
 * rank they do nothing and succeed.
 *
 * Runs on one context proceed in the order in which they were started, so ranks must start the
 * runs that they share in one order; `independent` relaxes that. Host runs advance inside start,
 * test, wait and any other call that waits, and between calls if the context has a progress thread.
 */
#ifndef TESSERA_RESHARD_H
#define TESSERA_RESHARD_H

#include <tessera/context.h>
#include <tessera/plan.h>

TSR_BEGIN_DECLS

/** Sets the topology and the two costs in `opts` to those that tsr_reshard() plans with: the
 * context's nodes, and the links of its tuning. `opts->nodes` lives as long as the context. */
TSR_API tsr_status tsr_context_fill_plan_opts(const tsr_context *context, tsr_plan_opts *opts);

/** A plan prepared for one rank. */
typedef struct tsr_executor tsr_executor;

/** One move's local tensors on this rank. An empty or absent shard may be NULL. No alignment is
 * needed. A target shares no byte with any other buffer of the run, except with its own
 * source under `in_place`. Closed. */
typedef struct tsr_buffers {
    const void *source;
    void *target;
} tsr_buffers;

/** One move's strides, in elements, one per dimension; NULL for row-major. They may be negative,
 * and a source's may be zero. Closed. */
typedef struct tsr_strides {
    const int64_t *source;
    const int64_t *target;
} tsr_strides;

typedef struct tsr_executor_opts {
    size_t struct_size;
    const tsr_strides *strides; /**< One per move; NULL if all are row-major. */
    /** In `memory`, aligned to 16 bytes; NULL to allocate it. It holds nothing between runs, so
     * executors that are never in flight together may share one. */
    void *workspace;
    size_t workspace_bytes; /**< tsr_cost.scratch_bytes is enough, unless `in_place`. */
    tsr_memory memory;      /**< Where the buffers are. */
    int32_t reserved;       /**< Zero. */
    /** Nonzero: each move's source and target are the same buffer, which has room for the longer of
     * them. Both are row-major. tsr_executor_scratch_bytes() gives the scratch, which stays within
     * the plan's limit. If the limit is too low, the error gives one that would do. After a failed
     * run the buffer holds neither tensor. */
    int32_t in_place;
    /** Nonzero: runs go in the lane of the plan's ranks, as <tessera/context.h> describes. They
     * wait only for the independent runs and collective requests of the same set of ranks, and hold
     * up nothing else. All ranks give the same. It is for host buffers only. */
    int32_t independent;
} tsr_executor_opts;

#define TSR_EXECUTOR_OPTS_INIT TSR_STRUCT_INIT(tsr_executor_opts)

/** Collective. Checks that all ranks have the same plan and allocates all that runs will need.
 * If one rank fails, all do, and the context stays usable.
 * @retval TSR_ERR_MISMATCH The message says which rank differs, and in what.
 * @retval TSR_ERR_PEER     The message gives the other rank's own. */
TSR_API tsr_status tsr_executor_create(tsr_context *context, const tsr_plan *plan,
                                       const tsr_executor_opts *opts, tsr_executor **out);

/** Destroying an executor whose host run is in flight aborts the context. */
TSR_API void tsr_executor_destroy(tsr_executor *executor);

/** The scratch that this rank's executor uses. */
TSR_API size_t tsr_executor_scratch_bytes(const tsr_executor *executor);

/** Collective. Starts a run and allocates nothing. With CUDA buffers, the whole run is enqueued
 * on `stream` when this returns, and another may follow on that stream at once.
 * @param buffers One per move.
 * @param stream  A cudaStream_t; ignored for host buffers.
 * @retval TSR_ERR_INVALID Nothing started on this rank, and the call may be repeated. */
TSR_API tsr_status tsr_executor_start(tsr_executor *executor, const tsr_buffers *buffers,
                                      void *stream);

/** Makes progress without waiting, and says whether the last run, if any, is complete. */
TSR_API tsr_status tsr_executor_test(tsr_executor *executor, bool *done);

/** Waits until the last run is complete: targets are written and sources are free. */
TSR_API tsr_status tsr_executor_wait(tsr_executor *executor);

/** tsr_executor_start(), then tsr_executor_wait(). */
TSR_API tsr_status tsr_executor_run(tsr_executor *executor, const tsr_buffers *buffers,
                                    void *stream);

/** What the current or last run has moved so far, counted as it moved.
 * @param traffic Starts as TSR_TRAFFIC_INIT. */
TSR_API tsr_status tsr_executor_traffic(const tsr_executor *executor, tsr_traffic *traffic);

/** What one rank enqueues for one run over NCCL. */
typedef struct tsr_gpu_work {
    size_t struct_size;
    uint64_t collectives; /**< Calls of NCCL's collectives. */
    uint64_t sends;
    uint64_t receives;
    uint64_t groups;       /**< Launches of NCCL's kernels. */
    uint64_t kernels;      /**< Launches of Tessera's kernels; hundreds of boxes take several. */
    uint64_t kernel_bytes; /**< The bytes that Tessera's kernels read and write. */
    uint64_t tensor_bytes; /**< The bytes of the rank's sources or targets, whichever is more. */
    uint64_t scratch_bytes;
} tsr_gpu_work;

#define TSR_GPU_WORK_INIT TSR_STRUCT_INIT(tsr_gpu_work)

/** Counts that work, for aligned row-major buffers and NCCL 2.28. It needs no GPU and no context.
 * Ranks settle some choices together, so it prepares the runs of up to 64 ranks, evenly spread.
 * @param work Starts as TSR_GPU_WORK_INIT. */
TSR_API tsr_status tsr_plan_gpu_work(const tsr_plan *plan, int rank, tsr_gpu_work *work);

typedef struct tsr_reshard_opts {
    size_t struct_size;
    const tsr_strides *strides; /**< One per move; NULL if all are row-major. */
    void *stream;               /**< A cudaStream_t; ignored for host buffers. */
    size_t scratch_limit;       /**< As in tsr_plan_opts; cached plans are dropped to keep it. */
    tsr_memory memory;          /**< Where the buffers are. */
    int32_t reproducible;       /**< As in tsr_plan_opts. */
    int32_t native_reductions;  /**< As in tsr_plan_opts. */
    /** Nonzero: only the first call with a plan waits for the ranks to agree. Later ones are
     * compared in the background, and a difference or a bad buffer then fails the context. */
    int32_t check_once;
    int32_t partial_on_zero; /**< As in tsr_plan_opts. */
    int32_t in_place;        /**< As in tsr_executor_opts. */
} tsr_reshard_opts;

#define TSR_RESHARD_OPTS_INIT TSR_STRUCT_INIT(tsr_reshard_opts)

/** Collective. Plans for the context's topology, prepares and runs, through the context's plan
 * cache. Before data moves, every call checks that the ranks agree and that all have usable
 * buffers. With CUDA buffers it returns once the run is enqueued. */
TSR_API tsr_status tsr_reshard(tsr_context *context, size_t count, const tsr_move *moves,
                               const tsr_buffers *buffers, const tsr_reshard_opts *opts);

/** Collective. Stands in for tsr_reshard() or tsr_executor_create() on a rank whose caller has
 * already failed, so that the others get TSR_ERR_PEER with this thread's last message and do not
 * wait. The context stays usable. Returns `failure`, with the message unchanged.
 * @param moves Say which ranks take part; NULL for all. */
TSR_API tsr_status tsr_reshard_decline(tsr_context *context, size_t count, const tsr_move *moves,
                                       tsr_status failure);

TSR_END_DECLS

#endif
