/* Cyclic, zigzag, per-section, flat and explicit layouts: what they hold, and what is refused. */
#include <inttypes.h>

#include "base/integer.h"
#include "base/text.h"
#include "support/layouts.h"
#include "support/table.h"

#define ON(mesh, placements) "'mesh':[" mesh "],'placements':[" placements "]"
#define RANGES(mesh, boxes) ON(mesh, "{'ranges':[" boxes "]}")
#define FLAT ",'split':'flat'"

/* The members are as tsr_layout_to_json() writes them. Ranks are parted by "|", and dimensions by
 * commas. */
static const struct holding_case {
    const char *name, *shape, *members, *held;
} holdings[] = {
    {"cyclic", "[13]", ON("3", "{'shard':0,'cyclic':2}"), "0:2+6:8+12:13|2:4+8:10|4:6+10:12"},
    {"cyclic, a short round", "[5]", ON("3", "{'shard':0,'cyclic':4}"), "0:4|4:5|"},
    {"cyclic, the longest block", "[5]", ON("3", "{'shard':0,'cyclic':9223372036854775807}"),
     "0:5||"},
    {"cyclic, then plain", "[12]", ON("2,2", "{'shard':0,'cyclic':2},'S0'"),
     "0:2+4:5|5:6+8:10|2:4+6:7|7:8+10:12"},
    {"cyclic twice", "[12]", ON("2,2", "{'shard':0,'cyclic':3},{'shard':0,'cyclic':2}"),
     "0:2+7:9|2:3+6:7|3:5+10:12|5:6+9:10"},
    {"zigzag", "[16]", ON("4", "{'shard':0,'zigzag':true}"), "0:2+14:16|2:4+12:14|4:6+10:12|6:10"},
    {"zigzag, chunk", "[5]", ON("2", "{'shard':0,'zigzag':true}"), "0:2|2:5"},
    {"zigzag, balanced", "[5]", ON("2", "{'shard':0,'zigzag':true}") ",'split':'balanced'",
     "0:2+4:5|2:4"},
    {"32 query and 8 KV heads on 3", "[40]", ON("3", "{'shard':0,'sections':[32,8],'block':[4,1]}"),
     "0:12+32:35|12:24+35:38|24:32+38:40"},
    {"blocks of equal sections, repeated", "[8]",
     ON("2", "{'shard':0,'split_factor':2,'block':[1,4],'repeat':true}"), "0:2+4:8|2:8"},
    {"flat", "[10]", ON("2,2", "'S0','S0'") FLAT, "0:3|3:6|6:9|9:10"},
    {"flat, reordered", "[5]", ON("2,2", "'S0','S0'") FLAT ",'order':[1,0]", "0:2|4:5|2:4|"},
    {"ranges that are no grid", "[4,6]", RANGES("3", "[[0,1]],[[1,4],[0,2]],[[1,4],[2,6]]"),
     "0:1,0:6|1:4,0:2|1:4,2:6"},
    {"ranges with a halo, and none", "[2,8]",
     RANGES("3", "[null,[[0,3],[7,8]]],[null,[2,8]],[[0,0]]"), "0:2,0:3+7:8|0:2,2:8|,0:8"},
    {"ranges split first", "[8]", ON("2,2", "'S0',{'ranges':[[[0,2]],[[2,8]]]}"),
     "0:1|2:5|1:2|5:8"},
};

static void add_held(const tsr_layout *layout, int rank, int dim, tsri_text *text)
{
    tsr_range ranges[8];
    size_t count;
    int64_t shape[TSR_MAX_DIMS];
    assert_ok(tsr_layout_ranges(layout, rank, dim, 8, ranges, &count));
    assert_ok(tsr_layout_local_shape(layout, rank, shape));
    for (size_t i = 0; i < count; i++) {
        tsri_text_add(text, "%s%" PRId64 ":%" PRId64, i ? "+" : "", ranges[i].begin, ranges[i].end);
        assert_true(ranges[i].coordinate == rank && ranges[i].dim == dim);
        shape[dim] -= ranges[i].end - ranges[i].begin;
    }
    assert_int_equal(shape[dim], 0);
}

static void check_holding(void **state)
{
    const struct holding_case *c = *state;
    tsr_layout *layout = layout_of(c->shape, c->members);
    tsri_text text = {0};
    for (int rank = 0; rank < tsr_mesh_size(tsr_layout_mesh(layout)); rank++) {
        for (int dim = 0; dim < tsr_layout_ndim(layout); dim++) {
            tsri_text_add(&text, "%s", dim ? "," : rank ? "|" : "");
            add_held(layout, rank, dim, &text);
        }
    }
    assert_string_equal(text.data, c->held);
    tsr_text_free(text.data);

    char json[512];
    (void)snprintf(json, sizeof json, "{'version':2,'shape':%s,'layout':{%s}}", c->shape,
                   c->members);
    assert_text(requoted(json), tsr_layout_to_json, layout);
    tsr_dims_mapping mapping;
    if (tsr_layout_split(layout) != TSR_SPLIT_FLAT)
        assert_refused(tsr_layout_to_dims_mapping(layout, &mapping), TSR_ERR_INVALID, "not plain");
    for (const struct holding_case *other = holdings; other <= c; other++) {
        tsr_layout *again = layout_of(other->shape, other->members);
        assert_int_equal(tsr_layout_equal(layout, again), other == c);
        assert_int_equal(tsr_layout_hash(layout) == tsr_layout_hash(again), other == c);
        tsr_layout_destroy(again);
    }
    tsr_layout_destroy(layout);
}

static const struct refusal {
    const char *message, *members;
} refusals[] = {
    {"cyclic: expected an integer from 1", ON("2", "{'shard':0,'cyclic':0}")},
    {"cyclic excludes", ON("2", "{'shard':0,'cyclic':2,'block':2}")},
    {"cyclic excludes", ON("2", "'S0(cyclic=2,zigzag)'")},
    {"zigzag excludes", ON("2", "{'shard':0,'zigzag':true,'sizes':[4,4]}")},
    {"cannot shard dimension 2", ON("2", "'S2(zigzag)'")},
    {"block has 1 entries for 2 sections", ON("2", "{'shard':0,'sections':[4,4],'block':[2]}")},
    {"block has 0 entries for 1 section", ON("2", "{'shard':0,'block':[]}")},
    {"block[1] is not positive", ON("2", "'S0(sections=[4,4],block=[2,0])'")},
    {"so it excludes block", ON("2", "{'shard':0,'sizes':[4,4],'block':[2,2]}")},
    {"2 blocks cannot be repeated", ON("3", "'S0(sections=[4,4],block=[1,2],repeat)'")},
    {"the flat split takes only plain Shards", ON("2", "'S0(cyclic=2)'") FLAT},
    {"leave out 8 of the tensor's elements", RANGES("2", "[[0,3]],[[4,8]]")},
    {"are for 2 coordinates, and the axis has 3", RANGES("3", "[[0,4]],[[4,8]]")},
    {"4:9 in dimension 0, which is outside", RANGES("2", "[[0,4]],[[4,9]]")},
    {"in dimension 2, which is outside", RANGES("1", "[null,null,[0,1]]")},
    {"4:2 is negative or runs backward", RANGES("1", "[[4,2]]")},
    {"ranges must ascend", RANGES("1", "[[[4,8],[0,4]]]")},
    {"coordinate 1 needs a range", RANGES("2", "[[0,8]],[]")},
    {"coordinate 1 needs a range", ON("2", "'Ranges([0:8],[:,:])'")},
    {"a lone range is [[0, 4]]", RANGES("2", "[0,4],[4,8]")},
    {"not a list of 3", RANGES("1", "[[0,4,8]]")},
    {"1 to 1048576 ranges", RANGES("1", "")},
    {"stands alone", ON("1", "{'shard':0,'ranges':[[[0,8]]]}")},
    {"a range needs its start too", ON("1", "'Ranges([:8])'")},
    {"expected the end of the range", ON("1", "'Ranges([0:])'")},
    {"expected '+', ',' or ']'", ON("1", "'Ranges([0:8:2])'")},
    {"axis 0 already has explicit ranges", ON("1,1", "'Ranges([0:8])','Ranges([0:8])'")},
    {"put a shard before those that it contains", ON("2", "'Ranges([0:2,0:2],[0:8])'")},
    {"sizes add up to 6, not 2", ON("2,2", "'Ranges([0:6],[6:8])','S0(sizes=[5,1])'")},
};

static void check_refusal(void **state)
{
    const struct refusal *c = *state;
    tsr_layout *layout;
    assert_refused(try_layout("[8,8]", c->members, &layout), TSR_ERR_INVALID, c->message);
}

static void constructors_give_what_text_does(void **state)
{
    (void)state;
    const int64_t blocks[] = {4, 1};
    const tsr_range ranges[] = {{0, 1, 0, 2}, {0, 1, 6, 8}, {1, 0, 0, 4}, {1, 2, 2, 6}};
    const tsr_placement made[] = {tsr_shard_cyclic(-1, 64), tsr_shard_zigzag(1),
                                  tsr_shard_blocks(0, 2, (int64_t[]){32, 8}, blocks),
                                  tsr_shard_blocks(0, 2, NULL, blocks),
                                  tsr_shard_ranges(4, ranges)};
    static const char *const texts[] = {
        [TSR_SPELLING_SHORT] = "S-1(cyclic=64),S1(zigzag),S0(sections=[32,8],block=[4,1]),"
                               "S0(split_factor=2,block=[4,1]),Ranges([:,0:2+6:8],[0:4,:,2:6])",
        [TSR_SPELLING_PADDLE] =
            "Shard(dim=-1, cyclic=64), Shard(dim=1, zigzag=True), Shard(dim=0, sections=[32, 8], "
            "block=[4, 1]), Shard(dim=0, split_factor=2, block=[4, 1]), "
            "Ranges([:, 0:2+6:8], [0:4, :, 2:6])"};
    for (tsr_spelling spelling = 0; spelling < TSRI_COUNT(texts); spelling++) {
        assert_text(texts[spelling], tsr_placements_to_text, 5, made, spelling);
        int count;
        tsr_placement *read;
        assert_ok(tsr_placements_from_text(texts[spelling], &count, &read));
        assert_true(tsr_placements_equal(5, made, count, read));
        for (int i = 0; i < count; i++)
            assert_true(tsr_placement_is_shard(read[i]));
        tsr_placements_free(read);
    }
}

static void bad_arguments_of_constructors_are_refused(void **state)
{
    (void)state;
    const struct {
        const char *message;
        tsr_placement placement;
    } bad[] = {{"cyclic is negative", tsr_shard_cyclic(0, -1)},
               {"list of blocks is NULL", tsr_shard_blocks(0, 2, NULL, NULL)},
               {"ranges are NULL", tsr_shard_ranges(1, NULL)},
               {"1 to 1048576 ranges", tsr_shard_ranges(INT32_MAX, &(tsr_range){0})},
               {"coordinate 1, but 0 comes next", tsr_shard_ranges(1, &(tsr_range){1, 0, 0, 1})},
               {"-1 is not a dimension", tsr_shard_ranges(1, &(tsr_range){0, -1, 0, 1})}};
    char *text;
    for (size_t i = 0; i < TSRI_COUNT(bad); i++)
        assert_refused(tsr_placement_to_text(bad[i].placement, TSR_SPELLING_SHORT, &text),
                       TSR_ERR_INVALID, bad[i].message);
}

static void boxes_are_counted_without_being_listed(void **state)
{
    (void)state;
    tsr_layout *layout =
        layout_of("[2000000000,2000000000]", ON("2,2", "'S0(cyclic=1)','S1(cyclic=5)'"));
    tsr_box boxes[2];
    size_t count;
    assert_ok(tsr_layout_boxes(layout, 3, 2, boxes, &count));
    assert_int_equal(count, INT64_C(1000000000) * 200000000);
    assert_memory_equal(boxes, ((tsr_box[]){{{1, 5}, {1, 5}}, {{1, 15}, {1, 5}}}), sizeof boxes);
    assert_ok(tsr_layout_ranges(layout, 3, -1, 0, NULL, &count));
    assert_int_equal(count, 200000000);
    assert_refused(tsr_layout_ranges(layout, 3, 2, 0, NULL, &count), TSR_ERR_INVALID,
                   "2 is not a dimension");
    assert_refused(tsr_layout_ranges(layout, 4, 0, 0, NULL, &count), TSR_ERR_INVALID, "rank 4");
    assert_refused(tsr_layout_ranges(layout, 0, 0, 1, NULL, &count), TSR_ERR_INVALID, "NULL");
    tsr_layout_destroy(layout);
}

static void a_retained_layout_outlives_its_maker(void **state)
{
    (void)state;
    tsr_layout *layout = layout_of("[8]", RANGES("2", "[[0,3]],[[3,8]]"));
    tsr_layout *kept = tsr_layout_retain(layout);
    assert_ptr_equal(kept, layout);
    tsr_layout_destroy(layout);
    assert_int_equal(tsr_layout_local_count(kept, 1), 5);
    tsr_layout_destroy(kept);
    assert_null(tsr_layout_retain(NULL));
    assert_int_equal(tsr_layout_hash(NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(constructors_give_what_text_does),
                                       cmocka_unit_test(bad_arguments_of_constructors_are_refused),
                                       cmocka_unit_test(boxes_are_counted_without_being_listed),
                                       cmocka_unit_test(a_retained_layout_outlives_its_maker)};
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(holdings, check_holding) +
           RUN_TABLE(refusals, check_refusal);
}
