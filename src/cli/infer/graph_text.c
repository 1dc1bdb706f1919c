/* The solution of a graph, explained to people. */
#include <stdio.h>
#include <stdlib.h>

#include "infer/infer.h"
#include "infer/table.h"

enum value_column {
    NAME,
    SHAPE,
    DTYPE,
    LAYOUT
};

enum instruction_column {
    RESULT,
    OPERANDS,
    OPERATION,
    CUTS,
    PLACEMENTS,
    RECEIVED,
    TIME
};

static const column value_columns[] = {{"tensor", COLUMN_NAMES},
                                       {"shape", COLUMN_TEXT},
                                       {"dtype", COLUMN_TEXT},
                                       {"placements", COLUMN_TEXT},
                                       {0}};

static const column instruction_columns[] = {
    {"tensor", COLUMN_NAMES},    {"from", COLUMN_NAMES},
    {"operation", COLUMN_TEXT},  {"cuts", COLUMN_TEXT},
    {"placements", COLUMN_TEXT}, {"received", COLUMN_NUMBER},
    {"time", COLUMN_NUMBER},     {0}};

/* The rows of a table are one of the two lists. */
typedef struct listing {
    const tsr_layout *usual;
    const tsr_value **values;
    const tsr_instruction *const *instructions;
} listing;

static void fill_value(const void *source, size_t row, phrase *cells)
{
    const listing *list = source;
    const tsr_value *value = list->values[row];
    phrase_add_name(&cells[NAME], value);
    phrase_add(&cells[SHAPE],
               format_shape(tsr_layout_ndim(value->layout), tsr_layout_shape(value->layout)).text);
    phrase_add(&cells[DTYPE], tsr_dtype_name(value->dtype));
    phrase_add_layout(&cells[LAYOUT], value->layout, list->usual);
}

static void add_operand(phrase *cell, const tsr_value *value)
{
    if (!value)
        return;
    phrase_add(cell, cell->bytes ? ", " : "");
    phrase_add_name(cell, value);
}

static void fill_instruction(const void *source, size_t row, phrase *cells)
{
    const listing *list = source;
    const tsr_instruction *instruction = list->instructions[row];
    phrase_add_name(&cells[RESULT], instruction->result);
    phrase_add(&cells[OPERANDS], instruction->accumulates ? "+" : "");
    if (instruction->kind == TSR_INSTRUCTION_MOVE) {
        phrase_add_collectives(&cells[OPERATION], instruction->plan);
        phrase_add_layout(&cells[PLACEMENTS], instruction->operands[0]->layout, list->usual);
        phrase_add(&cells[PLACEMENTS], " -> ");
        if (tsr_plan_step_count(instruction->plan) > 0)
            phrase_add(&cells[RECEIVED], format_bytes((double)instruction->max_recv_bytes).text);
    } else {
        phrase operands = {0};
        add_operand(&operands, instruction->gradient);
        for (int i = 0; i < instruction->operand_count; i++)
            add_operand(&operands, instruction->operands[i]);
        phrase_add(&cells[OPERANDS], instruction->accumulates ? " " : "");
        phrase_add(&cells[OPERANDS], operands.text);
        phrase_add(&cells[OPERATION], instruction->equation);
        phrase_add(&cells[CUTS], format_cuts(instruction).text);
    }
    phrase_add_layout(&cells[PLACEMENTS], instruction->result->layout, list->usual);
    phrase_add(&cells[TIME], format_seconds(instruction->seconds).text);
}

/* The graph's inputs as they start, or else its results as they end. */
static tsr_status print_values(const tsr_solution *solution, bool inputs, bool folds)
{
    const listing list = {.usual = solution_usual_layout(solution),
                          .values = calloc(solution->tensor_count, sizeof(const tsr_value *))};
    if (!list.values)
        return tsr_fail(TSR_ERR_NOMEM, "no memory to print the result");
    table t = {inputs ? "Inputs" : "Results", value_columns, 0, fill_value, &list, folds};
    for (size_t i = 0; i < solution->tensor_count; i++) {
        const tsr_placed_tensor *tensor = solution->tensors[i];
        if (inputs ? tensor->is_input : tensor->result != NULL)
            list.values[t.row_count++] = inputs ? tensor->value : tensor->result;
    }
    const tsr_status status = table_print(&t);
    free(list.values);
    return status;
}

static tsr_status print_pass(const char *title, const tsr_solution *solution, size_t begin,
                             size_t end, bool folds)
{
    if (begin == end)
        return TSR_OK;
    const listing list = {.usual = solution_usual_layout(solution),
                          .instructions = solution->instructions + begin};
    return table_print(
        &(table){title, instruction_columns, end - begin, fill_instruction, &list, folds});
}

tsr_status solution_print_text(const char *name, const tsr_solution *solution, bool folds)
{
    puts(solution_title(name, solution).text);
    tsr_status status = print_values(solution, true, folds);
    if (status == TSR_OK)
        status = print_pass("Forward pass", solution, 0, solution->forward_count, folds);
    if (status == TSR_OK)
        status = print_values(solution, false, folds);
    if (status == TSR_OK)
        status = print_pass("Backward pass", solution, solution->forward_count,
                            solution->instruction_count, folds);
    if (status != TSR_OK)
        return status;
    puts(format_load(solution->max_recv_bytes, solution->memory_bytes, solution->flops).text);
    puts(format_estimate(solution->move_seconds, solution->compute_seconds).text);
    return TSR_OK;
}
