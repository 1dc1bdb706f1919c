/* Einsum equations, read against the shapes of their inputs. */
#ifndef TSRI_PROPAGATE_EQUATION_H
#define TSRI_PROPAGATE_EQUATION_H

#include <tessera/einsum.h>

enum {
    TSRI_LETTERS = 52,
    TSRI_LABELS = TSRI_LETTERS + TSR_MAX_DIMS, /* Letters, then "...", right-aligned. */
    TSRI_UNLABELLED = -1,                      /* A dimension of length 1, which is never cut. */
    TSRI_MAX_TERMS = TSR_MAX_INPUTS + 1
};

/* One bit for each label. */
typedef uint64_t tsri_labels;
_Static_assert(TSRI_LABELS <= 64, "a set of labels is one word");

static inline bool tsri_labels_have(tsri_labels set, int label)
{
    return label >= 0 && (set >> label & 1);
}

typedef struct tsri_term {
    int ndim;
    int labels[TSR_MAX_DIMS];
    int64_t shape[TSR_MAX_DIMS];
} tsri_term;

typedef struct tsri_equation {
    int input_count;
    tsri_term terms[TSRI_MAX_TERMS]; /* The inputs, then the result. */
    tsri_labels cuttable;            /* Not of length 1, nor on a diagonal. */
    tsri_labels contracted;          /* Absent from the result. */
    bool reduces;                    /* Some dimension is contracted, even one of length 1. */
} tsri_equation;

/* The number of inputs that the text names, which may be more than TSR_MAX_INPUTS. */
int tsri_equation_input_count(const char *text);

/* `inputs` has TSR_MAX_INPUTS entries, NULL beyond those that the text names. */
tsr_status tsri_equation_read(const char *text, const tsr_layout *const *inputs,
                              tsri_equation *out);

/* As it is written; a dot for a dimension of "...". */
char tsri_label_letter(int label);

/* The first dimension with this label, or -1. */
int tsri_term_find(const tsri_term *term, int label);

#endif
