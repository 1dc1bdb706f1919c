#include "propagate/equation.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/integer.h"
#include "base/status.h"
#include "placement/layout.h"
#include "propagate/compound.h"

static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/* A term as it is written. */
typedef struct subscripts {
    int count;
    int labels[TSR_MAX_DIMS];
    tsri_compound compounds[TSR_MAX_DIMS];
    int ellipsis; /* The number of labels before it; -1 if there is none. */
} subscripts;

typedef struct reader {
    const char *at;
    const tsri_extras *extras;
    int64_t *lengths;
    tsri_labels known;       /* Those that have a length. */
    int owners[TSRI_LABELS]; /* The input that gave the length. */
    int uses[TSRI_LABELS];
    int ellipsis_ndim;
    tsri_labels diagonals;
} reader;

int tsri_equation_input_count(const char *text)
{
    int count = 1;
    for (; *text && *text != '-' && count < INT_MAX; text++)
        count += *text == ',';
    return count;
}

char tsri_label_letter(int label)
{
    return label < TSRI_LETTERS ? letters[label] : '.';
}

int tsri_label_of_letter(char letter)
{
    const char *found = letter ? strchr(letters, letter) : NULL;
    return found ? (int)(found - letters) : TSRI_UNLABELLED;
}

int tsri_label_leader(const tsri_equation *equation, int label)
{
    for (int leader = 0; leader < label; leader++)
        if (tsri_labels_have(equation->parts[leader], label))
            return leader;
    return label;
}

tsri_labels tsri_dim_labels(const tsri_term *term, int dim)
{
    tsri_labels labels = tsri_labels_of(term->labels[dim]);
    for (int i = 0; i < term->compounds[dim].count; i++)
        labels |= tsri_labels_of(term->compounds[dim].labels[i]);
    return labels;
}

tsri_labels tsri_term_labels(const tsri_term *term)
{
    tsri_labels labels = 0;
    for (int dim = 0; dim < term->ndim; dim++)
        labels |= tsri_dim_labels(term, dim);
    return labels;
}

int tsri_term_find_any(const tsri_term *term, tsri_labels labels)
{
    for (int dim = 0; dim < term->ndim; dim++)
        if (tsri_dim_labels(term, dim) & labels)
            return dim;
    return -1;
}

void tsri_term_write(const char *equation, int term, tsri_text *text)
{
    const char *at = equation;
    for (; term > 0 && *at; at++)
        term -= *at == ',' || *at == '>';
    if (term == 0) {
        tsri_text_add_bytes(text, at, strcspn(at, ",-"));
        return;
    }
    tsri_text_add(text, "%s", strchr(equation, '.') ? "..." : "");
    for (const char *letter = letters; *letter; letter++)
        if (strchr(equation, *letter) && strchr(equation, *letter) == strrchr(equation, *letter))
            tsri_text_add_bytes(text, letter, 1);
}

bool tsri_equation_equal(const tsri_equation *a, const tsri_equation *b)
{
    bool same = a->input_count == b->input_count && a->cuttable == b->cuttable &&
                a->contracted == b->contracted && a->index == b->index &&
                a->reduces == b->reduces &&
                memcmp(a->lengths, b->lengths, sizeof a->lengths) == 0 &&
                memcmp(a->parts, b->parts, sizeof a->parts) == 0;
    for (int t = 0; same && t <= a->input_count; t++) {
        const tsri_term *x = &a->terms[t];
        const tsri_term *y = &b->terms[t];
        same = x->ndim == y->ndim && memcmp(x->labels, y->labels, sizeof x->labels) == 0 &&
               memcmp(x->shape, y->shape, sizeof x->shape) == 0 &&
               memcmp(x->compounds, y->compounds, sizeof x->compounds) == 0;
    }
    return same;
}

static tsr_status refuse_character(char c)
{
    if (c > ' ' && c <= '~')
        return tsri_fail(TSR_ERR_INVALID, "'%c' is out of place; labels are letters", c);
    return tsri_fail(TSR_ERR_INVALID, "byte 0x%02x is out of place; labels are ASCII letters",
                     (unsigned char)c);
}

/* Reads from an opening bracket, and stops at the closing one. */
static tsr_status read_compound(reader *r, int *label, tsri_compound *out)
{
    int signs = 0;
    bool alternates = true;
    for (r->at++; *r->at != ')'; r->at++) {
        int found = tsri_label_of_letter(*r->at);
        if (!*r->at || *r->at == ',' || *r->at == '-')
            return tsri_fail(TSR_ERR_INVALID, "a bracket is not closed");
        if (found >= 0 && out->count == TSRI_MAX_COMPOUND)
            return tsri_fail(TSR_ERR_INVALID, "a bracket has more than %d labels",
                             TSRI_MAX_COMPOUND);
        if (found >= 0)
            out->labels[out->count++] = (uint8_t)found;
        else if (*r->at == '+')
            alternates &= ++signs == out->count;
        else if (*r->at != ' ' && *r->at != '\t')
            return refuse_character(*r->at);
    }
    if (!out->count || (signs && (!alternates || signs != out->count - 1)))
        return tsri_fail(TSR_ERR_INVALID,
                         "a bracket has a product of labels, as in (he), or a sum, as in (m+n)");
    out->is_concatenation = signs > 0;
    *label = out->count > 1 ? TSRI_COMPOUND : out->labels[0];
    if (out->count == 1)
        *out = (tsri_compound){0};
    return TSR_OK;
}

/* Stops at a comma, an arrow or the end. */
static tsr_status read_subscripts(reader *r, subscripts *out)
{
    *out = (subscripts){.ellipsis = -1};
    for (; *r->at && *r->at != ',' && strncmp(r->at, "->", 2) != 0; r->at++) {
        int label = tsri_label_of_letter(*r->at);
        if (*r->at == '(' && !r->extras)
            return tsri_fail(TSR_ERR_INVALID, "'(' is out of place; only a graph has brackets");
        if (label >= 0 || *r->at == '1' || *r->at == '(') {
            if (out->count == TSR_MAX_DIMS)
                return tsri_fail(TSR_ERR_INVALID, "a term has more than %d labels", TSR_MAX_DIMS);
            if (*r->at == '(')
                TSRI_TRY(read_compound(r, &label, &out->compounds[out->count]));
            out->labels[out->count++] = label;
        } else if (strncmp(r->at, "...", 3) == 0 && out->ellipsis < 0) {
            out->ellipsis = out->count;
            r->at += 2;
        } else if (*r->at != ' ' && *r->at != '\t') {
            return refuse_character(*r->at);
        }
    }
    return TSR_OK;
}

static void expand(const subscripts *written, int ellipsis_ndim, tsri_term *term)
{
    term->ndim = 0;
    for (int i = 0; i <= written->count; i++) {
        for (int left = i == written->ellipsis ? ellipsis_ndim : 0; left > 0; left--)
            term->labels[term->ndim++] = TSRI_LABELS - left;
        if (i == written->count)
            break;
        term->compounds[term->ndim] = written->compounds[i];
        term->labels[term->ndim++] = written->labels[i];
    }
}

/* The labels that are in two dimensions of a term, or twice in one product. */
static tsri_labels repeated_labels(const tsri_term *term)
{
    tsri_labels seen = 0;
    tsri_labels repeated = 0;
    for (int dim = 0; dim < term->ndim; dim++) {
        const tsri_compound *compound = &term->compounds[dim];
        for (int i = 0; !compound->is_concatenation && i < compound->count; i++)
            if (memchr(compound->labels, compound->labels[i], (size_t)i))
                repeated |= tsri_labels_of(compound->labels[i]);
        repeated |= seen & tsri_dim_labels(term, dim);
        seen |= tsri_dim_labels(term, dim);
    }
    return repeated;
}

static tsr_status bind_label(reader *r, int input, const tsri_term *term, int dim)
{
    int label = term->labels[dim];
    int64_t length = term->shape[dim];
    if (label == TSRI_COMPOUND)
        return TSR_OK;
    if (label == TSRI_UNLABELLED)
        return length == 1 ? TSR_OK
                           : tsri_fail(TSR_ERR_INVALID,
                                       "dimension %d of input %d has length %" PRId64 ", not 1",
                                       dim, input, length);
    int first = 0;
    while (term->labels[first] != label)
        first++;
    if (first == dim && (!tsri_labels_have(r->known, label) || r->lengths[label] == 1)) {
        r->known |= tsri_labels_of(label);
        r->lengths[label] = length;
        r->owners[label] = input;
    }
    bool skewed = length != term->shape[first];
    if (!skewed && (length == 1 || length == r->lengths[label]))
        return TSR_OK;
    char name[] = "...";
    if (label < TSRI_LETTERS) {
        name[0] = letters[label];
        name[1] = '\0';
    }
    return tsri_fail(TSR_ERR_INVALID,
                     "%s has length %" PRId64 " in input %d, but %" PRId64
                     " in dimension %d of input %d",
                     name, skewed ? term->shape[first] : r->lengths[label],
                     skewed ? input : r->owners[label], length, dim, input);
}

static tsr_status read_input(reader *r, int input, const tsr_layout *layout, tsri_term *term)
{
    subscripts written;
    TSRI_TRY(read_subscripts(r, &written));
    if (!layout)
        return tsri_fail(TSR_ERR_INVALID, "input %d is missing", input);
    int unnamed = layout->ndim - written.count;
    if (unnamed < 0 || (unnamed > 0 && written.ellipsis < 0))
        return tsri_fail(TSR_ERR_INVALID, "input %d has %d dimension%s but %d label%s", input,
                         layout->ndim, layout->ndim == 1 ? "" : "s", written.count,
                         written.count == 1 ? "" : "s");
    r->ellipsis_ndim = TSRI_MAX(r->ellipsis_ndim, unnamed);
    expand(&written, unnamed, term);
    memcpy(term->shape, layout->shape, sizeof term->shape);
    for (int dim = 0; dim < term->ndim; dim++) {
        TSRI_TRY(bind_label(r, input, term, dim));
        for (tsri_labels left = tsri_dim_labels(term, dim); left; left &= left - 1)
            r->uses[__builtin_ctzll(left)]++;
    }
    r->diagonals |= repeated_labels(term);
    return TSR_OK;
}

/* Without an arrow: "...", then the letters that appear once, in ASCII order. */
static tsr_status imply_result(const reader *r, subscripts *out)
{
    *out = (subscripts){.ellipsis = 0};
    for (int label = 0; label < TSRI_LETTERS; label++) {
        if (r->uses[label] != 1)
            continue;
        if (out->count == TSR_MAX_DIMS)
            return tsri_fail(TSR_ERR_INVALID, "the result has more than %d dimensions",
                             TSR_MAX_DIMS);
        out->labels[out->count++] = label;
    }
    return TSR_OK;
}

static tsr_status read_result(reader *r, tsri_term *term)
{
    subscripts written;
    bool has_arrow = *r->at == '-';
    r->at += has_arrow ? 2 : 0;
    TSRI_TRY(has_arrow ? read_subscripts(r, &written) : imply_result(r, &written));
    if (*r->at)
        return refuse_character(*r->at);
    if (written.ellipsis >= 0 && written.count + r->ellipsis_ndim > TSR_MAX_DIMS)
        return tsri_fail(TSR_ERR_INVALID, "the result has more than %d dimensions", TSR_MAX_DIMS);
    expand(&written, r->ellipsis_ndim, term);
    return TSR_OK;
}

static tsr_status shape_result(const reader *r, tsri_equation *equation)
{
    tsri_term *term = &equation->terms[equation->input_count];
    tsri_labels unknown = tsri_term_labels(term) & ~r->known;
    if (unknown)
        return tsri_fail(TSR_ERR_INVALID, "%c is in the result but in no input%s",
                         letters[__builtin_ctzll(unknown)], r->extras ? ", and has no size" : "");
    tsri_labels repeated = repeated_labels(term);
    if (repeated)
        return tsri_fail(TSR_ERR_INVALID, "%c is in the result twice",
                         letters[__builtin_ctzll(repeated)]);
    for (int dim = 0; dim < term->ndim; dim++) {
        int label = term->labels[dim];
        term->shape[dim] = label >= 0 ? r->lengths[label] : 1;
        if (label == TSRI_COMPOUND)
            TSRI_TRY(tsri_compound_length(&term->compounds[dim], r->lengths, &term->shape[dim]));
    }
    return tsri_shape_check(term->ndim, term->shape);
}

static tsr_status find_label(tsri_labels used, const char *key, char letter, int *label)
{
    *label = tsri_label_of_letter(letter);
    if (tsri_labels_have(used, *label))
        return TSR_OK;
    if (*label >= 0)
        return tsri_fail(TSR_ERR_INVALID, "%s has %c, which is not in the equation", key, letter);
    (void)refuse_character(letter);
    return tsri_fail(TSR_ERR_INVALID, "%s: %s", key, tsr_last_error());
}

static tsr_status read_size(reader *r, tsri_labels used, const tsr_label_size *given)
{
    int label;
    TSRI_TRY(find_label(used, "sizes", given->label, &label));
    if (given->size < 0)
        return tsri_fail(TSR_ERR_INVALID, "the size of %c is %" PRId64, given->label, given->size);
    /* A dimension of length 1 broadcasts to the size. */
    if (tsri_labels_have(r->known, label) && r->lengths[label] != 1 &&
        r->lengths[label] != given->size)
        return tsri_fail(TSR_ERR_INVALID, "%c has length %" PRId64 ", but its size is %" PRId64,
                         given->label, r->lengths[label], given->size);
    r->known |= tsri_labels_of(label);
    r->lengths[label] = given->size;
    return TSR_OK;
}

static tsr_status read_extras(reader *r, tsri_equation *equation, tsri_labels *whole)
{
    const tsri_extras *extras = r->extras;
    tsri_labels used = 0;
    for (int t = 0; t <= equation->input_count; t++)
        used |= tsri_term_labels(&equation->terms[t]);
    for (size_t i = 0; i < extras->size_count; i++)
        TSRI_TRY(read_size(r, used, &extras->sizes[i]));
    for (const char *at = extras->whole; at && *at; at++) {
        int label = TSRI_UNLABELLED;
        if (*at != ' ' && *at != ',')
            TSRI_TRY(find_label(used, "whole", *at, &label));
        *whole |= tsri_labels_of(label);
    }
    if (extras->index && extras->index[0]) {
        if (extras->index[1])
            return tsri_fail(TSR_ERR_INVALID, "index is one label, not \"%.20s\"", extras->index);
        TSRI_TRY(find_label(used, "index", extras->index[0], &equation->index));
        if (tsri_term_find(&equation->terms[0], equation->index) >= 0)
            return tsri_fail(
                TSR_ERR_INVALID,
                "the first input holds positions along %c, so it cannot have that label",
                extras->index[0]);
    }
    return tsri_compounds_solve(equation, &r->known);
}

static void classify_labels(tsri_labels whole, tsri_equation *equation)
{
    tsri_labels kept = tsri_term_labels(&equation->terms[equation->input_count]);
    tsri_labels used = 0;
    for (int t = 0; t <= equation->input_count; t++) {
        tsri_term *term = &equation->terms[t];
        used |= tsri_term_labels(term);
        for (int dim = 0; dim < term->ndim; dim++)
            if (term->labels[dim] >= 0 && term->shape[dim] == 1)
                term->labels[dim] = TSRI_UNLABELLED;
    }
    for (int label = 0; label < TSRI_LABELS; label++) {
        equation->parts[label] = used & tsri_labels_of(label);
        whole |= equation->lengths[label] == 1 ? tsri_labels_of(label) : 0;
    }
    whole |= tsri_compounds_group(equation);
    for (int label = 0; label < TSRI_LABELS; label++) {
        tsri_labels parts = equation->parts[label];
        equation->contracted |= parts && !(parts & kept) ? tsri_labels_of(label) : 0;
        equation->cuttable |= parts && !(parts & whole) ? tsri_labels_of(label) : 0;
    }
    equation->reduces = equation->contracted != 0;
}

static tsr_status read_terms(reader *r, const tsr_layout *const *inputs, tsri_equation *out)
{
    if (out->input_count > TSR_MAX_INPUTS)
        return tsri_fail(TSR_ERR_INVALID, "it has %d inputs; the limit is %d", out->input_count,
                         TSR_MAX_INPUTS);
    for (int input = 0; input < out->input_count; input++) {
        r->at += input > 0;
        TSRI_TRY(read_input(r, input, inputs[input], &out->terms[input]));
    }
    for (int input = out->input_count; input < TSR_MAX_INPUTS; input++)
        if (inputs[input])
            return tsri_fail(TSR_ERR_INVALID, "it has no term for input %d", input);
    TSRI_TRY(read_result(r, &out->terms[out->input_count]));
    tsri_labels whole = r->diagonals;
    if (r->extras)
        TSRI_TRY(read_extras(r, out, &whole));
    TSRI_TRY(shape_result(r, out));
    classify_labels(whole, out);
    return TSR_OK;
}

tsr_status tsri_equation_read(const char *text, const tsr_layout *const *inputs,
                              const tsri_extras *extras, tsri_equation *out)
{
    *out =
        (tsri_equation){.input_count = tsri_equation_input_count(text), .index = TSRI_UNLABELLED};
    reader r = {.at = text, .extras = extras, .lengths = out->lengths};
    if (read_terms(&r, inputs, out) != TSR_OK)
        return tsri_fail(TSR_ERR_INVALID, "\"%.100s\": %s", text, tsr_last_error());
    return TSR_OK;
}
