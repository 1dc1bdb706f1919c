#include "propagate/equation.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/integer.h"
#include "base/status.h"
#include "placement/layout.h"

static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/* A term as it is written. */
typedef struct subscripts {
    int count;
    int labels[TSR_MAX_DIMS];
    int ellipsis; /* The number of labels before it; -1 if there is none. */
} subscripts;

typedef struct reader {
    const char *at;
    int64_t lengths[TSRI_LABELS];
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

int tsri_term_find(const tsri_term *term, int label)
{
    for (int dim = 0; dim < term->ndim; dim++)
        if (term->labels[dim] == label)
            return dim;
    return -1;
}

static tsr_status refuse_character(char c)
{
    if (c > ' ' && c <= '~')
        return tsri_fail(TSR_ERR_INVALID, "'%c' is out of place; labels are letters", c);
    return tsri_fail(TSR_ERR_INVALID, "byte 0x%02x is out of place; labels are ASCII letters",
                     (unsigned char)c);
}

/* Stops at a comma, an arrow or the end. */
static tsr_status read_subscripts(reader *r, subscripts *out)
{
    *out = (subscripts){.ellipsis = -1};
    for (; *r->at && *r->at != ',' && strncmp(r->at, "->", 2) != 0; r->at++) {
        const char *letter = strchr(letters, *r->at);
        if (letter || *r->at == '1') {
            if (out->count == TSR_MAX_DIMS)
                return tsri_fail(TSR_ERR_INVALID, "a term has more than %d labels", TSR_MAX_DIMS);
            out->labels[out->count++] = letter ? (int)(letter - letters) : TSRI_UNLABELLED;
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
        if (i < written->count)
            term->labels[term->ndim++] = written->labels[i];
    }
}

static tsr_status bind_label(reader *r, int input, const tsri_term *term, int dim)
{
    int label = term->labels[dim];
    int64_t length = term->shape[dim];
    if (label == TSRI_UNLABELLED)
        return length == 1 ? TSR_OK
                           : tsri_fail(TSR_ERR_INVALID,
                                       "dimension %d of input %d has length %" PRId64 ", not 1",
                                       dim, input, length);
    int first = tsri_term_find(term, label);
    r->diagonals |= (tsri_labels)(first < dim) << label;
    if (first == dim && (!r->uses[label] || r->lengths[label] == 1)) {
        r->lengths[label] = length;
        r->owners[label] = input;
    }
    r->uses[label]++;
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
    for (int dim = 0; dim < term->ndim; dim++)
        TSRI_TRY(bind_label(r, input, term, dim));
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
    for (int dim = 0; dim < term->ndim; dim++) {
        int label = term->labels[dim];
        term->shape[dim] = label == TSRI_UNLABELLED ? 1 : r->lengths[label];
        if (label == TSRI_UNLABELLED)
            continue;
        if (!r->uses[label])
            return tsri_fail(TSR_ERR_INVALID, "%c is in the result but in no input",
                             letters[label]);
        if (tsri_term_find(term, label) < dim)
            return tsri_fail(TSR_ERR_INVALID, "%c is in the result twice", letters[label]);
    }
    return tsri_shape_check(term->ndim, term->shape);
}

static void classify_labels(const reader *r, tsri_equation *equation)
{
    const tsri_term *result = &equation->terms[equation->input_count];
    for (int t = 0; t <= equation->input_count; t++) {
        tsri_term *term = &equation->terms[t];
        for (int dim = 0; dim < term->ndim; dim++) {
            int label = term->labels[dim];
            if (label == TSRI_UNLABELLED)
                continue;
            bool contracted = tsri_term_find(result, label) < 0;
            equation->reduces |= contracted;
            equation->contracted |= (tsri_labels)contracted << label;
            if (term->shape[dim] == 1)
                term->labels[dim] = TSRI_UNLABELLED;
            else
                equation->cuttable |= (tsri_labels)1 << label & ~r->diagonals;
        }
    }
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
    classify_labels(r, out);
    return TSR_OK;
}

tsr_status tsri_equation_read(const char *text, const tsr_layout *const *inputs, tsri_equation *out)
{
    *out = (tsri_equation){.input_count = tsri_equation_input_count(text)};
    if (read_terms(&(reader){.at = text}, inputs, out) != TSR_OK)
        return tsri_fail(TSR_ERR_INVALID, "\"%.100s\": %s", text, tsr_last_error());
    return TSR_OK;
}
