/* A small random graph, in a form that is evaluated without the library. */
#ifndef TESTS_GRAPH_VALUES_SAMPLE_H
#define TESTS_GRAPH_VALUES_SAMPLE_H

#include <stdlib.h>

#include <tessera/graph.h>

#include "base/integer.h"
#include "base/status.h"
#include "reshard/random_move.h"

enum {
    MOST_DIMS = 4,
    MOST_INPUTS = 4,
    MOST_LABELS = 26,
    MOST_NODES = 32,
    MOST_LENGTH = 63, /* Of a dimension, so that a set of its indices is one word. */
    MOST_ELEMENTS = 400,
    MOST_POINTS = 2048, /* The steps of an operator's loops. */
    MOST_RANKS = 12,
    NO_LABEL = -1
};

/* Label 0 is written "a". A dimension with no labels is written "1". */
typedef struct dimension {
    int count;
    int labels[3];
    bool is_concatenation;
    bool broadcasts; /* It has length 1, whatever that of its label. */
} dimension;

typedef struct term {
    int ndim;
    dimension dims[MOST_DIMS];
} term;

/* A tensor, with the operator that makes it. Sets of labels have one bit for each. */
typedef struct node {
    int ndim;
    int64_t shape[MOST_DIMS];
    tsr_dtype dtype;
    bool is_frozen;
    int position_limit; /* An input that holds positions has them below this; else 0. */
    tsr_layout *given;
    tsr_layout *wanted;

    int input_count; /* 0 for an input of the graph, which has none of what follows. */
    int inputs[MOST_INPUTS];
    term terms[MOST_INPUTS + 1]; /* The inputs, then the result. */
    int label_count;
    int lengths[MOST_LABELS];
    unsigned parts; /* Of its concatenations, which all lie along one line. */
    unsigned whole;
    unsigned ellipsis; /* Written as "...". */
    int index;
    bool joins;        /* The result concatenates its inputs, so the default `combine` adds. */
    bool rounds_total; /* An integer result is cast from floats after it is reduced. */
    tsr_combine combine;
    tsr_op reduction;
    char cuts[TSR_MAX_AXES + 1];
    double flops;
} node;

typedef struct sample {
    uint64_t state; /* Of the random numbers. */
    tsr_mesh *mesh;
    int order[TSR_MAX_AXES];
    tsr_split split;
    bool backward;
    bool favours_terms; /* Links are slow, and most inputs are Partial. */
    tsr_einsum_opts rates;
    int count;
    node nodes[MOST_NODES];
} sample;

/* The same seed gives the same sample. */
void sample_draw(uint64_t seed, sample *s);
void sample_release(sample *s);

/* Adds an input, and returns its place. */
int sample_add_input(sample *s, int ndim, const int64_t *shape);

/* Adds an operator, and perhaps inputs for it. The sample must have an input. */
void sample_add_operator(sample *s);

int sample_length(sample *s);

static inline int draw(sample *s, int bound)
{
    return random_below(&s->state, bound);
}

static inline bool one_in(sample *s, int n)
{
    return draw(s, n) == 0;
}

static inline bool has(unsigned labels, int label)
{
    return label >= 0 && (labels >> label & 1);
}

static inline unsigned dimension_labels(const dimension *dim)
{
    unsigned labels = 0;
    for (int i = 0; i < dim->count; i++)
        labels |= 1U << dim->labels[i];
    return labels;
}

static inline unsigned term_labels(const term *t)
{
    unsigned labels = 0;
    for (int dim = 0; dim < t->ndim; dim++)
        labels |= dimension_labels(&t->dims[dim]);
    return labels;
}

static inline unsigned input_labels(const node *op)
{
    unsigned labels = 0;
    for (int input = 0; input < op->input_count; input++)
        labels |= term_labels(&op->terms[input]);
    return labels;
}

/* If the result has one part of a concatenation, the others are left out and not reduced. */
static inline unsigned reduced_labels(const node *op)
{
    unsigned kept = term_labels(&op->terms[op->input_count]);
    return input_labels(op) & ~kept & ~(kept & op->parts ? op->parts : 0);
}

/* `lengths` is by label. */
static inline int dimension_length(const dimension *dim, const int *lengths)
{
    int length = !dim->is_concatenation;
    for (int i = 0; i < dim->count && !dim->broadcasts; i++)
        length = dim->is_concatenation ? length + lengths[dim->labels[i]]
                                       : length * lengths[dim->labels[i]];
    return length;
}

static inline int element_count(const node *n)
{
    int count = 1;
    for (int dim = 0; dim < n->ndim; dim++)
        count *= (int)n->shape[dim];
    return count;
}

/* A tensor is named by its place, in decimal. */
static inline int place_of(const char *name)
{
    return (int)strtol(name, NULL, 10);
}

#endif
