/** @file
 * Sharded operators: what must be resharded, what layout comes out, and what it costs.
 *
 * These calls only choose layouts, and need no communicator. The caller moves each input to the
 * layout chosen for it, and then every rank applies the operator to its own local tensors.
 */
#ifndef TESSERA_EINSUM_H
#define TESSERA_EINSUM_H

#include <tessera/layout.h>

TSR_BEGIN_DECLS

#define TSR_MAX_INPUTS 8 /**< Of one operator. */

/** How one element of each input gives one value. It decides where Partial may pass through. */
typedef enum tsr_combine {
    TSR_COMBINE_PRODUCT = 0,  /**< Linear in each input; a lone input is taken as it is. */
    TSR_COMBINE_SUM = 1,      /**< Linear in all of them together: a + b, a - b. */
    TSR_COMBINE_QUOTIENT = 2, /**< Linear in the first: a / b. */
    TSR_COMBINE_OTHER = 3     /**< Not linear: relu(a), max(a, b). */
} tsr_combine;

/** The length of a label of an equation. Closed. */
typedef struct tsr_label_size {
    char label;
    int64_t size;
} tsr_label_size;

/** An operator and its tensors. It runs on the mesh of its first input. Closed. */
typedef struct tsr_einsum {
    /** As in NumPy: "mk,kn->mn", "...mk,...nk->...mn", "ij->ji". Dimensions of length 1 broadcast,
     * and "1" labels such a dimension, as in "mn->m1". */
    const char *equation;
    /** Where each input is now. In a chain, NULL stands for the previous operator's result. */
    const tsr_layout *inputs[TSR_MAX_INPUTS];
    /** The input, a weight perhaps, will be made in whatever layout is chosen, at no cost. Its
     * placements in `inputs` are ignored. */
    bool unplaced[TSR_MAX_INPUTS];
    const tsr_layout *wanted; /**< Where the result must end up; NULL to leave it as it comes. */
    tsr_dtype dtype;          /**< Of the inputs and the result. */
    tsr_combine combine;
    tsr_op reduction; /**< Over the labels that the result lacks. */
} tsr_einsum;

/** The limits and the machine. A zero selects the default, which is given in brackets. */
typedef struct tsr_einsum_opts {
    size_t struct_size;
    const struct tsr_plan_opts *plan; /**< From <tessera/plan.h>, for every move; may be NULL. */
    uint64_t memory_limit;            /**< On `memory_bytes`, or a chain's sum of them [none]. */
    double flop_rate;                 /**< One rank's operations per second [1e14]. */
    double memory_rate;               /**< Bytes per second that it reads or writes [2e12]. */
    double link_rate;                 /**< Bytes per second that it receives [2e11]. */
    double node_rate; /**< Bytes per second that a node receives from others [link_rate / 8]. */
    double latency;   /**< Seconds for each round of communication [5e-6]. */
} tsr_einsum_opts;

#define TSR_EINSUM_OPTS_INIT TSR_STRUCT_INIT(tsr_einsum_opts)

/** One way to run an operator. Open. It and its layouts live as long as its list.
 * Its moves take each placed input to `inputs`, and the result from `output` to `wanted`. */
typedef struct tsr_strategy {
    int input_count;
    const tsr_layout *inputs[TSR_MAX_INPUTS]; /**< The layout that each input needs. */
    const tsr_layout *output;                 /**< The layout that the local results make up. */
    char cuts[TSR_MAX_AXES]; /**< The label that each mesh axis cuts; '.' within "..."; or 0. */
    uint64_t max_recv_bytes; /**< In all the moves, by the rank that receives most. */
    uint64_t memory_bytes;   /**< Of `inputs` and `output`, on the rank that holds most. */
    double flops;            /**< On the rank that computes most. */
    double compute_seconds;  /**< Estimated. */
    double move_seconds;     /**< Estimated. */
} tsr_strategy;

typedef struct tsr_strategies tsr_strategies;

/* The four calls below fail with TSR_ERR_INVALID if nothing fits the memory limit, and with
 * TSR_ERR_UNSUPPORTED if there are too many shardings to try. */

/** Propagates forward, giving one strategy. Inputs keep their shards where they agree, and what
 * they disagree on is settled by the fewest bytes received. */
TSR_API tsr_status tsr_einsum_from_inputs(const tsr_einsum *einsum, const tsr_einsum_opts *opts,
                                          tsr_strategies **out);

/** Propagates backward, giving one strategy whose `output` is `wanted`, or as near to it as the
 * operator allows. It runs on the mesh of `wanted`. */
TSR_API tsr_status tsr_einsum_from_output(const tsr_einsum *einsum, const tsr_einsum_opts *opts,
                                          tsr_strategies **out);

/** Gives every valid strategy, the quickest first. */
TSR_API tsr_status tsr_einsum_search(const tsr_einsum *einsum, const tsr_einsum_opts *opts,
                                     tsr_strategies **out);

/** Gives one strategy for each operator, in order, so that the whole chain is quickest. */
TSR_API tsr_status tsr_einsum_search_chain(size_t count, const tsr_einsum *chain,
                                           const tsr_einsum_opts *opts, tsr_strategies **out);

/** Plans and tensors made from its layouts stay valid. */
TSR_API void tsr_strategies_destroy(tsr_strategies *strategies);

TSR_API size_t tsr_strategies_count(const tsr_strategies *strategies);

/** NULL if there is no such strategy. */
TSR_API const tsr_strategy *tsr_strategies_at(const tsr_strategies *strategies, size_t index);

TSR_END_DECLS

#endif
