/* What becomes of one tensor once the nodes have their shardings: the buffers that hold it and its
 * gradient, the moves between them, and how long each lives. The search prices these flows, and the
 * solution is written from the same ones.
 *
 * Of n nodes, node i runs at time i + 1 and its gradients are found at time 2n + 1 - i. The passes
 * meet at the *turn*, n + 1, when the results are delivered and their gradients arrive. */
#ifndef TSRI_GRAPH_FLOW_H
#define TSRI_GRAPH_FLOW_H

#include "graph/model.h"

/* What the search decides for one node. */
typedef struct tsri_decision {
    const tsri_choice *choice;
    bool moves_again; /* The backward pass makes the tensor's copies anew, so that none is kept. */
} tsri_decision;

typedef struct tsri_buffer {
    const tsri_interned *layout;
    bool is_gradient;
    /* A copy is moved from `other` at its first time. Terms of a gradient are moved to `other` at
     * their last. NULL if the buffer has no move. */
    const tsri_price *move;
    int other;
    int first;
    int last;
} tsri_buffer;

/* The buffers that serve one use; -1 for none. */
typedef struct tsri_access {
    int forward;
    int backward;
    int gradient;
} tsri_access;

typedef struct tsri_flow {
    int count;
    tsri_buffer *buffers;  /* The first is where the tensor is made. */
    tsri_access *accesses; /* By use. */
    tsri_access result;    /* If the tensor is one. */
    int gradient;          /* The buffer in which the gradient ends, or -1. */
    bool has_moved_again;
    double element_bytes;
    double seconds; /* Of the moves; INFINITY if the planner refuses one. */
} tsri_flow;

static inline int tsri_turn(const tsri_model *model)
{
    return model->graph->count + 1;
}

static inline int tsri_backward_time(const tsri_model *model, int node)
{
    return 2 * model->graph->count + 1 - node;
}

static inline double tsri_buffer_bytes(const tsri_flow *flow, const tsri_buffer *buffer)
{
    return (double)buffer->layout->largest * flow->element_bytes;
}

/* Makes room, in the model's arena, for the flow of any of its tensors. */
tsr_status tsri_flow_open(tsri_model *model, tsri_flow *out);

/* Follows a tensor through its uses from `begin` up to `end`. `decisions` is by node. */
tsr_status tsri_flow_trace(tsri_model *model, const tsri_decision *decisions, int node, int begin,
                           int end, tsri_flow *flow);

/* The bytes that are held at the turn, and those that live only before or after it. */
typedef struct tsri_footprint {
    double kept;
    double transient;
} tsri_footprint;

tsri_footprint tsri_flow_footprint(const tsri_model *model, const tsri_flow *flow);

typedef struct tsri_totals {
    double seconds;
    double peak_bytes;
    tsri_footprint footprint;
} tsri_totals;

/* The cost of the whole graph. `flow` is scratch. */
tsr_status tsri_flow_totals(tsri_model *model, const tsri_decision *decisions, tsri_flow *flow,
                            tsri_totals *out);

#endif
