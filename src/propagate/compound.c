#include "propagate/compound.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/integer.h"
#include "base/status.h"

/* The product or sum of the labels other than `skipped`. False if it overflows. */
static bool fold(const tsri_compound *compound, const int64_t *lengths, int skipped, int64_t *out)
{
    *out = !compound->is_concatenation;
    for (int i = 0; i < compound->count; i++) {
        int64_t length = lengths[compound->labels[i]];
        if (compound->labels[i] != skipped &&
            !(compound->is_concatenation ? tsri_checked_add(*out, length, out)
                                         : tsri_checked_mul(*out, length, out)))
            return false;
    }
    return true;
}

tsr_status tsri_compound_length(const tsri_compound *compound, const int64_t *lengths, int64_t *out)
{
    return fold(compound, lengths, TSRI_UNLABELLED, out)
               ? TSR_OK
               : tsri_fail(TSR_ERR_INVALID, "the length of a bracket overflows 64 bits");
}

/* Gives the one unknown label its length. False if there is none, or more than one. */
static bool solve(const tsri_compound *compound, int64_t total, int label, int64_t *lengths)
{
    int times = 0;
    for (int i = 0; i < compound->count; i++)
        times += compound->labels[i] == label;
    int64_t rest;
    if (!fold(compound, lengths, label, &rest))
        return false;
    if (compound->is_concatenation) {
        if (rest > total || (total - rest) % TSRI_MAX(times, 1) != 0)
            return false;
        lengths[label] = (total - rest) / TSRI_MAX(times, 1);
        return true;
    }
    if (times > 1 || rest == 0 || total % rest != 0)
        return false;
    lengths[label] = total / rest;
    return true;
}

static tsr_status refuse(const tsri_equation *equation, tsri_labels known, int input, int dim)
{
    const tsri_term *term = &equation->terms[input];
    const tsri_compound *compound = &term->compounds[dim];
    char text[TSRI_MAX_COMPOUND * 28];
    int used = 0;
    for (int i = 0; i < compound->count; i++) {
        int label = compound->labels[i];
        const char *sign = i == 0 ? "" : compound->is_concatenation ? " + " : " x ";
        used += snprintf(text + used, sizeof text - (size_t)used, "%s%c", sign,
                         tsri_label_letter(label));
        if (tsri_labels_have(known, label))
            used += snprintf(text + used, sizeof text - (size_t)used, "=%" PRId64,
                             equation->lengths[label]);
    }
    bool is_open = __builtin_popcountll(tsri_dim_labels(term, dim) & ~known) > 1;
    const char *why = is_open                      ? "leaves open the lengths in"
                      : compound->is_concatenation ? "does not split into"
                                                   : "does not factor as";
    return tsri_fail(TSR_ERR_INVALID,
                     "dimension %d of input %d has length %" PRId64 ", which %s %s%s", dim, input,
                     term->shape[dim], why, text, is_open ? "; give their sizes" : "");
}

static tsr_status solve_what_can_be(tsri_equation *equation, tsri_labels *known)
{
    for (int input = 0; input < equation->input_count; input++) {
        const tsri_term *term = &equation->terms[input];
        for (int dim = 0; dim < term->ndim; dim++) {
            tsri_labels open = tsri_dim_labels(term, dim) & ~*known;
            if (__builtin_popcountll(open) != 1)
                continue;
            if (!solve(&term->compounds[dim], term->shape[dim], __builtin_ctzll(open),
                       equation->lengths))
                return refuse(equation, *known, input, dim);
            *known |= open;
        }
    }
    return TSR_OK;
}

tsr_status tsri_compounds_solve(tsri_equation *equation, tsri_labels *known)
{
    for (tsri_labels before = ~*known; before != *known;) {
        before = *known;
        TSRI_TRY(solve_what_can_be(equation, known));
    }
    for (int input = 0; input < equation->input_count; input++) {
        const tsri_term *term = &equation->terms[input];
        for (int dim = 0; dim < term->ndim; dim++) {
            int64_t length;
            if (term->labels[dim] == TSRI_COMPOUND &&
                ((tsri_dim_labels(term, dim) & ~*known) ||
                 !fold(&term->compounds[dim], equation->lengths, TSRI_UNLABELLED, &length) ||
                 length != term->shape[dim]))
                return refuse(equation, *known, input, dim);
        }
    }
    return TSR_OK;
}

static void merge(tsri_equation *equation, tsri_labels labels)
{
    for (int leader = 0; leader < TSRI_LABELS; leader++) {
        if (equation->parts[leader] & labels) {
            labels |= equation->parts[leader];
            equation->parts[leader] = 0;
        }
    }
    equation->parts[__builtin_ctzll(labels)] = labels;
}

tsri_labels tsri_compounds_group(tsri_equation *equation)
{
    tsri_labels factors = 0;
    tsri_labels concatenated = 0;
    for (int t = 0; t <= equation->input_count; t++) {
        const tsri_term *term = &equation->terms[t];
        for (int dim = 0; dim < term->ndim; dim++) {
            if (term->compounds[dim].is_concatenation) {
                concatenated |= tsri_dim_labels(term, dim);
                merge(equation, tsri_dim_labels(term, dim));
            } else if (term->labels[dim] == TSRI_COMPOUND) {
                factors |= tsri_dim_labels(term, dim);
            }
        }
    }
    equation->concatenated = concatenated;
    equation->compounded = factors | concatenated;
    tsri_labels whole = concatenated & (factors | tsri_labels_of(equation->index));
    /* One axis cannot cut two dimensions of a term. */
    for (int t = 0; concatenated && t <= equation->input_count; t++) {
        const tsri_term *term = &equation->terms[t];
        for (int leader = 0; leader < TSRI_LABELS; leader++) {
            int dims = 0;
            for (int dim = 0; dim < term->ndim; dim++)
                dims += (tsri_dim_labels(term, dim) & equation->parts[leader]) != 0;
            whole |= dims > 1 ? equation->parts[leader] : 0;
        }
    }
    return whole;
}
