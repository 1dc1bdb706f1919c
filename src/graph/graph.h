/* A graph as its caller described it. */
#ifndef TSRI_GRAPH_GRAPH_H
#define TSRI_GRAPH_GRAPH_H

#include <tessera/graph.h>

#include "base/table.h"
#include "propagate/operator.h"

enum {
    TSRI_ANY_CUT = -2 /* In place of a label: the search chooses. */
};

/* A tensor, with the operator that makes it. */
typedef struct tsri_node {
    char *name;
    int index;         /* Nodes come after those that they use. */
    tsr_layout *shape; /* The tensor, replicated on the graph's mesh. */
    tsr_layout *given; /* Of an input that is placed; else NULL. */
    tsr_layout *wanted;
    tsr_dtype dtype;
    bool is_differentiable; /* It depends on an input that has a gradient. */
    int input_count;        /* 0 for an input of the graph, which has none of what follows. */
    int inputs[TSR_MAX_INPUTS];
    tsri_operator op;       /* The node owns the text of its equation. */
    int cuts[TSR_MAX_AXES]; /* A leader, TSRI_UNLABELLED for none, or TSRI_ANY_CUT. */
    double flops;           /* The caller's count, or 0. */
} tsri_node;

struct tsr_graph {
    tsr_mesh *mesh;
    int order[TSR_MAX_AXES];
    tsr_split split;
    bool backward;
    int count;
    size_t capacity;
    tsri_node **nodes;
    tsri_table names;
};

#endif
