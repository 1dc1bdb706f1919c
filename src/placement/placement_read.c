#include "placement/placement_read.h"

#include "base/memory.h"
#include "base/status.h"
#include "placement/placement.h"
#include "placement/ranges.h"

enum shard_key {
    SHARD,
    SIZES,
    SECTIONS,
    SPLIT_FACTOR,
    BLOCK,
    REPEAT,
    CYCLIC,
    ZIGZAG,
    RANGES,
    SHARD_KEY_COUNT
};

static const char *const shard_keys[SHARD_KEY_COUNT] = {
    "shard", "sizes", "sections", "split_factor", "block", "repeat", "cyclic", "zigzag", "ranges"};

void tsri_placement_storage_free(tsri_placement_storage *storage)
{
    tsr_placements_free(storage->parsed);
    free(storage->sizes);
    free(storage->sections);
    free(storage->blocks);
    free(storage->ranges);
}

static tsr_status read_shard_keys(const tsri_json *members, tsri_placement_storage *storage,
                                  tsri_shard_keys *keys)
{
    tsr_placement *shard = &keys->shard;
    int64_t dim = 0;
    bool repeat = false;
    TSRI_TRY(tsri_json_integer(&members[SHARD], INT32_MIN, INT32_MAX, &dim));
    *shard = tsr_shard((int)dim);
    if (members[SIZES].kind)
        TSRI_TRY(
            tsri_json_int64s(&members[SIZES], TSR_MAX_RANKS, &shard->size_count, &storage->sizes));
    if (members[SECTIONS].kind)
        TSRI_TRY(tsri_json_int64s(&members[SECTIONS], TSR_MAX_RANKS, &shard->section_count,
                                  &storage->sections));
    if (members[SPLIT_FACTOR].kind)
        TSRI_TRY(tsri_json_integer(&members[SPLIT_FACTOR], 1, INT64_MAX, &shard->split_factor));
    if (members[BLOCK].kind == TSRI_JSON_ARRAY)
        TSRI_TRY(
            tsri_json_int64s(&members[BLOCK], TSR_MAX_RANKS, &keys->block_count, &storage->blocks));
    else if (members[BLOCK].kind)
        TSRI_TRY(tsri_json_integer(&members[BLOCK], 1, INT64_MAX, &shard->block));
    if (members[REPEAT].kind)
        TSRI_TRY(tsri_json_bool(&members[REPEAT], &repeat));
    if (members[CYCLIC].kind)
        TSRI_TRY(tsri_json_integer(&members[CYCLIC], 1, INT64_MAX, &keys->cyclic));
    if (members[ZIGZAG].kind)
        TSRI_TRY(tsri_json_bool(&members[ZIGZAG], &keys->zigzag));
    shard->sizes = storage->sizes;
    shard->sections = storage->sections;
    shard->repeat = repeat;
    keys->blocks = storage->blocks;
    return TSR_OK;
}

typedef struct range_list {
    tsr_range **items;
    size_t count;
    size_t capacity;
    tsr_range next; /* Has the coordinate and dimension that are being read. */
} range_list;

static tsr_status read_pair(const tsri_json *pair, range_list *list)
{
    TSRI_TRY(tsri_json_expect(pair, TSRI_JSON_ARRAY));
    if (tsri_json_length(pair) != 2)
        return tsri_json_fail(pair, "a range is [begin, end], not a list of %zu",
                              tsri_json_length(pair));
    if (list->count == TSRI_MAX_RANGES)
        return tsri_json_fail(pair, "more than %d ranges", TSRI_MAX_RANGES);
    tsri_json item;
    tsri_json_cursor cursor = tsri_json_enter(pair);
    for (int i = 0; tsri_json_step(pair, &cursor, &item); i++)
        TSRI_TRY(tsri_json_integer(&item, 0, INT64_MAX, i ? &list->next.end : &list->next.begin));
    tsr_range *items = tsri_grow(*list->items, &list->capacity, list->count + 1, sizeof *items);
    if (!items)
        return TSR_ERR_NOMEM;
    items[list->count++] = list->next;
    *list->items = items;
    return TSR_OK;
}

/* A pair, or a list of pairs. */
static tsr_status read_indices(const tsri_json *value, range_list *list)
{
    TSRI_TRY(tsri_json_expect(value, TSRI_JSON_ARRAY));
    tsri_json item;
    tsri_json_cursor cursor = tsri_json_enter(value);
    if (!tsri_json_step(value, &cursor, &item) || item.kind != TSRI_JSON_ARRAY)
        return read_pair(value, list);
    do
        TSRI_TRY(read_pair(&item, list));
    while (tsri_json_step(value, &cursor, &item));
    return TSR_OK;
}

/* One coordinate's. A dimension that is null is whole. */
static tsr_status read_box(const tsri_json *box, range_list *list)
{
    TSRI_TRY(tsri_json_expect(box, TSRI_JSON_ARRAY));
    size_t count_before = list->count;
    tsri_json item;
    tsri_json_cursor cursor = tsri_json_enter(box);
    for (list->next.dim = 0; tsri_json_step(box, &cursor, &item); list->next.dim++) {
        if (item.kind == TSRI_JSON_NUMBER)
            return tsri_json_fail(&item, "a coordinate has a range for each dimension, as in "
                                         "[[0, 4], [2, 8]]; a lone range is [[0, 4]]");
        if (item.kind)
            TSRI_TRY(read_indices(&item, list));
    }
    if (list->count == count_before)
        return tsri_json_fail(box, "coordinate %d needs a range, which may be empty",
                              (int)list->next.coordinate);
    return TSR_OK;
}

static tsr_status read_ranges(const tsri_json *members, tsri_placement_storage *storage,
                              tsr_placement *placement)
{
    for (int key = 0; key < RANGES; key++)
        if (members[key].kind)
            return tsri_json_fail(&members[key], "\"ranges\" stands alone in its object");
    const tsri_json *boxes = &members[RANGES];
    TSRI_TRY(tsri_json_expect(boxes, TSRI_JSON_ARRAY));
    range_list list = {.items = &storage->ranges};
    tsri_json box;
    for (tsri_json_cursor cursor = tsri_json_enter(boxes); tsri_json_step(boxes, &cursor, &box);
         list.next.coordinate++)
        TSRI_TRY(read_box(&box, &list));
    *placement = tsr_shard_ranges((int)list.count, storage->ranges);
    return tsri_json_blame(boxes, tsri_placement_check(placement));
}

static tsr_status read_object(const tsri_json *object, tsri_placement_storage *storage,
                              tsr_placement *placement)
{
    tsri_json members[SHARD_KEY_COUNT];
    TSRI_TRY(tsri_json_members(object, SHARD_KEY_COUNT, shard_keys, members));
    if (members[RANGES].kind)
        return read_ranges(members, storage, placement);
    tsri_shard_keys keys = {0};
    TSRI_TRY(read_shard_keys(members, storage, &keys));
    return tsri_json_blame(object, tsri_placement_from_keys(&keys, placement));
}

tsr_status tsri_placement_read(const tsri_json *value, tsri_placement_storage *storage,
                               tsr_placement *placement)
{
    if (value->kind == TSRI_JSON_OBJECT)
        return read_object(value, storage, placement);
    char *text;
    int count = 0;
    TSRI_TRY(tsri_json_string(value, &text));
    tsr_status status = tsr_placements_from_text(text, &count, &storage->parsed);
    if (status == TSR_OK && count != 1)
        status = tsri_fail(TSR_ERR_INVALID, "\"%.80s\" is not one placement", text);
    free(text);
    if (status == TSR_OK)
        *placement = storage->parsed[0];
    return tsri_json_blame(value, status);
}
