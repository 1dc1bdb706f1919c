/* A transformer's operators on one rank's local tensors, as plain loops in f64. */
#ifndef EXAMPLES_KERNELS_H
#define EXAMPLES_KERNELS_H

#include <tessera/graph.h>

enum {
    LABELS = 26, /* Equations here use only lower-case letters and products in brackets. */
    MOST_POSITIONS = 64
};

/* An operator's terms. */
enum {
    FIRST,
    SECOND,
    RESULT,
    TERMS
};

/* One rank's loops for an operator and its gradients. The *inner* label, which is the one that is
 * whole or indexed, is left to the kernel. */
typedef struct loops {
    int64_t lengths[LABELS];        /* Local; 1 for the inner label and those that are not used. */
    int64_t strides[TERMS][LABELS]; /* 0 where a term lacks the label. */
    int64_t steps;                  /* The product of the lengths. */
    int inner;
    int64_t inner_length;
    int64_t held[MOST_POSITIONS]; /* With an index: where each position is on this rank, or -1. */
    double local_count;           /* What an average divides by on this rank; 1 for a sum. */
    double global_count;          /* The same for the unsharded operator. */
} loops;

/* `apply` is the instruction that applies `op`. */
tsr_status loops_find(const tsr_graph_operator *op, const tsr_instruction *apply, int rank,
                      loops *out);

/* The local buffers of an instruction. */
typedef struct arguments {
    const void *operands[2];
    const double *gradient; /* NULL to apply the operator. */
    int input;              /* The one whose gradient is wanted. */
    double *result;         /* A kernel adds to it. */
} arguments;

/* Does one step of the loops. `at` has each term's offset. */
typedef void kernel(const loops *l, const arguments *a, const int64_t *at);

void kernel_run(kernel *step, const loops *l, const arguments *a);

kernel multiply; /* Any einsum of one or two inputs. */
kernel add;
kernel pick; /* From the second input, at the positions in the first, which is i32. */
kernel swiglu;

/* These take whole rows along the last dimension. */
kernel rms_norm;       /* The second input is the gain. */
kernel masked_softmax; /* The second input is added first, and has no gradient. */
kernel negative_log_softmax;

#endif
