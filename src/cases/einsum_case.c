#include "cases/einsum_case.h"

#include <string.h>
#include <strings.h>

#include "base/integer.h"
#include "base/status.h"
#include "placement/layout_json.h"
#include "propagate/operator.h"

enum {
    MAX_OPERATORS = 4096
};

enum operator_key {
    EQUATION,
    SHAPES,
    PLACEMENTS,
    WANTED,
    COMBINE,
    REDUCTION
};

#define OPERATOR_KEYS "equation", "shapes", "placements", "wanted", "combine", "reduction"
#define SHARED_KEYS "name", "dtype", "mesh", "names", "ranks", "split", "order", "version"
#define IGNORED_ANSWERS "inputs", "output", "max_recv_bytes", "refuse", "why", "oracle"

static const char *const link_keys[] = {OPERATOR_KEYS};
static const char *const single_keys[] = {OPERATOR_KEYS, SHARED_KEYS, IGNORED_ANSWERS};
static const char *const chain_keys[] = {"chain", SHARED_KEYS, IGNORED_ANSWERS};

static const char *const combine_names[] = {[TSR_COMBINE_PRODUCT] = "product",
                                            [TSR_COMBINE_SUM] = "sum",
                                            [TSR_COMBINE_QUOTIENT] = "quotient",
                                            [TSR_COMBINE_OTHER] = "other"};

typedef struct reading {
    tsri_layout_pool *pool;
    tsri_layout_defaults defaults;
    tsr_dtype dtype;
    tsr_layout *previous; /* Some layout of the last result; NULL before the first operator. */
} reading;

bool tsri_is_einsum_case(const tsri_json *object)
{
    return tsri_json_find(object, "equation").kind || tsri_json_find(object, "shapes").kind ||
           tsri_json_find(object, "chain").kind;
}

static tsr_status expect_word(const tsri_json *value, const char *wanted, const char *otherwise)
{
    char word[TSRI_JSON_WORD_BYTES];
    TSRI_TRY(tsri_json_word(value, word));
    if (strcasecmp(word, wanted) != 0)
        return tsri_json_fail(value, "expected \"%s\"%s, not \"%s\"", wanted, otherwise, word);
    return TSR_OK;
}

/* Whether a value is a string that starts with one of these characters. */
static bool starts_with(const tsri_json *value, const char *characters)
{
    return value->kind == TSRI_JSON_STRING &&
           strchr(characters, value->begin[1 + strspn(value->begin + 1, " ")]);
}

static tsr_status read_layout(const reading *r, const tsri_json *value, const tsri_dims *shape,
                              const tsr_layout **out)
{
    return tsri_layout_read_within(r->pool, &r->defaults, value, shape, out);
}

/* `placements` is NULL if the operator has none. */
static tsr_status read_input(const reading *r, const tsri_json *shape_value,
                             const tsri_json *placements, int input, tsr_einsum *einsum)
{
    if (starts_with(shape_value, "pP")) {
        if (!r->previous)
            return tsri_json_expect(shape_value, TSRI_JSON_ARRAY);
        TSRI_TRY(expect_word(shape_value, "previous", " or a shape"));
        return placements ? expect_word(placements, "previous", ", like its shape") : TSR_OK;
    }
    tsri_dims shape;
    TSRI_TRY(tsri_dims_read(shape_value, &shape));
    /* Text needs its brackets here, since ["S0", "S1"] may be meant as one input's list. */
    bool is_text = placements && starts_with(placements, "[(");
    einsum->unplaced[input] = !placements || (placements->kind == TSRI_JSON_STRING && !is_text);
    if (placements && einsum->unplaced[input])
        TSRI_TRY(expect_word(placements, "any", " or a list of placements for each input"));
    else if (placements && placements->kind != TSRI_JSON_OBJECT && !is_text)
        TSRI_TRY(tsri_json_expect(placements, TSRI_JSON_ARRAY));
    return read_layout(r, einsum->unplaced[input] ? &(tsri_json){0} : placements, &shape,
                       &einsum->inputs[input]);
}

static tsr_status check_one_per_input(const tsri_json *array, int count)
{
    TSRI_TRY(tsri_json_expect(array, TSRI_JSON_ARRAY));
    if (tsri_json_length(array) != (size_t)count)
        return tsri_json_fail(array, "%zu given for an equation with %d input%s",
                              tsri_json_length(array), count, count == 1 ? "" : "s");
    return TSR_OK;
}

static tsr_status read_inputs(const reading *r, const tsri_json *members, tsr_einsum *einsum)
{
    int count = tsri_equation_input_count(einsum->equation);
    if (count > TSR_MAX_INPUTS)
        return tsri_json_fail(&members[EQUATION], "it has %d inputs; the limit is %d", count,
                              TSR_MAX_INPUTS);
    bool placed = members[PLACEMENTS].kind;
    TSRI_TRY(check_one_per_input(&members[SHAPES], count));
    if (placed)
        TSRI_TRY(check_one_per_input(&members[PLACEMENTS], count));
    tsri_json_cursor shapes = tsri_json_enter(&members[SHAPES]);
    tsri_json_cursor layouts = placed ? tsri_json_enter(&members[PLACEMENTS]) : shapes;
    tsri_json shape;
    tsri_json placements;
    for (int input = 0; tsri_json_step(&members[SHAPES], &shapes, &shape); input++) {
        bool given = placed && tsri_json_step(&members[PLACEMENTS], &layouts, &placements);
        TSRI_TRY(read_input(r, &shape, given ? &placements : NULL, input, einsum));
    }
    return TSR_OK;
}

tsr_status tsri_reduction_read(const tsri_json *value, tsr_op *reduction)
{
    char word[TSRI_JSON_WORD_BYTES];
    if (!value->kind)
        return TSR_OK;
    TSRI_TRY(tsri_json_word(value, word));
    return tsri_json_blame(value, tsr_op_from_text(word, reduction));
}

tsr_status tsri_combine_read(const tsri_json *value, tsr_combine *combine)
{
    char word[TSRI_JSON_WORD_BYTES];
    if (!value->kind)
        return TSR_OK;
    TSRI_TRY(tsri_json_word(value, word));
    for (size_t i = 0; i < TSRI_COUNT(combine_names); i++) {
        *combine = (tsr_combine)i;
        if (strcasecmp(word, combine_names[i]) == 0)
            return TSR_OK;
    }
    return tsri_json_fail(value, "\"%s\" is not product, sum, quotient or other", word);
}

static tsr_status read_operator(reading *r, const tsri_json *members, tsr_einsum *einsum)
{
    char *equation;
    TSRI_TRY(tsri_json_string(&members[EQUATION], &equation));
    *einsum = (tsr_einsum){.equation = equation, .dtype = r->dtype};
    TSRI_TRY(tsri_reduction_read(&members[REDUCTION], &einsum->reduction));
    TSRI_TRY(tsri_combine_read(&members[COMBINE], &einsum->combine));
    TSRI_TRY(read_inputs(r, members, einsum));

    tsri_operator op;
    TSRI_TRY(
        tsri_json_blame(&members[EQUATION], tsri_operator_init(einsum, r->previous, NULL, &op)));
    const tsri_term *result = &op.equation.terms[op.equation.input_count];
    tsri_dims shape = {.ndim = result->ndim};
    memcpy(shape.extents, result->shape, sizeof shape.extents);
    if (members[WANTED].kind)
        TSRI_TRY(read_layout(r, &members[WANTED], &shape, &einsum->wanted));
    tsr_layout *next;
    TSRI_TRY(tsr_layout_create(op.mesh, shape.ndim, shape.extents, 0, NULL, NULL, &next));
    tsr_layout_destroy(r->previous);
    r->previous = next;
    return TSR_OK;
}

static tsr_status read_chain(reading *r, const tsri_json *array, tsr_einsum *chain)
{
    tsri_json item;
    for (tsri_json_cursor cursor = tsri_json_enter(array); tsri_json_step(array, &cursor, &item);) {
        tsri_json members[TSRI_COUNT(link_keys)];
        TSRI_TRY(tsri_json_members(&item, TSRI_COUNT(link_keys), link_keys, members));
        TSRI_TRY(read_operator(r, members, chain++));
    }
    return TSR_OK;
}

tsr_status tsri_einsum_case_read(tsri_layout_pool *pool, const tsri_json *object, tsr_case *c)
{
    tsri_json members[TSRI_COUNT(single_keys)];
    bool is_chain = tsri_json_find(object, "chain").kind;
    TSRI_TRY(is_chain ? tsri_json_members(object, TSRI_COUNT(chain_keys), chain_keys, members)
                      : tsri_json_members(object, TSRI_COUNT(single_keys), single_keys, members));
    if (is_chain)
        TSRI_TRY(tsri_json_expect(&members[0], TSRI_JSON_ARRAY));
    size_t count = is_chain ? tsri_json_length(&members[0]) : 1;
    if (count < 1 || count > MAX_OPERATORS)
        return tsri_json_fail(&members[0], "it takes 1 to %d operators, not %zu", MAX_OPERATORS,
                              count);
    reading r = {.pool = pool, .dtype = TSR_F32};
    tsri_layout_defaults_find(object, &r.defaults);
    tsri_json dtype = tsri_json_find(object, "dtype");
    TSRI_TRY(tsri_dtype_read(&dtype, &r.dtype));
    tsr_einsum *einsums = tsri_calloc(count, sizeof *einsums);
    if (!einsums)
        return TSR_ERR_NOMEM;
    c->einsums = einsums;
    c->einsum_count = count;
    tsr_status status =
        is_chain ? read_chain(&r, &members[0], einsums) : read_operator(&r, members, einsums);
    tsr_layout_destroy(r.previous);
    return status;
}

void tsri_einsum_case_drop(const tsr_case *c)
{
    for (size_t i = 0; i < c->einsum_count; i++) {
        free((char *)c->einsums[i].equation);
        for (int input = 0; input < TSR_MAX_INPUTS; input++)
            tsr_layout_destroy((tsr_layout *)c->einsums[i].inputs[input]);
        tsr_layout_destroy((tsr_layout *)c->einsums[i].wanted);
    }
    free((tsr_einsum *)c->einsums);
}
