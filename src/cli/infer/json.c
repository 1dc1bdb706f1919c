/* Strategies as lines of JSON. */
#include "common/print.h"
#include "infer/infer.h"

json_t *layout_object(const tsr_layout *layout)
{
    char *text = NULL;
    json_t *stored = tsr_layout_to_json(layout, &text) == TSR_OK ? json_loads(text, 0, NULL) : NULL;
    json_t *object = json_incref(json_object_get(stored, "layout"));
    json_decref(stored);
    tsr_text_free(text);
    return object;
}

static void print_layouts(const tsr_strategy *strategy)
{
    json_t *inputs[TSR_MAX_INPUTS];
    line_open("inputs", '[');
    for (int i = 0; i < strategy->input_count; i++) {
        inputs[i] = layout_object(strategy->inputs[i]);
        line_value(NULL, json_incref(json_object_get(inputs[i], "placements")));
    }
    line_close(']');
    json_t *output = layout_object(strategy->output);
    line_value("output", json_incref(json_object_get(output, "placements")));
    line_open("input_layouts", '[');
    for (int i = 0; i < strategy->input_count; i++)
        line_value(NULL, inputs[i]);
    line_close(']');
    line_value("output_layout", output);
}

static void print_strategy(const tsr_strategy *strategy)
{
    line_count("max_recv_bytes", strategy->max_recv_bytes);
    line_count("memory_bytes", strategy->memory_bytes);
    line_value("flops", number_json(strategy->flops));
    line_value("compute_seconds", number_json(strategy->compute_seconds));
    line_value("move_seconds", number_json(strategy->move_seconds));
    print_layouts(strategy);
}

static void print_list(const char *key, const tsr_strategies *strategies, size_t count)
{
    line_open(key, '[');
    for (size_t i = 0; i < count; i++) {
        line_open(NULL, '{');
        print_strategy(tsr_strategies_at(strategies, i));
        line_close('}');
    }
    line_close(']');
}

tsr_status inference_print_json(const inference *found)
{
    const tsr_strategy total = inference_total(found);
    line_start(found->source->name);
    print_strategy(&total);
    if (found->source->einsum_count > 1)
        print_list("operators", found->strategies, found->source->einsum_count);
    if (found->ranked) {
        line_count("strategies", tsr_strategies_count(found->strategies));
        print_list("ranked", found->strategies, found->ranked);
    }
    return line_end();
}
