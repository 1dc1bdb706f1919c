/* Einsum equations, read against the shapes of their inputs. */
#ifndef TSRI_PROPAGATE_EQUATION_H
#define TSRI_PROPAGATE_EQUATION_H

#include <tessera/einsum.h>

#include "base/text.h"

enum {
    TSRI_LETTERS = 52,
    TSRI_LABELS = TSRI_LETTERS + TSR_MAX_DIMS, /* Letters, then "...", right-aligned. */
    TSRI_UNLABELLED = -1,                      /* A dimension of length 1, which is never cut. */
    TSRI_COMPOUND = -2,                        /* A dimension that has labels in brackets. */
    TSRI_MAX_COMPOUND = 8,                     /* The labels in one pair of brackets. */
    TSRI_MAX_TERMS = TSR_MAX_INPUTS + 1
};

/* One bit for each label. */
typedef uint64_t tsri_labels;
_Static_assert(TSRI_LABELS <= 64, "a set of labels is one word");

static inline bool tsri_labels_have(tsri_labels set, int label)
{
    return label >= 0 && (set >> label & 1);
}

static inline tsri_labels tsri_labels_of(int label)
{
    return label >= 0 ? (tsri_labels)1 << label : 0;
}

/* "(he)" is a product of labels, major first. "(m+n)" is a concatenation. */
typedef struct tsri_compound {
    uint8_t count;
    bool is_concatenation;
    uint8_t labels[TSRI_MAX_COMPOUND];
} tsri_compound;

typedef struct tsri_term {
    int ndim;
    int labels[TSR_MAX_DIMS];
    int64_t shape[TSR_MAX_DIMS];
    tsri_compound compounds[TSR_MAX_DIMS]; /* Zero unless the label is TSRI_COMPOUND. */
} tsri_term;

/* The parts of a concatenation are cut together. The first of them, their *leader*, stands for them
 * all in `cuttable` and `contracted`. Any other label is its own leader. */
typedef struct tsri_equation {
    int input_count;
    tsri_term terms[TSRI_MAX_TERMS]; /* The inputs, then the result. */
    int64_t lengths[TSRI_LABELS];
    tsri_labels parts[TSRI_LABELS]; /* By leader: the labels that it stands for. */
    tsri_labels compounded;         /* In brackets somewhere. */
    tsri_labels concatenated;       /* The parts of concatenations. */
    tsri_labels cuttable;           /* Not of length 1, on a diagonal or asked to stay whole. */
    tsri_labels contracted;         /* Absent from the result. */
    int index;    /* The label that the first input indexes, or TSRI_UNLABELLED. */
    bool reduces; /* Some dimension is contracted, even one of length 1. */
} tsri_equation;

/* What a graph's operator says beside its equation. The fields are as in tsr_graph_operator. */
typedef struct tsri_extras {
    const tsr_label_size *sizes;
    size_t size_count;
    const char *whole;
    const char *index;
} tsri_extras;

/* The number of inputs that the text names, which may be more than TSR_MAX_INPUTS. */
int tsri_equation_input_count(const char *text);

/* `inputs` has TSR_MAX_INPUTS entries, NULL beyond those that the text names. If `extras` is
 * NULL, the result has only labels of the inputs, and there
 * are no brackets. */
tsr_status tsri_equation_read(const char *text, const tsr_layout *const *inputs,
                              const tsri_extras *extras, tsri_equation *out);

/* Appends one term of a valid equation as it is written, or the result that it implies. */
void tsri_term_write(const char *equation, int term, tsri_text *text);

bool tsri_equation_equal(const tsri_equation *a, const tsri_equation *b);

/* As it is written; a dot for a dimension of "...". */
char tsri_label_letter(int label);

/* TSRI_UNLABELLED if it is not a letter. */
int tsri_label_of_letter(char letter);

/* The label that stands for this one. */
int tsri_label_leader(const tsri_equation *equation, int label);

tsri_labels tsri_dim_labels(const tsri_term *term, int dim);
tsri_labels tsri_term_labels(const tsri_term *term);

/* The first dimension with one of these labels, or -1. */
int tsri_term_find_any(const tsri_term *term, tsri_labels labels);

static inline int tsri_term_find(const tsri_term *term, int label)
{
    return tsri_term_find_any(term, tsri_labels_of(label));
}

#endif
