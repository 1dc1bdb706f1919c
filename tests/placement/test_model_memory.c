/* Every allocation made for meshes, layouts, their text and case files, failed in turn. */
#include <tessera/cases.h>

#include "base/status.h"
#include "support/allocations.h"
#include "support/layouts.h"
#include "support/table.h"

#define LAYOUT                                                                                     \
    "{'mesh':[2,2,2],'names':['a','\\u00e9','c'],'ranks':[9,1,2,3,4,5,6,7],'order':[2,1,0],"       \
    "'placements':[{'shard':0,'sizes':[3,5]},{'shard':1,'sections':[2,2]},'S2(sections=[1,3])']}"

static tsr_status write_all_ways(const tsr_layout *layout)
{
    char *text;
    TSRI_TRY(tsr_layout_to_json(layout, &text));
    tsr_text_free(text);
    TSRI_TRY(tsr_layout_to_text(layout, &text));
    tsr_text_free(text);
    TSRI_TRY(tsr_mesh_to_text(tsr_layout_mesh(layout), &text));
    tsr_text_free(text);
    TSRI_TRY(tsr_placements_to_text(3, tsr_layout_placements(layout), TSR_SPELLING_PADDLE, &text));
    tsr_text_free(text);
    size_t count;
    return tsr_layout_boxes(layout, 9, 0, NULL, &count);
}

static tsr_status derive_from_mesh(const tsr_layout *layout)
{
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    tsr_mesh *plane;
    tsr_layout *derived;
    TSRI_TRY(tsr_mesh_select(mesh, 0, 0, &plane));
    tsr_mesh_destroy(plane);
    TSRI_TRY(tsr_layout_from_partition_spec(mesh, 3, tsr_layout_shape(layout), 1,
                                            (const char *const[]){"c,a"}, TSR_SPLIT_CHUNK,
                                            &derived));
    tsr_layout_destroy(derived);
    return TSR_OK;
}

static tsr_status use_layout(void *text)
{
    tsr_layout *layout;
    TSRI_TRY(tsr_layout_from_json(text, &layout));
    tsr_status status = write_all_ways(layout);
    if (status == TSR_OK)
        status = derive_from_mesh(layout);
    tsr_layout_destroy(layout);
    return status;
}

static tsr_status read_cases(void *text)
{
    tsr_case_file *file;
    TSRI_TRY(tsr_case_file_from_text(text, strlen(text), NULL, &file));
    tsr_case_file_destroy(file);
    return TSR_OK;
}

static const struct work_case {
    const char *name;
    tsr_status (*work)(void *text);
    const char *text;
} works[] = {
    {"layout", use_layout, "{'shape':[8,4,4],'layout':" LAYOUT "}"},
    {"other kinds of Shard", use_layout,
     "{'shape':[8,40,4],'layout':{'mesh':[2,3,2],'names':['a','b','c'],'placements':["
     "{'ranges':[[[[0,2],[4,8]]],[[1,5],[0,40]]]},'S1(cyclic=2)',"
     "{'shard':2,'sections':[2,2],'block':[1,2]}]}}"},
    {"flat", read_cases,
     "{'shape':[7],'layout':{'mesh':[2,2],'placements':'S0,S0','split':'flat'}}"},
    {"cases", read_cases,
     "{'name':'w','shape':[8,4,4],'src':" LAYOUT ",'dst':{'mesh':[1]},'input':[]}\n"
     "{'shape':[7,4,4],'src':{'mesh':[1]},'dst':" LAYOUT "}\n{'torn'"},
    {"stored plan", read_cases,
     "{'moves':[{'shape':[],'src':{'mesh':[1]},'dst':{'mesh':[2]}}],'options':{'nodes':[0,1]}}"},
};

static void check_work(void **state)
{
    const struct work_case *c = *state;
    assert_survives_each_failed_allocation(c->work, (void *)requoted(c->text));
}

int main(void)
{
    return RUN_TABLE(works, check_work);
}
