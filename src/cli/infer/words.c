#include "infer/words.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Controls, line separators, changes of writing direction, and the two that SVG cannot hold. */
static bool needs_escape(wchar_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069) || code == 0xfffe || code == 0xffff;
}

static void append(phrase *p, const char *bytes, size_t count, int width)
{
    memcpy(p->text + p->bytes, bytes, count);
    p->bytes += count;
    p->text[p->bytes] = '\0';
    p->width += width;
}

void phrase_add(phrase *p, const char *text)
{
    char escape[sizeof "\\u0000"];
    while (*text && !p->is_full) {
        wchar_t code;
        const int length = mbtowc(&code, text, MB_CUR_MAX); /* main() has chosen UTF-8. */
        p->is_full = p->bytes + sizeof escape + strlen("...") > sizeof p->text;
        if (p->is_full) {
            append(p, "...", 3, 3);
        } else if (length < 0) {
            append(p, "?", 1, 1);
        } else if (needs_escape(code)) {
            const int count = snprintf(escape, sizeof escape, "\\u%04x", (unsigned)code & 0xffff);
            append(p, escape, (size_t)count, count);
        } else {
            append(p, text, (size_t)length, 1);
        }
        text += length < 0 ? 1 : length;
    }
}

void phrase_add_name(phrase *p, const tsr_value *value)
{
    phrase_add(p, value->is_gradient ? "grad " : "");
    phrase_add(p, value->name);
}

static bool differ_only_in_placements(const tsr_layout *a, const tsr_layout *b)
{
    const size_t axis_count = (size_t)tsr_mesh_axis_count(tsr_layout_mesh(a));
    return tsr_mesh_equal(tsr_layout_mesh(a), tsr_layout_mesh(b)) &&
           tsr_layout_split(a) == tsr_layout_split(b) &&
           memcmp(tsr_layout_order(a), tsr_layout_order(b), axis_count * sizeof(int)) == 0;
}

void phrase_add_layout(phrase *p, const tsr_layout *layout, const tsr_layout *usual)
{
    char *text = NULL;
    if (tsr_layout_to_text(layout, &text) != TSR_OK) {
        phrase_add(p, tsr_last_error());
        return;
    }
    char *end = strstr(text, "] on ");
    if (end && differ_only_in_placements(layout, usual))
        end[1] = '\0';
    phrase_add(p, text);
    tsr_text_free(text);
}

void phrase_add_collectives(phrase *p, const tsr_plan *plan)
{
    if (tsr_plan_step_count(plan) == 0)
        phrase_add(p, "local");
    for (int step = 0; step < tsr_plan_step_count(plan); step++) {
        phrase_add(p, step ? ", " : "");
        phrase_add(p, tsr_step_kind_name(tsr_plan_step_kind(plan, step)));
    }
}

/* Boyer and Moore's majority vote. Inputs have no say, since they may be on other meshes. */
const tsr_layout *solution_usual_layout(const tsr_solution *solution)
{
    const tsr_layout *usual = solution->tensors[0]->value->layout;
    size_t lead = 0;
    for (size_t i = 0; i < solution->tensor_count; i++) {
        const tsr_layout *layout = solution->tensors[i]->value->layout;
        if (solution->tensors[i]->is_input)
            continue;
        if (lead == 0)
            usual = layout;
        lead = differ_only_in_placements(layout, usual) ? lead + 1 : lead - 1;
    }
    return usual;
}

static void add_number(phrase *p, const char *before, int number)
{
    char digits[16];
    snprintf(digits, sizeof digits, "%d", number);
    phrase_add(p, before);
    phrase_add(p, digits);
}

static void add_all_but_placements(phrase *p, const tsr_layout *layout)
{
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    const int *order = tsr_layout_order(layout);
    bool is_reordered = false;
    for (int axis = 0; axis < tsr_mesh_axis_count(mesh); axis++) {
        phrase_add(p, axis ? " x " : "");
        phrase_add(p, tsr_mesh_axis_name(mesh, axis));
        add_number(p, " (", tsr_mesh_axis_size(mesh, axis));
        phrase_add(p, ")");
        is_reordered |= order[axis] != axis;
    }
    for (int i = 0; is_reordered && i < tsr_mesh_axis_count(mesh); i++)
        add_number(p, i ? ", " : ", order [", order[i]);
    phrase_add(p, is_reordered ? "]" : "");
    if (tsr_layout_split(layout) != TSR_SPLIT_CHUNK) {
        phrase_add(p, ", ");
        phrase_add(p, tsr_split_name(tsr_layout_split(layout)));
    }
}

phrase solution_title(const char *name, const tsr_solution *solution)
{
    phrase title = {0};
    phrase_add(&title, name);
    phrase_add(&title,
               solution->is_exact ? ": proved quickest" : ": the best found, not proved quickest");
    phrase_add(&title, ", on the mesh ");
    add_all_but_placements(&title, solution_usual_layout(solution));
    return title;
}

short_text format_cuts(const tsr_instruction *instruction)
{
    short_text out = {""};
    const int axis_count = tsr_mesh_axis_count(tsr_layout_mesh(instruction->result->layout));
    memset(out.text, '-', (size_t)axis_count);
    for (int axis = 0; axis < axis_count; axis++)
        if (instruction->cuts[axis])
            out.text[axis] = instruction->cuts[axis];
    return out;
}

short_text format_seconds(double seconds)
{
    short_text out;
    if (seconds < 1e-3)
        snprintf(out.text, sizeof out.text, "%.2f us", seconds * 1e6);
    else
        snprintf(out.text, sizeof out.text, seconds < 1 ? "%.2f ms" : "%.4g s",
                 seconds < 1 ? seconds * 1e3 : seconds);
    return out;
}

short_text format_load(uint64_t recv_bytes, uint64_t memory_bytes, double flops)
{
    short_text out;
    snprintf(out.text, sizeof out.text,
             "A rank receives up to %.32s, holds %.32s and does %.3g operations.",
             format_bytes((double)recv_bytes).text, format_bytes((double)memory_bytes).text, flops);
    return out;
}

short_text format_estimate(double move_seconds, double compute_seconds)
{
    short_text out;
    snprintf(out.text, sizeof out.text, "Estimated: %.32s to move and %.32s to compute.",
             format_seconds(move_seconds).text, format_seconds(compute_seconds).text);
    return out;
}
