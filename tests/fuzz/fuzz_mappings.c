/* Any text is refused, or gives a mapping that survives being written and read. What it derives
 * from a small model can be lowered, with moves that fill each target once. */
#include "fuzz.h"
#include "mapping/lowering.h"

enum {
    SOURCES = 5,
    MOST_TARGETS = 32,
    MOST_ELEMENTS = 1 << 16
};

static const tsr_tensor_info model[SOURCES] = {{"a.0", TSR_F32, 2, {12, 4}},
                                               {"a.1", TSR_F32, 2, {12, 4}},
                                               {"b.0", TSR_F32, 2, {6, 4}},
                                               {"b.1", TSR_F32, 2, {6, 4}},
                                               {"c", TSR_F32, 3, {2, 5, 6}}};

static tsr_named_tensor place(const tsr_mesh *mesh, const tsr_tensor_info *info, int dim)
{
    tsr_placement shard = tsr_shard(dim);
    tsr_layout *layout;
    CHECK(tsr_layout_create(mesh, info->ndim, info->shape, info->ndim > 0, &shard, NULL, &layout) ==
          TSR_OK);
    return (tsr_named_tensor){.name = info->name, .layout = layout, .dtype = info->dtype};
}

static int64_t count_of(const tsr_layout *layout)
{
    int64_t count = 1;
    for (int d = 0; d < tsr_layout_ndim(layout); d++)
        count *= tsr_layout_shape(layout)[d];
    return count;
}

static void check_lowering(const tsr_mapping *mapping, const tsr_named_tensor *sources,
                           const tsr_named_tensor *target)
{
    tsri_lowered *lowering;
    if (count_of(target->layout) > MOST_ELEMENTS ||
        tsri_mapping_lower(mapping, 1, SOURCES, sources, 1, target, false, &lowering) != TSR_OK)
        return;
    int64_t filled = 0;
    for (size_t i = 0; i < lowering->count; i++)
        filled += count_of(lowering->moves[i].to);
    CHECK(filled == count_of(target->layout));
    tsri_lowered_destroy(lowering);
}

static void apply(const tsr_mapping *mapping)
{
    tsr_mesh *mesh;
    CHECK(tsr_mesh_create(1, &(int){3}, NULL, NULL, &mesh) == TSR_OK);
    tsr_named_tensor sources[SOURCES];
    for (int i = 0; i < SOURCES; i++)
        sources[i] = place(mesh, &model[i], -1);
    size_t count;
    tsr_tensor_info *derived;
    (void)tsr_mapping_derive(mapping, SOURCES, model, &count, &derived);
    for (size_t i = 0; i < count && i < MOST_TARGETS; i++) {
        tsr_named_tensor target = place(mesh, &derived[i], 0);
        check_lowering(mapping, sources, &target);
        tsr_layout_destroy((tsr_layout *)target.layout);
    }
    for (int i = 0; i < SOURCES; i++) {
        char *name;
        CHECK(tsr_mapping_global_name(mapping, TSR_SIDE_TARGET, model[i].name, &name) == TSR_OK);
        tsr_text_free(name);
        check_lowering(mapping, sources, &sources[i]);
    }
    for (int i = 0; i < SOURCES; i++)
        tsr_layout_destroy((tsr_layout *)sources[i].layout);
    tsr_tensor_infos_free(derived);
    tsr_mesh_destroy(mesh);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    tsr_mapping *mapping;
    if (tsr_mapping_from_json(text, &mapping) == TSR_OK) {
        char *written[2];
        tsr_mapping *copies[3];
        CHECK(tsr_mapping_to_json(mapping, &written[0]) == TSR_OK);
        CHECK(tsr_mapping_from_json(written[0], &copies[0]) == TSR_OK);
        CHECK(tsr_mapping_to_json(copies[0], &written[1]) == TSR_OK);
        CHECK(strcmp(written[0], written[1]) == 0);
        CHECK(tsr_mapping_inverse(mapping, &copies[1]) == TSR_OK);
        (void)tsr_mapping_with_config(mapping, text, &copies[2]);
        for (int i = 0; i < 3; i++) {
            apply(copies[i]);
            tsr_mapping_destroy(copies[i]);
        }
        tsr_text_free(written[0]);
        tsr_text_free(written[1]);
    }
    tsr_mapping_destroy(mapping);
    free(text);
    return 0;
}
