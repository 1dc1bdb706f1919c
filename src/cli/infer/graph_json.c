/* The solution of a graph as a line of JSON. */
#include "infer/infer.h"
#include "infer/words.h"

static const char *const kind_names[] = {[TSR_INSTRUCTION_MOVE] = "move",
                                         [TSR_INSTRUCTION_APPLY] = "apply",
                                         [TSR_INSTRUCTION_GRADIENT] = "gradient"};

/* A value stands for its place in the list "values". */
static void print_index(const char *key, const tsr_value *value)
{
    if (value)
        line_count(key, value->index);
    else
        line_value(key, json_null());
}

/* Prints each tensor's layout object, or just that `member` of it. */
static void print_layouts(const char *key, const char *member, const tsr_solution *solution)
{
    line_open(key, '{');
    for (size_t i = 0; i < solution->tensor_count; i++) {
        const tsr_value *value = solution->tensors[i]->value;
        json_t *layout = layout_object(value->layout);
        line_name(value->name);
        line_value(NULL, json_incref(member ? json_object_get(layout, member) : layout));
        json_decref(layout);
    }
    line_close('}');
}

static void print_value(const tsr_value *value)
{
    line_open(NULL, '{');
    line_text("name", value->name);
    line_value("is_gradient", json_boolean(value->is_gradient));
    line_text("dtype", tsr_dtype_name(value->dtype));
    line_open("shape", '[');
    for (int dim = 0; dim < tsr_layout_ndim(value->layout); dim++)
        line_count(NULL, (uint64_t)tsr_layout_shape(value->layout)[dim]);
    line_close(']');
    line_value("layout", layout_object(value->layout));
    line_close('}');
}

static void print_tensor(const tsr_placed_tensor *tensor)
{
    line_name(tensor->value->name);
    line_open(NULL, '{');
    line_value("is_input", json_boolean(tensor->is_input));
    print_index("value", tensor->value);
    print_index("result", tensor->result);
    print_index("result_gradient", tensor->result_gradient);
    print_index("gradient", tensor->gradient);
    line_close('}');
}

static void print_operator(const tsr_instruction *instruction)
{
    line_text("equation", instruction->equation);
    line_text("cuts", format_cuts(instruction).text);
    if (instruction->kind == TSR_INSTRUCTION_GRADIENT) {
        print_index("gradient", instruction->gradient);
        line_count("input", (uint64_t)instruction->input);
    }
    line_value("flops", number_json(instruction->flops));
}

static void print_instruction(const tsr_instruction *instruction)
{
    line_open(NULL, '{');
    line_text("kind", kind_names[instruction->kind]);
    line_text("name", instruction->name);
    line_open("operands", '[');
    for (int i = 0; i < instruction->operand_count; i++)
        print_index(NULL, instruction->operands[i]);
    line_close(']');
    print_index("result", instruction->result);
    line_value("accumulates", json_boolean(instruction->accumulates));
    if (instruction->kind == TSR_INSTRUCTION_MOVE) {
        line_value("collectives", plan_collectives(instruction->plan));
        line_count("max_recv_bytes", instruction->max_recv_bytes);
    } else {
        print_operator(instruction);
    }
    line_value("seconds", number_json(instruction->seconds));
    line_close('}');
}

tsr_status solution_print_json(const char *name, const tsr_solution *solution)
{
    line_start(name);
    line_count("max_recv_bytes", solution->max_recv_bytes);
    line_count("memory_bytes", solution->memory_bytes);
    line_value("flops", number_json(solution->flops));
    line_value("compute_seconds", number_json(solution->compute_seconds));
    line_value("move_seconds", number_json(solution->move_seconds));
    line_value("exact", json_boolean(solution->is_exact));
    print_layouts("tensors", "placements", solution);
    print_layouts("layouts", NULL, solution);
    line_open("values", '[');
    for (size_t i = 0; i < solution->value_count; i++)
        print_value(solution->values[i]);
    line_close(']');
    line_open("tensor_values", '{');
    for (size_t i = 0; i < solution->tensor_count; i++)
        print_tensor(solution->tensors[i]);
    line_close('}');
    line_count("forward_count", solution->forward_count);
    line_open("instructions", '[');
    for (size_t i = 0; i < solution->instruction_count; i++)
        print_instruction(solution->instructions[i]);
    line_close(']');
    return line_end();
}
