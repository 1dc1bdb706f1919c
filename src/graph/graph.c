#include "graph/graph.h"

#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "base/options.h"
#include "base/status.h"

tsr_status tsr_graph_create(const tsr_mesh *mesh, const tsr_graph_opts *opts, tsr_graph **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(mesh);
    tsr_graph_opts own;
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_graph_opts, opts, &own));
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_graph_opts, &own));
    tsr_layout *scalar; /* It checks the order and split rule, and fills in their defaults. */
    TSRI_TRY(tsr_layout_create(mesh, 0, NULL, 0, NULL, own.layout, &scalar));
    tsr_graph *graph = tsri_calloc(1, sizeof *graph);
    if (graph) {
        graph->mesh = tsri_mesh_share(mesh);
        memcpy(graph->order, scalar->order, sizeof graph->order);
        graph->split = scalar->split;
        graph->backward = own.backward != 0;
    }
    tsr_layout_destroy(scalar);
    *out = graph;
    return graph ? TSR_OK : TSR_ERR_NOMEM;
}

static void destroy_node(tsri_node *node)
{
    if (!node)
        return;
    free(node->name);
    free((char *)node->op.einsum.equation);
    tsr_layout_destroy(node->shape);
    tsr_layout_destroy(node->given);
    tsr_layout_destroy(node->wanted);
    free(node);
}

void tsr_graph_destroy(tsr_graph *graph)
{
    if (!graph)
        return;
    for (int i = 0; i < graph->count; i++)
        destroy_node(graph->nodes[i]);
    free(graph->nodes);
    tsri_table_free(&graph->names, NULL);
    tsr_mesh_destroy(graph->mesh);
    free(graph);
}

static bool has_name(const void *node, const void *name)
{
    return strcmp(((const tsri_node *)node)->name, name) == 0;
}

static tsr_status find(const tsr_graph *graph, const char *name, tsri_node **out)
{
    *out = tsri_table_find(&graph->names, tsri_hash_text(0, name), has_name, name);
    return *out ? TSR_OK : tsri_fail(TSR_ERR_INVALID, "no tensor is named \"%.100s\"", name);
}

/* Makes a node, and room for it in the graph. */
static tsr_status start_node(tsr_graph *graph, const char *name, tsri_node **out)
{
    if (!name[0])
        return tsri_fail(TSR_ERR_INVALID, "its name is empty");
    if (tsri_table_find(&graph->names, tsri_hash_text(0, name), has_name, name))
        return tsri_fail(TSR_ERR_INVALID, "another tensor has that name");
    if (graph->count == TSR_MAX_GRAPH_TENSORS)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "a graph has at most %d tensors",
                         TSR_MAX_GRAPH_TENSORS);
    size_t count = (size_t)graph->count + 1;
    tsri_node **nodes = tsri_grow(graph->nodes, &graph->capacity, count, sizeof *nodes);
    if (!nodes)
        return TSR_ERR_NOMEM;
    graph->nodes = nodes;
    TSRI_TRY(tsri_table_reserve(&graph->names, count));
    tsri_node *node = *out = tsri_calloc(1, sizeof *node);
    if (!node)
        return TSR_ERR_NOMEM;
    node->index = graph->count;
    for (int axis = 0; axis < TSR_MAX_AXES; axis++)
        node->cuts[axis] = TSRI_ANY_CUT;
    node->name = tsri_strdup(name);
    return node->name ? TSR_OK : TSR_ERR_NOMEM;
}

/* Adds the node, or drops it if `status` is a failure. */
static tsr_status finish_node(tsr_graph *graph, const char *what, const char *name, tsri_node *node,
                              tsr_status status)
{
    if (status != TSR_OK) {
        destroy_node(node);
        return tsri_fail(status, "%s \"%.100s\": %s", what, name, tsr_last_error());
    }
    tsri_table_insert(&graph->names, tsri_hash_text(0, name), node);
    graph->nodes[graph->count++] = node;
    return TSR_OK;
}

static tsr_status describe_input(const tsr_graph *graph, const tsr_graph_input *input,
                                 tsri_node *node)
{
    if (!tsr_dtype_size(input->dtype))
        return tsri_fail(TSR_ERR_INVALID, "dtype %d is not a type", (int)input->dtype);
    node->dtype = input->dtype;
    node->is_differentiable =
        graph->backward && !input->frozen && tsri_dtype_is_inexact(input->dtype);
    const tsr_layout *given = node->given = tsr_layout_retain(input->layout);
    return tsr_layout_create(graph->mesh, given ? given->ndim : input->ndim,
                             given ? given->shape : input->shape, 0, NULL, NULL, &node->shape);
}

tsr_status tsr_graph_add_input(tsr_graph *graph, const tsr_graph_input *input)
{
    TSRI_REQUIRE(graph);
    TSRI_REQUIRE(input);
    tsr_graph_input own;
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_graph_input, input, &own));
    TSRI_TRY(TSRI_CHECK_RESERVED(tsr_graph_input, &own));
    if (!own.name)
        return tsri_fail(TSR_ERR_INVALID, "tsr_graph_input.name is NULL");
    tsri_node *node = NULL;
    tsr_status status = start_node(graph, own.name, &node);
    if (status == TSR_OK)
        status = describe_input(graph, &own, node);
    return finish_node(graph, "tensor", own.name, node, status);
}

/* Sets the node's inputs and dtype, and the same in `einsum`. */
static tsr_status connect(const tsr_graph *graph, const tsr_graph_operator *op, tsri_node *node,
                          tsr_einsum *einsum)
{
    int given = 0;
    for (int input = 0; input < TSR_MAX_INPUTS; input++)
        given += op->inputs[input] != NULL;
    int count = tsri_equation_input_count(op->equation);
    for (int input = 0; input < count; input++)
        if (given != count || !op->inputs[input])
            return tsri_fail(TSR_ERR_INVALID, "\"%.100s\" has %d input%s, but %d %s named",
                             op->equation, count, count == 1 ? "" : "s", given,
                             given == 1 ? "is" : "are");
    bool has_index = op->index && op->index[0];
    tsr_dtype usual = TSR_DTYPE_NONE;
    for (int input = 0; input < count; input++) {
        tsri_node *used;
        TSRI_TRY(find(graph, op->inputs[input], &used));
        node->inputs[input] = used->index;
        node->is_differentiable |= used->is_differentiable;
        einsum->inputs[input] = used->shape;
        if (has_index && input == 0 && !tsri_dtype_is_integer(used->dtype))
            return tsri_fail(TSR_ERR_INVALID, "its first input holds positions, but is %s",
                             tsr_dtype_name(used->dtype));
        if (input <= has_index ||
            (!tsri_dtype_is_inexact(usual) && tsri_dtype_is_inexact(used->dtype)))
            usual = used->dtype;
    }
    node->input_count = count;
    node->dtype = einsum->dtype = op->dtype ? op->dtype : usual;
    return TSR_OK;
}

/* `reduced` is those labels that are whole because of the reduction. */
static tsr_status read_cuts(const char *cuts, tsri_labels reduced, tsri_node *node)
{
    const tsri_equation *equation = &node->op.equation;
    int axis_count = node->op.mesh->axis_count;
    if (strlen(cuts) != (size_t)axis_count)
        return tsri_fail(TSR_ERR_INVALID, "cuts is \"%.20s\", but the mesh has %d %s", cuts,
                         axis_count, axis_count == 1 ? "axis" : "axes");
    for (int axis = 0; axis < axis_count; axis++) {
        if (cuts[axis] == '?')
            continue;
        node->cuts[axis] = tsri_label_leader(equation, tsri_label_of_letter(cuts[axis]));
        int label = node->cuts[axis];
        if (cuts[axis] == '-' || tsri_labels_have(equation->cuttable, label))
            continue;
        if (label < 0 || !equation->parts[label])
            return tsri_fail(
                TSR_ERR_INVALID,
                "cuts is \"%.20s\", but mesh axis %d needs '-', '?' or a label of the equation",
                cuts, axis);
        const char *why = equation->lengths[label] == 1      ? "it has length 1"
                          : tsri_labels_have(reduced, label) ? "this reduction needs it on one rank"
                                                             : "it must stay whole";
        return tsri_fail(TSR_ERR_INVALID, "mesh axis %d cannot cut %c: %s", axis, cuts[axis], why);
    }
    return TSR_OK;
}

/* Whether the result has a concatenation whose parts are not all in one dimension of an input. */
static bool concatenates(const tsri_equation *equation)
{
    const tsri_term *result = &equation->terms[equation->input_count];
    for (int dim = 0; dim < result->ndim; dim++) {
        bool joins = result->compounds[dim].is_concatenation;
        for (const tsri_term *input = equation->terms; input < result; input++)
            for (int other = 0; joins && other < input->ndim; other++)
                joins = tsri_dim_labels(result, dim) & ~tsri_dim_labels(input, other);
        if (joins)
            return true;
    }
    return false;
}

/* The reduced labels whose parts would not give terms of the result. */
static tsri_labels reduced_on_one_rank(const tsr_graph *graph, const tsri_node *node)
{
    const tsr_einsum *einsum = &node->op.einsum;
    tsri_labels reduced = node->op.equation.contracted;
    /* A sum or product of floats is cast to an integer once, not term by term. */
    bool may_round = !tsri_dtype_is_inexact(node->dtype) && einsum->combine != TSR_COMBINE_OTHER &&
                     (einsum->reduction == TSR_SUM || einsum->reduction == TSR_PROD);
    for (int input = 0; may_round && input < node->input_count; input++)
        if (tsri_dtype_is_inexact(graph->nodes[node->inputs[input]]->dtype))
            return reduced;
    if (tsri_op_is_linear(einsum->reduction))
        return 0;
    /* The gradient of a maximum depends on all the values that were compared. And the zeros for
     * positions that a rank does not hold would be among them. */
    return node->is_differentiable ? reduced : reduced & tsri_labels_of(node->op.equation.index);
}

/* An equation's messages number the inputs, so this adds their names and shapes. */
static tsr_status name_inputs(const tsr_graph *graph, const tsri_node *node, tsr_status status)
{
    if (!strstr(tsr_last_error(), "input "))
        return status;
    tsri_text text = {0};
    tsri_text_add(&text, "%s", tsr_last_error());
    for (int input = 0; input < node->input_count; input++) {
        const tsri_node *used = graph->nodes[node->inputs[input]];
        tsri_text_add(&text, "%s input %d is \"%.40s\" ", input ? "," : ";", input, used->name);
        tsri_text_add_list(&text, (size_t)used->shape->ndim, used->shape->shape);
    }
    char *message;
    TSRI_TRY(tsri_text_finish(&text, &message));
    (void)tsr_fail(status, "%s", message);
    tsr_text_free(message);
    return status;
}

static tsr_status describe_operator(const tsr_graph *graph, const tsr_graph_operator *op,
                                    tsri_node *node)
{
    if (!op->equation)
        return tsri_fail(TSR_ERR_INVALID, "the equation is NULL");
    if (op->size_count && !op->sizes)
        return tsri_fail(TSR_ERR_INVALID, "sizes is NULL, but size_count is %zu", op->size_count);
    if (!isfinite(op->flops) || op->flops < 0)
        return tsri_fail(TSR_ERR_INVALID, "flops is %g", op->flops);
    tsr_einsum einsum = {.combine = op->combine, .reduction = op->reduction};
    TSRI_TRY(connect(graph, op, node, &einsum));
    einsum.equation = node->op.einsum.equation = tsri_strdup(op->equation);
    if (!einsum.equation)
        return TSR_ERR_NOMEM;
    tsri_extras extras = {op->sizes, op->size_count, op->whole, op->index};
    tsr_status status = tsri_operator_init(&einsum, NULL, &extras, &node->op);
    if (status != TSR_OK)
        return name_inputs(graph, node, status);

    tsri_equation *equation = &node->op.equation;
    node->flops = op->flops;
    node->is_differentiable &= !op->frozen && tsri_dtype_is_inexact(node->dtype);
    /* A concatenation is the sum of its inputs, each padded with zeros. */
    if (op->combine == TSR_COMBINE_PRODUCT && concatenates(equation))
        node->op.einsum.combine = TSR_COMBINE_SUM;
    tsri_labels reduced = equation->cuttable & reduced_on_one_rank(graph, node);
    equation->cuttable &= ~reduced;
    if (op->cuts)
        TSRI_TRY(read_cuts(op->cuts, reduced, node));
    const tsri_term *result = &equation->terms[node->input_count];
    return tsr_layout_create(graph->mesh, result->ndim, result->shape, 0, NULL, NULL, &node->shape);
}

tsr_status tsr_graph_add_operator(tsr_graph *graph, const tsr_graph_operator *op)
{
    TSRI_REQUIRE(graph);
    TSRI_REQUIRE(op);
    tsr_graph_operator own;
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_graph_operator, op, &own));
    if (!own.output)
        return tsri_fail(TSR_ERR_INVALID, "tsr_graph_operator.output is NULL");
    tsri_node *node = NULL;
    tsr_status status = start_node(graph, own.output, &node);
    if (status == TSR_OK)
        status = describe_operator(graph, &own, node);
    return finish_node(graph, "operator", own.output, node, status);
}

tsr_status tsr_graph_shape(const tsr_graph *graph, const char *name, int *ndim, int64_t *shape)
{
    TSRI_REQUIRE(graph);
    TSRI_REQUIRE(name);
    TSRI_REQUIRE(ndim);
    TSRI_REQUIRE(shape);
    tsri_node *node;
    TSRI_TRY(find(graph, name, &node));
    *ndim = node->shape->ndim;
    memcpy(shape, node->shape->shape, (size_t)*ndim * sizeof *shape);
    return TSR_OK;
}

tsr_status tsr_graph_want(tsr_graph *graph, const char *name, const tsr_layout *layout)
{
    TSRI_REQUIRE(graph);
    TSRI_REQUIRE(name);
    TSRI_REQUIRE(layout);
    tsri_node *node;
    TSRI_TRY(find(graph, name, &node));
    if (node->wanted)
        return tsri_fail(TSR_ERR_INVALID, "tensor \"%.100s\" already has a wanted layout", name);
    if (tsri_check_wanted(layout, node->shape->ndim, node->shape->shape) != TSR_OK)
        return tsri_fail(TSR_ERR_INVALID, "tensor \"%.100s\": %s", name, tsr_last_error());
    node->wanted = tsri_layout_share(layout);
    return TSR_OK;
}
