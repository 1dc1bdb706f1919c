#include "cases/graph_case.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/integer.h"
#include "base/status.h"
#include "cases/einsum_case.h"
#include "cases/graph_order.h"
#include "placement/layout_json.h"
#include "propagate/equation.h"

/* The keys that are read here come first in the list below. */
enum case_key {
    TENSORS,
    GRAPH,
    WANTED,
    BACKWARD,
    MEMORY_LIMIT,
    CASE_DTYPE
};

enum tensor_key {
    SHAPE,
    TENSOR_DTYPE,
    PLACEMENTS,
    FROZEN
};

enum operator_key {
    OUTPUT,
    EQUATION,
    INPUTS,
    SIZES,
    WHOLE,
    INDEX,
    CUTS,
    FLOPS,
    RESULT_DTYPE,
    COMBINE,
    REDUCTION,
    RESULT_FROZEN
};

static const char *const case_keys[] = {"tensors", "graph", "wanted", "backward", "memory_limit",
                                        "dtype", "mesh", "names", "ranks", "split", "order", "name",
                                        "version",
                                        /* Expected answers, which are ignored. */
                                        "refuse", "why", "oracle"};

static const char *const tensor_keys[] = {"shape", "dtype", "placements", "frozen"};

static const char *const operator_keys[] = {"output", "equation", "inputs",    "sizes",
                                            "whole",  "index",    "cuts",      "flops",
                                            "dtype",  "combine",  "reduction", "frozen"};

typedef struct reading {
    tsri_layout_pool *pool;
    tsri_layout_defaults defaults;
    tsr_dtype dtype;
    tsr_graph *graph;
    tsri_arena arena; /* Holds every string, and the lists below. */
    tsri_table names; /* Of the tensors and results that have been read. */
    int operator_count;
    tsr_graph_operator *operators; /* In the file's order. */
    int *lines;                    /* Where each starts. */
} reading;

bool tsri_is_graph_case(const tsri_json *object)
{
    return tsri_json_find(object, "graph").kind || tsri_json_find(object, "tensors").kind;
}

/* Whatever the builder refuses, even as unsupported, refuses this case alone. */
static tsr_status blame(const tsri_json *value, tsr_status status)
{
    return tsri_json_blame(value, status == TSR_ERR_UNSUPPORTED ? TSR_ERR_INVALID : status);
}

/* A whole graph is often on one line, so a message about a key also says whose key it is. */
static tsr_status name_owner(const char *what, const char *name, tsr_status status)
{
    if (status != TSR_ERR_INVALID)
        return status;
    return tsri_fail(status, "%s (%s \"%.100s\")", tsr_last_error(), what, name);
}

static tsr_status read_text(reading *r, const tsri_json *value, const char **out)
{
    char *text;
    TSRI_TRY(tsri_json_string(value, &text));
    size_t bytes = strlen(text) + 1;
    char *kept = tsri_arena_alloc(&r->arena, bytes);
    if (kept)
        *out = memcpy(kept, text, bytes);
    free(text);
    return kept ? TSR_OK : TSR_ERR_NOMEM;
}

static tsr_status read_optional_text(reading *r, const tsri_json *value, const char **out)
{
    return value->kind ? read_text(r, value, out) : TSR_OK;
}

static tsr_status read_switch(const tsri_json *value, int32_t *out)
{
    bool on = false;
    if (value->kind)
        TSRI_TRY(tsri_json_bool(value, &on));
    *out = on;
    return TSR_OK;
}

static bool is_name(const void *item, const void *key)
{
    return strcmp(item, key) == 0;
}

/* The builder refuses a name that is taken too, but sorting would first mistake it for a cycle. */
static tsr_status read_new_name(reading *r, const tsri_json *value, const char **out)
{
    TSRI_TRY(read_text(r, value, out));
    uint64_t hash = tsri_hash_text(0, *out);
    if (tsri_table_find(&r->names, hash, is_name, *out))
        return tsri_json_fail(value, "two tensors are named \"%.100s\"", *out);
    return tsri_table_add(&r->names, hash, *out);
}

static tsr_status create_graph(reading *r, const tsri_json *backward)
{
    tsr_graph_opts opts = TSR_GRAPH_OPTS_INIT;
    TSRI_TRY(read_switch(backward, &opts.backward));
    const tsr_layout *scalar; /* It carries the case's mesh, order and split rule. */
    TSRI_TRY(
        tsri_layout_read_within(r->pool, &r->defaults, &(tsri_json){0}, &(tsri_dims){0}, &scalar));
    const tsr_layout_opts layout = {
        .struct_size = sizeof layout, .order = scalar->order, .split = scalar->split};
    opts.layout = &layout;
    tsr_status status = tsr_graph_create(scalar->mesh, &opts, &r->graph);
    tsr_layout_destroy((tsr_layout *)scalar);
    return status;
}

/* Leaves `out` NULL for a tensor that is free. */
static tsr_status read_given_layout(const reading *r, const tsri_json *value,
                                    const tsri_dims *shape, const tsr_layout **out)
{
    char word[TSRI_JSON_WORD_BYTES] = "";
    if (value->kind == TSRI_JSON_STRING)
        TSRI_TRY(tsri_json_word(value, word));
    if (!value->kind || strcasecmp(word, "any") == 0)
        return TSR_OK;
    return tsri_layout_read_within(r->pool, &r->defaults, value, shape, out);
}

static tsr_status read_tensor(const reading *r, const tsri_json *object, tsri_dims *shape,
                              tsr_graph_input *input)
{
    tsri_json members[TSRI_COUNT(tensor_keys)];
    TSRI_TRY(tsri_json_members(object, TSRI_COUNT(tensor_keys), tensor_keys, members));
    TSRI_TRY(tsri_dims_read(&members[SHAPE], shape));
    input->ndim = shape->ndim;
    input->shape = shape->extents;
    input->dtype = r->dtype;
    TSRI_TRY(tsri_dtype_read(&members[TENSOR_DTYPE], &input->dtype));
    TSRI_TRY(read_switch(&members[FROZEN], &input->frozen));
    return read_given_layout(r, &members[PLACEMENTS], shape, &input->layout);
}

static tsr_status add_tensors(reading *r, const tsri_json *object)
{
    tsri_json key;
    tsri_json value;
    tsri_json_cursor cursor = tsri_json_enter(object);
    while (tsri_json_step(object, &cursor, &key) && tsri_json_step(object, &cursor, &value)) {
        tsr_graph_input input = TSR_GRAPH_INPUT_INIT;
        tsri_dims shape;
        TSRI_TRY(read_new_name(r, &key, &input.name));
        TSRI_TRY(name_owner("tensor", input.name, read_tensor(r, &value, &shape, &input)));
        tsr_status status = blame(&key, tsr_graph_add_input(r->graph, &input));
        tsr_layout_destroy((tsr_layout *)input.layout);
        TSRI_TRY(status);
    }
    return TSR_OK;
}

static tsr_status read_inputs(reading *r, const tsri_json *array, tsr_graph_operator *op)
{
    TSRI_TRY(tsri_json_expect(array, TSRI_JSON_ARRAY));
    size_t count = tsri_json_length(array);
    if (count > TSR_MAX_INPUTS)
        return tsri_json_fail(array, "%zu names; the limit is %d", count, TSR_MAX_INPUTS);
    tsri_json item;
    tsri_json_cursor cursor = tsri_json_enter(array);
    for (int input = 0; tsri_json_step(array, &cursor, &item); input++)
        TSRI_TRY(read_text(r, &item, &op->inputs[input]));
    return TSR_OK;
}

static tsr_status read_label(const tsri_json *key, const tsr_graph_operator *op, char *label)
{
    char word[TSRI_JSON_WORD_BYTES];
    TSRI_TRY(tsri_json_word(key, word));
    *label = word[0];
    bool is_letter = (*label >= 'a' && *label <= 'z') || (*label >= 'A' && *label <= 'Z');
    if (!is_letter || word[1])
        return tsri_json_fail(key, "a label is one letter, not \"%s\"", word);
    for (size_t i = 0; i < op->size_count; i++)
        if (op->sizes[i].label == *label)
            return tsri_json_fail(key, "duplicate key \"%s\"", word);
    return TSR_OK;
}

static tsr_status read_sizes(reading *r, const tsri_json *object, tsr_graph_operator *op)
{
    TSRI_TRY(tsri_json_expect(object, TSRI_JSON_OBJECT));
    /* No letter is taken twice, so reading fails before it passes this many. */
    size_t room = TSRI_MIN(tsri_json_length(object) / 2, TSRI_LETTERS);
    tsr_label_size *sizes = tsri_arena_alloc(&r->arena, room * sizeof *sizes);
    if (!sizes)
        return TSR_ERR_NOMEM;
    op->sizes = sizes;
    tsri_json key;
    tsri_json value;
    tsri_json_cursor cursor = tsri_json_enter(object);
    while (tsri_json_step(object, &cursor, &key) && tsri_json_step(object, &cursor, &value)) {
        tsr_label_size next;
        TSRI_TRY(read_label(&key, op, &next.label));
        TSRI_TRY(tsri_json_integer(&value, 0, INT64_MAX, &next.size));
        sizes[op->size_count++] = next;
    }
    return TSR_OK;
}

static tsr_status read_operator(reading *r, const tsri_json *object, tsr_graph_operator *op)
{
    tsri_json members[TSRI_COUNT(operator_keys)];
    TSRI_TRY(tsri_json_members(object, TSRI_COUNT(operator_keys), operator_keys, members));
    TSRI_TRY(read_new_name(r, &members[OUTPUT], &op->output));
    TSRI_TRY(read_text(r, &members[EQUATION], &op->equation));
    TSRI_TRY(read_inputs(r, &members[INPUTS], op));
    if (members[SIZES].kind)
        TSRI_TRY(read_sizes(r, &members[SIZES], op));
    TSRI_TRY(read_optional_text(r, &members[WHOLE], &op->whole));
    TSRI_TRY(read_optional_text(r, &members[INDEX], &op->index));
    TSRI_TRY(read_optional_text(r, &members[CUTS], &op->cuts));
    if (members[FLOPS].kind)
        TSRI_TRY(tsri_json_real(&members[FLOPS], &op->flops));
    TSRI_TRY(tsri_dtype_read(&members[RESULT_DTYPE], &op->dtype));
    TSRI_TRY(read_switch(&members[RESULT_FROZEN], &op->frozen));
    TSRI_TRY(tsri_combine_read(&members[COMBINE], &op->combine));
    return tsri_reduction_read(&members[REDUCTION], &op->reduction);
}

/* Adds the operator's name to the message, or its place in the list if it has none. */
static tsr_status name_operator(const tsri_json *object, int index)
{
    char message[TSRI_MESSAGE_BYTES];
    char name[TSRI_JSON_WORD_BYTES];
    (void)snprintf(message, sizeof message, "%s", tsr_last_error());
    tsri_json output = tsri_json_find(object, "output");
    tsr_status status = tsri_json_word(&output, name);
    if (status == TSR_OK)
        return tsri_fail(TSR_ERR_INVALID, "%s (operator \"%s\")", message, name);
    if (status == TSR_ERR_INVALID)
        return tsri_fail(TSR_ERR_INVALID, "%s (operator %d of the list)", message, index + 1);
    return status;
}

static tsr_status read_operators(reading *r, const tsri_json *array)
{
    size_t count = (size_t)r->operator_count;
    r->operators = tsri_arena_alloc(&r->arena, count * sizeof *r->operators);
    r->lines = tsri_arena_alloc(&r->arena, count * sizeof *r->lines);
    if (!r->operators || !r->lines)
        return TSR_ERR_NOMEM;
    tsri_json item;
    tsri_json_cursor cursor = tsri_json_enter(array);
    for (int i = 0; tsri_json_step(array, &cursor, &item); i++) {
        r->operators[i] = (tsr_graph_operator)TSR_GRAPH_OPERATOR_INIT;
        r->lines[i] = item.line;
        tsr_status status = read_operator(r, &item, &r->operators[i]);
        TSRI_TRY(status == TSR_ERR_INVALID ? name_operator(&item, i) : status);
    }
    return TSR_OK;
}

static tsr_status add_operators(reading *r, const tsri_json *array)
{
    int *order = tsri_arena_alloc(&r->arena, (size_t)r->operator_count * sizeof *order);
    if (!order)
        return TSR_ERR_NOMEM;
    int culprit = -1;
    tsr_status status = tsri_graph_order(r->operator_count, r->operators, order, &culprit);
    for (int i = 0; i < r->operator_count && status == TSR_OK; i++) {
        culprit = order[i];
        status = tsr_graph_add_operator(r->graph, &r->operators[culprit]);
    }
    tsri_json place = *array;
    if (culprit >= 0)
        place.line = r->lines[culprit];
    return blame(&place, status);
}

static tsr_status add_wanted(reading *r, const tsri_json *object)
{
    TSRI_TRY(tsri_json_expect(object, TSRI_JSON_OBJECT));
    tsri_json key;
    tsri_json value;
    tsri_json_cursor cursor = tsri_json_enter(object);
    while (tsri_json_step(object, &cursor, &key) && tsri_json_step(object, &cursor, &value)) {
        const char *name;
        tsri_dims shape = {0};
        const tsr_layout *layout = NULL;
        TSRI_TRY(read_text(r, &key, &name));
        TSRI_TRY(blame(&key, tsr_graph_shape(r->graph, name, &shape.ndim, shape.extents)));
        TSRI_TRY(name_owner("tensor", name, read_given_layout(r, &value, &shape, &layout)));
        tsr_status status = layout ? blame(&key, tsr_graph_want(r->graph, name, layout)) : TSR_OK;
        tsr_layout_destroy((tsr_layout *)layout);
        TSRI_TRY(status);
    }
    return TSR_OK;
}

/* Refuses a graph that is too large before any of it is built. */
static tsr_status count_tensors(reading *r, const tsri_json *members)
{
    TSRI_TRY(tsri_json_expect(&members[TENSORS], TSRI_JSON_OBJECT));
    TSRI_TRY(tsri_json_expect(&members[GRAPH], TSRI_JSON_ARRAY));
    size_t inputs = tsri_json_length(&members[TENSORS]) / 2; /* Keys count too. */
    size_t operators = tsri_json_length(&members[GRAPH]);
    if (inputs == 0)
        return tsri_json_fail(&members[TENSORS], "a graph needs at least one input");
    if (inputs + operators > TSR_MAX_GRAPH_TENSORS)
        return tsri_json_fail(&members[GRAPH], "%zu inputs and operators; the limit is %d",
                              inputs + operators, TSR_MAX_GRAPH_TENSORS);
    r->operator_count = (int)operators;
    return TSR_OK;
}

static tsr_status read_graph(reading *r, const tsri_json *object, const tsri_json *members)
{
    TSRI_TRY(tsri_dtype_read(&members[CASE_DTYPE], &r->dtype));
    TSRI_TRY(count_tensors(r, members));
    tsri_layout_defaults_find(object, &r->defaults);
    TSRI_TRY(create_graph(r, &members[BACKWARD]));
    TSRI_TRY(add_tensors(r, &members[TENSORS]));
    TSRI_TRY(read_operators(r, &members[GRAPH]));
    TSRI_TRY(add_operators(r, &members[GRAPH]));
    return members[WANTED].kind ? add_wanted(r, &members[WANTED]) : TSR_OK;
}

tsr_status tsri_graph_case_read(tsri_layout_pool *pool, const tsri_json *object, tsr_case *c)
{
    tsri_json members[TSRI_COUNT(case_keys)];
    TSRI_TRY(tsri_json_members(object, TSRI_COUNT(case_keys), case_keys, members));
    if (members[MEMORY_LIMIT].kind)
        TSRI_TRY(tsri_json_bytes(&members[MEMORY_LIMIT], &c->memory_limit));
    reading r = {.pool = pool, .dtype = TSR_F32};
    tsr_status status = read_graph(&r, object, members);
    c->graph = r.graph;
    tsri_table_free(&r.names, NULL);
    (void)tsri_arena_finish(&r.arena); /* Each allocation was checked when it was made. */
    return status;
}
