#include "infer/graph_words.h"

short_text format_cuts(const tsr_instruction *instruction)
{
    short_text out = {""};
    const tsr_mesh *mesh = tsr_layout_mesh(instruction->result->layout);
    for (int axis = 0; axis < tsr_mesh_axis_count(mesh); axis++)
        out.text[axis] = instruction->cuts[axis] ? instruction->cuts[axis] : (char)'-';
    return out;
}
