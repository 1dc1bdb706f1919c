/** @file
 * Plans: how tensors get from one layout to another. Planning needs no communicator.
 */
#ifndef TESSERA_PLAN_H
#define TESSERA_PLAN_H

#include <tessera/layout.h>

TSR_BEGIN_DECLS

typedef struct tsr_plan tsr_plan;

/** One tensor's move. The two layouts have the same global shape and any two meshes.
 * Closed: whatever else a move may come to need goes in the options, as its strides do. */
typedef struct tsr_move {
    const tsr_layout *from;
    const tsr_layout *to;
    tsr_dtype dtype;
    tsr_dtype to_dtype; /**< Cast on the way, after any reduction; TSR_DTYPE_NONE for no cast. */
    const char *name;   /**< For messages; may be NULL. */
} tsr_move;

typedef struct tsr_plan_opts {
    size_t struct_size;
    size_t scratch_limit; /**< Hard cap on each rank's scratch bytes; 0 for none. */
    const int *nodes;     /**< The node of each rank, or NULL; see tsr_context_fill_plan_opts(). */
    int32_t nodes_length; /**< Ranks that `nodes` covers. */
    int32_t ranks_per_node; /**< Instead of `nodes`: rank r is on node r / ranks_per_node. */
    int32_t reproducible;   /**< Nonzero: the same bits on every back end and topology. */
    int32_t reserved;       /**< Zero. */
    /** The cost model for several nodes, in the time of one byte inside a node; 0 for a default. */
    double round_cost;
    double cross_node_cost; /**< Of one byte. */
    /** Nonzero: a reduction may use the back end's own arithmetic, so that NCCL also runs those of
     * f16 and bf16, averages, maxima and minima. It excludes `reproducible`. */
    int32_t native_reductions;
    /** Nonzero: where a move makes a new Partial axis, coordinate 0 gets the whole value and the
     * others get the reduction's identity. This leaves alone an axis that keeps the source's terms,
     * and an average, whose terms are copies. */
    int32_t partial_on_zero;
} tsr_plan_opts;

#define TSR_PLAN_OPTS_INIT TSR_STRUCT_INIT(tsr_plan_opts)

/** Plans `count` moves as one batch. The same arguments give the same plan on every rank.
 * @param opts NULL selects the defaults: no cap and no topology.
 * @retval TSR_ERR_INVALID A move cannot be made exactly, or the cap is below the minimum. */
TSR_API tsr_status tsr_plan_create(size_t count, const tsr_move *moves, const tsr_plan_opts *opts,
                                   tsr_plan **out);

/** Executors made from the plan stay valid. */
TSR_API void tsr_plan_destroy(tsr_plan *plan);

TSR_API size_t tsr_plan_move_count(const tsr_plan *plan);

/** The plan's copy of a move, with `to_dtype` filled in; NULL if there is none. */
TSR_API const tsr_move *tsr_plan_move(const tsr_plan *plan, size_t index);

/** How the ranks that hold copies of a value hold its gradient. */
typedef enum tsr_gradient {
    TSR_GRADIENT_TERMS = 0, /**< Each has a term of a sum: an all-gather's is a reduce-scatter. */
    TSR_GRADIENT_COPIES = 1 /**< Each has all of it: an all-gather's is a slice. */
} tsr_gradient;

/** Plans the backward pass, with the same options. Move i takes the gradient of the plan's target i
 * to that of its source i, and tsr_plan_move() gives their layouts.
 *
 * A gradient has the local shapes of its tensor. That of a Partial tensor is taken with respect to
 * the reduced value, and is replicated; for a sum, it is each term's gradient too.
 * @retval TSR_ERR_UNSUPPORTED Terms are asked of a shard whose sections repeat unequally, or of
 *                             ranges that overlap. */
TSR_API tsr_status tsr_plan_backward(const tsr_plan *plan, tsr_gradient gradient, tsr_plan **out);

typedef enum tsr_step_kind {
    TSR_STEP_LOCAL = 0, /**< No communication. */
    TSR_STEP_ALL_GATHER = 1,
    TSR_STEP_REDUCE_SCATTER = 2,
    TSR_STEP_ALL_REDUCE = 3,
    TSR_STEP_ALL_TO_ALL = 4,
    TSR_STEP_EXCHANGE = 5 /**< Point-to-point transfers, or a batch of unlike collectives. */
} tsr_step_kind;

/** "local", "all_gather" and so on; NULL if `kind` is not one. */
TSR_API const char *tsr_step_kind_name(tsr_step_kind kind);

/** The number of steps that communicate. The moves of a batch take their steps together. */
TSR_API int tsr_plan_step_count(const tsr_plan *plan);

/** TSR_STEP_LOCAL if there is no such step. */
TSR_API tsr_step_kind tsr_plan_step_kind(const tsr_plan *plan, int step);

/** Bytes are those that pass between different ranks. An all-reduce is charged its optimal
 * volume, 2(n-1)/n of the buffer. Sums saturate at UINT64_MAX. */
typedef struct tsr_cost {
    size_t struct_size;
    uint64_t max_recv_bytes;   /**< Received by the rank that receives most. */
    uint64_t max_send_bytes;   /**< Sent by the rank that sends most. */
    uint64_t total_bytes;      /**< Received by all ranks together. */
    uint64_t floor_bytes;      /**< Most that any rank lacks; from Partial, only a lower bound. */
    uint64_t cross_node_bytes; /**< Total between nodes; 0 with no topology. */
    uint64_t scratch_bytes;    /**< Workspace that is enough for any rank on any back end. */
    uint64_t rounds;           /**< Communication rounds, one after another. */
} tsr_cost;

#define TSR_COST_INIT TSR_STRUCT_INIT(tsr_cost)

/** Adds up the plan's traffic, in time proportional to its ranks.
 * @param cost Starts as TSR_COST_INIT. */
TSR_API tsr_status tsr_plan_cost(const tsr_plan *plan, tsr_cost *cost);

/** What one rank sends and receives, over how many pieces (one per tensor, peer and round). */
typedef struct tsr_traffic {
    size_t struct_size;
    uint64_t recv_bytes;
    uint64_t send_bytes;
    uint64_t recv_pieces;
    uint64_t send_pieces;
} tsr_traffic;

#define TSR_TRAFFIC_INIT TSR_STRUCT_INIT(tsr_traffic)

/** Derives one rank's schedule, as an executor would, and counts it.
 * @param traffic Starts as TSR_TRAFFIC_INIT. */
TSR_API tsr_status tsr_plan_rank_traffic(const tsr_plan *plan, int rank, tsr_traffic *traffic);

/** The steps and their bytes, for people. Release with tsr_text_free(). */
TSR_API tsr_status tsr_plan_to_text(const tsr_plan *plan, char **out);

/** One line of JSON: version, moves, options, `steps`, `collectives` and the fields of tsr_cost.
 * Release with tsr_text_free(). */
TSR_API tsr_status tsr_plan_to_json(const tsr_plan *plan, char **out);

/** Plans again what tsr_plan_to_json() wrote. The stored steps and costs are not read. */
TSR_API tsr_status tsr_plan_from_json(const char *text, tsr_plan **out);

TSR_END_DECLS

#endif
