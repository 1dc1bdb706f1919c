/* The solution of a graph, drawn in Graphviz's DOT language.
 *
 * A node is a value of the forward pass. The backward pass has the same shape, and its edges would
 * cross the whole drawing, so only its moves are shown: in a note beside each tensor. */
#include <stdio.h>

#include "infer/infer.h"
#include "infer/words.h"

/* Prints a line of a label, within its quotes. Graphviz reads "&lt;" and "\N" even there. */
static void print_line(const char *text)
{
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            putchar('\\');
        putchar(*text);
        if (*text == '&')
            fputs("amp;", stdout);
    }
    fputs("\\n", stdout);
}

static void print_layout_line(const char *prefix, const tsr_value *value, const tsr_layout *usual)
{
    phrase line = {0};
    phrase_add(&line, prefix);
    phrase_add_layout(&line, value->layout, usual);
    print_line(line.text);
}

static void print_collectives(const tsr_instruction *move)
{
    phrase line = {0};
    phrase_add_collectives(&line, move->plan);
    if (tsr_plan_step_count(move->plan) > 0) {
        phrase_add(&line, ", ");
        phrase_add(&line, format_bytes((double)move->max_recv_bytes).text);
    }
    print_line(line.text);
}

/* Leaves the label open, after the value's name. */
static void open_node(char kind, size_t index, const char *look, const tsr_value *value)
{
    phrase name = {0};
    phrase_add_name(&name, value);
    printf("  %c%zu [%s, label=\"", kind, index, look);
    print_line(name.text);
}

static void print_input(const tsr_value *value, const tsr_layout *usual)
{
    const tsr_layout *layout = value->layout;
    open_node('v', value->index, "shape=ellipse", value);
    printf("%s %s\\n", format_shape(tsr_layout_ndim(layout), tsr_layout_shape(layout)).text,
           tsr_dtype_name(value->dtype));
    print_layout_line("", value, usual);
    puts("\"];");
}

static void print_forward(const tsr_instruction *instruction, const tsr_layout *usual)
{
    const tsr_value *result = instruction->result;
    if (instruction->kind == TSR_INSTRUCTION_MOVE) {
        open_node('v', result->index, "style=\"rounded,filled\", fillcolor=lightblue", result);
        print_collectives(instruction);
    } else {
        phrase line = {0};
        phrase_add(&line, instruction->equation);
        phrase_add(&line, ", cuts ");
        phrase_add(&line, format_cuts(instruction).text);
        open_node('v', result->index, "style=solid", result);
        print_line(line.text);
    }
    print_layout_line("", result, usual);
    puts("\"];");
    for (int i = 0; i < instruction->operand_count; i++)
        printf("  v%zu -> v%zu;\n", instruction->operands[i]->index, result->index);
}

static void print_backward_move(const tsr_instruction *move, size_t index, json_int_t tensor,
                                const tsr_layout *usual)
{
    phrase from = {0};
    phrase_add_layout(&from, move->operands[0]->layout, usual);
    phrase_add(&from, " -> ");
    open_node('b', index, "shape=note, style=filled, fillcolor=mistyrose", move->result);
    print_collectives(move);
    print_layout_line(from.text, move->result, usual);
    printf("\"];\n  v%lld -> b%zu [style=dashed, dir=none];\n", (long long)tensor, index);
}

/* The index of each tensor's value, by name; NULL for want of memory. */
static json_t *index_names(const tsr_solution *solution)
{
    json_t *indices = json_object();
    for (size_t i = 0; i < solution->tensor_count; i++) {
        const tsr_value *value = solution->tensors[i]->value;
        if (json_object_set_new(indices, value->name, json_integer((json_int_t)value->index))) {
            json_decref(indices);
            return NULL;
        }
    }
    return indices;
}

tsr_status solution_print_dot(const char *name, const tsr_solution *solution)
{
    json_t *indices = index_names(solution);
    if (!indices)
        return tsr_fail(TSR_ERR_NOMEM, "no memory to print the result");
    const tsr_layout *usual = solution_usual_layout(solution);
    fputs("digraph {\n  node [shape=box];\n  labelloc=top;\n  label=\"", stdout);
    print_line(solution_title(name, solution).text);
    print_line(format_load(solution->max_recv_bytes, solution->memory_bytes, solution->flops).text);
    print_line(format_estimate(solution->move_seconds, solution->compute_seconds).text);
    puts("\";");
    for (size_t i = 0; i < solution->tensor_count; i++)
        if (solution->tensors[i]->is_input)
            print_input(solution->tensors[i]->value, usual);
    for (size_t i = 0; i < solution->instruction_count; i++) {
        const tsr_instruction *next = solution->instructions[i];
        if (i < solution->forward_count)
            print_forward(next, usual);
        else if (next->kind == TSR_INSTRUCTION_MOVE)
            print_backward_move(next, i, json_integer_value(json_object_get(indices, next->name)),
                                usual);
    }
    for (size_t i = 0; i < solution->tensor_count; i++)
        if (solution->tensors[i]->result)
            printf("  v%zu [peripheries=2];\n", solution->tensors[i]->result->index);
    puts("}");
    json_decref(indices);
    return TSR_OK;
}
