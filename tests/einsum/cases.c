#include "einsum/cases.h"

#include "placement/layout.h"
#include "support/layouts.h"

tsr_case_file *try_case(const char *format, ...)
{
    char members[2048];
    char object[sizeof members + 2];
    va_list arguments;
    va_start(arguments, format);
    assert_true((size_t)vsnprintf(members, sizeof members, format, arguments) < sizeof members);
    va_end(arguments);
    int length = snprintf(object, sizeof object, "{%s}", members);
    tsr_case_file *file;
    assert_ok(tsr_case_file_from_text(requoted(object), (size_t)length, "case", &file));
    return file;
}

const tsr_case *case_of(const tsr_case_file *file)
{
    const tsr_case *c = tsr_case_file_at(file, 0);
    if (c->error)
        fail_msg("%s", c->error);
    return c;
}

static void add_layout(tsri_text *text, const tsr_layout *layout)
{
    int axis_count = layout->mesh->axis_count;
    for (int axis = 0; axis < axis_count; axis++) {
        char *placement;
        assert_ok(tsr_placement_to_text(layout->placements[axis], TSR_SPELLING_SHORT, &placement));
        tsri_text_add(text, "%s%s", axis ? "," : "", placement);
        tsr_text_free(placement);
    }
    for (int i = 0; tsri_layout_is_reordered(layout) && i < axis_count; i++)
        tsri_text_add(text, "%s%d", i ? "" : "/", layout->order[i]);
    if (layout->split == TSR_SPLIT_BALANCED)
        tsri_text_add(text, "/b");
}

void assert_strategy(const tsr_strategy *strategy, const char *want)
{
    tsri_text text = {0};
    for (int input = 0; input < strategy->input_count; input++) {
        add_layout(&text, strategy->inputs[input]);
        tsri_text_add(&text, " ");
    }
    tsri_text_add(&text, "-> ");
    add_layout(&text, strategy->output);
    assert_string_equal(text.data, want);
    tsr_text_free(text.data);
}
