/* A graph as the search sees it: the ways to run each node, and who uses its result. */
#ifndef TSRI_GRAPH_MODEL_H
#define TSRI_GRAPH_MODEL_H

#include "graph/graph.h"
#include "propagate/sharding.h"

enum {
    TSRI_MOST_ROLES = 128
};

/* All that decides how a node may run and what that costs. Equal nodes share one. An input of the
 * graph is an operator with no inputs. */
typedef struct tsri_signature {
    tsri_operator op;
    tsr_dtype dtypes[TSRI_MAX_TERMS];
    unsigned gradients; /* One bit for each term whose gradient the backward pass has. */
    int cuts[TSR_MAX_AXES];
    double flops;
    const tsr_layout *given;
    int role_count;
    tsri_role roles[TSRI_MOST_ROLES]; /* The first repeats the work. */
} tsri_signature;

/* The role of each axis, in one byte of a word. */
typedef uint64_t tsri_roles;

static inline int tsri_role_of(tsri_roles roles, int axis)
{
    return (int)(roles >> 8 * axis & 0xff);
}

static inline tsri_roles tsri_with_role(tsri_roles roles, int axis, int role)
{
    return (roles & ~((tsri_roles)0xff << 8 * axis)) | (tsri_roles)role << 8 * axis;
}

typedef struct tsri_work {
    double flops;
    double seconds;
} tsri_work;

/* One sharding of a signature. Arrays are by term. */
typedef struct tsri_choice {
    const tsri_signature *signature;
    tsri_roles roles;
    const tsri_interned *layouts[TSRI_MAX_TERMS];
    const tsri_interned *gradients[TSRI_MAX_TERMS]; /* NULL where there is none. */
    tsri_work work[TSRI_MAX_TERMS]; /* For each input's gradient, then for the result. */
    double seconds;                 /* Of them all. */
} tsri_choice;

typedef struct tsri_use {
    int node;
    int input;
    bool is_read_again; /* By the backward pass. */
} tsri_use;

typedef struct tsri_tensor {
    const tsri_signature *signature;
    int use_count;
    tsri_use *uses; /* In the order of the operators. */
    const tsri_interned *wanted;
    const tsri_interned *wanted_gradient;
    bool is_result;
    bool has_gradient;
    bool is_read_again; /* For some use. */
} tsri_tensor;

typedef struct tsri_model {
    const tsr_graph *graph;
    tsri_pricer pricer; /* Its arena holds everything else too. */
    tsri_tensor *tensors;
    int most_uses;
    tsri_table signatures;
    tsri_table choices;
} tsri_model;

/* The model may be closed even if this fails. */
tsr_status tsri_model_open(const tsr_graph *graph, const tsr_einsum_opts *opts, tsri_model *out);
void tsri_model_close(tsri_model *model);

/* Whether the caller's `cuts` and the size of an axis let it take a role. */
bool tsri_signature_allows(const tsri_signature *signature, int axis, int role);

/* NULL if the roles make no valid sharding. */
tsr_status tsri_model_choice(tsri_model *model, const tsri_signature *signature, tsri_roles roles,
                             const tsri_choice **out);

/* Whether the gradient of one input is computed from the value of another, or of itself. */
bool tsri_gradient_reads(const tsri_operator *op, int gradient, int input);

#endif
