/** @file
 * Graphs: the layouts of a whole model, chosen together, with its backward pass if it has one.
 *
 * These calls need no communicator and do no arithmetic. A search gives a list of instructions:
 * every rank runs each move's plan, and applies each operator to its own local tensors.
 */
#ifndef TESSERA_GRAPH_H
#define TESSERA_GRAPH_H

#include <tessera/einsum.h>
#include <tessera/plan.h>

TSR_BEGIN_DECLS

#define TSR_MAX_GRAPH_TENSORS 32768 /**< Inputs and results of operators, together. */

/** Named tensors and the operators between them. It takes one thread at a time while it is built,
 * and a call that fails leaves it as it was. */
typedef struct tsr_graph tsr_graph;

typedef struct tsr_graph_opts {
    size_t struct_size;
    const tsr_layout_opts *layout; /**< The order and split rule of the layouts that are chosen. */
    int32_t backward;              /**< Nonzero: also find the gradient of every input. */
    int32_t reserved;              /**< Zero. */
} tsr_graph_opts;

#define TSR_GRAPH_OPTS_INIT TSR_STRUCT_INIT(tsr_graph_opts)

/** @param mesh Where the operators run. */
TSR_API tsr_status tsr_graph_create(const tsr_mesh *mesh, const tsr_graph_opts *opts,
                                    tsr_graph **out);

/** Solutions found for the graph stay valid. */
TSR_API void tsr_graph_destroy(tsr_graph *graph);

typedef struct tsr_graph_input {
    size_t struct_size;
    const char *name;
    /** The input's layout. With NULL the search chooses one, and charges no move for it. */
    const tsr_layout *layout;
    const int64_t *shape; /**< With `ndim`; read only if `layout` is NULL. */
    int32_t ndim;
    tsr_dtype dtype;
    int32_t frozen;   /**< Nonzero: it has no gradient. Integers and bools never have one. */
    int32_t reserved; /**< Zero. */
} tsr_graph_input;

#define TSR_GRAPH_INPUT_INIT TSR_STRUCT_INIT(tsr_graph_input)

TSR_API tsr_status tsr_graph_add_input(tsr_graph *graph, const tsr_graph_input *input);

typedef struct tsr_graph_operator {
    size_t struct_size;
    const char *output; /**< The name of its result, which also names the operator. */
    /** As in tsr_einsum, with these additions. "b(he)->bhe" reshapes, with the major label first.
     * "bm,bn->b(m+n)" concatenates, and "b(m+n)->bm" takes one part. A label may appear in the
     * result alone. */
    const char *equation;
    const char *inputs[TSR_MAX_INPUTS]; /**< Names of tensors that the graph already has. */
    const tsr_label_size *sizes;        /**< Lengths that the shapes leave open. */
    size_t size_count;
    const char *whole; /**< Labels that may not be cut, or NULL. */
    /** NULL, or a label along which the first input's elements are indices. For example,
     * "b,vd->bd" with the index "v" is an embedding. A rank gives zeros for the indices that lie
     * outside its shard. */
    const char *index;
    /** NULL, or for each mesh axis the label that it must cut: '-' for none, '?' for any. */
    const char *cuts;
    double flops;    /**< Of the whole forward operator; 0 to count them from the equation. */
    tsr_dtype dtype; /**< Of the result; by default that of the first floating-point input. */
    tsr_combine combine;
    tsr_op reduction;
    int32_t frozen; /**< Nonzero: no gradient passes through it. */
} tsr_graph_operator;

#define TSR_GRAPH_OPERATOR_INIT TSR_STRUCT_INIT(tsr_graph_operator)

/** @retval TSR_ERR_INVALID A name is unknown or taken, or the equation does not suit the shapes.
 *                          The message names the operator. */
TSR_API tsr_status tsr_graph_add_operator(tsr_graph *graph, const tsr_graph_operator *op);

/** @param shape Room for TSR_MAX_DIMS lengths. */
TSR_API tsr_status tsr_graph_shape(const tsr_graph *graph, const char *name, int *ndim,
                                   int64_t *shape);

/** Makes a tensor a result of the graph, which must end up in `layout`. An operator's output that
 * no operator reads is a result even without this call, in whatever layout the search gives it. */
TSR_API tsr_status tsr_graph_want(tsr_graph *graph, const char *name, const tsr_layout *layout);

/** A tensor or its gradient in one layout: one buffer on each rank. Open. */
typedef struct tsr_value {
    size_t index;     /**< In the solution's list of values. */
    const char *name; /**< Of the tensor. */
    const tsr_layout *layout;
    tsr_dtype dtype;
    bool is_gradient;
} tsr_value;

typedef enum tsr_instruction_kind {
    TSR_INSTRUCTION_MOVE = 0,    /**< Run `plan` from `operands[0]` to `result`. */
    TSR_INSTRUCTION_APPLY = 1,   /**< Apply the operator to `operands`. */
    TSR_INSTRUCTION_GRADIENT = 2 /**< Find the gradient of its input `input` from `gradient`. */
} tsr_instruction_kind;

/** What every rank does next. Open. */
typedef struct tsr_instruction {
    tsr_instruction_kind kind;
    const char *name; /**< The operator, or the tensor that is moved. */
    /** For a gradient, its inputs are `gradient` and then the operands that are not NULL. */
    const char *equation;
    char cuts[TSR_MAX_AXES]; /**< The label that each mesh axis cuts; '.' within "..."; or 0. */
    int operand_count;
    /** The operator's inputs. For a gradient, NULL stands for those that it does not read. */
    const tsr_value *operands[TSR_MAX_INPUTS];
    const tsr_value *gradient; /**< The gradient of the operator's result. */
    int input;                 /**< The operand whose gradient is found. */
    const tsr_value *result;
    bool accumulates;        /**< Add to `result`, which holds other terms of a gradient. */
    const tsr_plan *plan;    /**< For a move, a plan with that one move. */
    uint64_t max_recv_bytes; /**< By the rank that receives most. */
    double flops;            /**< On the rank that computes most. */
    double seconds;          /**< Estimated. */
} tsr_instruction;

/** The values that hold a named tensor and its gradient. Those that it lacks are NULL. Open. */
typedef struct tsr_placed_tensor {
    const tsr_value *value;  /**< The tensor as the caller or its operator gives it. */
    const tsr_value *result; /**< For a result of the graph, the tensor in its final layout. */
    /** The gradient of a result, which the caller supplies before the first instruction that reads
     * or adds to it. */
    const tsr_value *result_gradient;
    const tsr_value *gradient; /**< The whole gradient; an input's is in the input's layout. */
    bool is_input;
    bool is_free; /**< It is an input whose layout the search has chosen. */
} tsr_placed_tensor;

/** The result of a search. Open. All that it points to lives as long as it does. The figures are
 * for the busiest rank. */
typedef struct tsr_solution {
    size_t tensor_count;
    const tsr_placed_tensor *const *tensors; /**< In the order that they were added. */
    size_t value_count;
    const tsr_value *const *values;
    size_t instruction_count;
    const tsr_instruction *const *instructions; /**< The forward pass, then the backward. */
    size_t forward_count;                       /**< How many of them are the forward pass. */
    bool is_exact;           /**< It is proved quickest, and not only the best that was found. */
    uint64_t max_recv_bytes; /**< In all the moves. */
    uint64_t memory_bytes;   /**< At the peak, if each value is freed after its last use. */
    double flops;
    double compute_seconds; /**< Estimated. */
    double move_seconds;    /**< Estimated. */
} tsr_solution;

/** Chooses the layouts that take the least estimated time within `opts->memory_limit`.
 * @param out Release with tsr_solution_destroy().
 * @retval TSR_ERR_INVALID Nothing that fits the limit was found, or a move cannot be made. */
TSR_API tsr_status tsr_graph_search(const tsr_graph *graph, const tsr_einsum_opts *opts,
                                    tsr_solution **out);

/** Executors made from its plans stay valid. */
TSR_API void tsr_solution_destroy(tsr_solution *solution);

TSR_END_DECLS

#endif
