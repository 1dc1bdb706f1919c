/* Strategies as lines of JSON. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "common/print.h"
#include "infer/infer.h"

/* A layout object, as a case file has it; NULL for want of memory. */
static json_t *layout_object(const tsr_layout *layout)
{
    char *text = NULL;
    json_t *stored = tsr_layout_to_json(layout, &text) == TSR_OK ? json_loads(text, 0, NULL) : NULL;
    json_t *object = json_incref(json_object_get(stored, "layout"));
    json_decref(stored);
    tsr_text_free(text);
    return object;
}

static bool print_layouts(const tsr_strategy *strategy)
{
    json_t *placements = json_array();
    json_t *layouts = json_array();
    bool complete = true;
    for (int input = 0; input < strategy->input_count; input++) {
        json_t *layout = layout_object(strategy->inputs[input]);
        complete &= json_array_append(placements, json_object_get(layout, "placements")) == 0;
        complete &= json_array_append_new(layouts, layout) == 0;
    }
    json_t *output = layout_object(strategy->output);
    json_t *members = json_pack("{so sO so so}", "inputs", placements, "output",
                                json_object_get(output, "placements"), "input_layouts", layouts,
                                "output_layout", output);
    complete &= members != NULL;
    print_members(members);
    return complete;
}

/* JSON has no infinity, which an absurd rate can give. */
static void print_real(const char *key, double value)
{
    if (isfinite(value))
        printf(",\"%s\":%.10g", key, value);
    else
        printf(",\"%s\":null", key);
}

static bool print_strategy(const tsr_strategy *strategy)
{
    printf("\"max_recv_bytes\":%" PRIu64 ",\"memory_bytes\":%" PRIu64, strategy->max_recv_bytes,
           strategy->memory_bytes);
    print_real("flops", strategy->flops);
    print_real("compute_seconds", strategy->compute_seconds);
    print_real("move_seconds", strategy->move_seconds);
    return print_layouts(strategy);
}

static bool print_list(const char *key, const tsr_strategies *strategies, size_t count)
{
    bool complete = true;
    printf(",\"%s\":[", key);
    for (size_t i = 0; i < count; i++) {
        fputs(i ? ",{" : "{", stdout);
        complete &= print_strategy(tsr_strategies_at(strategies, i));
        putchar('}');
    }
    putchar(']');
    return complete;
}

tsr_status inference_print_json(const inference *found)
{
    const tsr_strategy total = inference_total(found);
    print_line_start(found->source->name);
    putchar(',');
    bool complete = print_strategy(&total);
    if (found->source->einsum_count > 1)
        complete &= print_list("operators", found->strategies, found->source->einsum_count);
    if (found->ranked) {
        printf(",\"strategies\":%zu", tsr_strategies_count(found->strategies));
        complete &= print_list("ranked", found->strategies, found->ranked);
    }
    print_line_end();
    return complete ? TSR_OK : tsr_fail(TSR_ERR_NOMEM, "no memory to print the layouts");
}
