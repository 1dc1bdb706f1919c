#include "support/layouts.h"
#include "support/table.h"

static const int64_t qkv[] = {8, 4, 4};
static const int64_t other_qkv[] = {8, 4, 5};

/* All different. */
static const struct spelling_case {
    const char *paddle;
    const char *brief;
    tsr_placement placement;
} spellings[] = {
    {"Replicate()", "R", {.kind = TSR_REPLICATE}},
    {"Shard(dim=0)", "S0", {.kind = TSR_SHARD}},
    {"Shard(dim=1)", "S1", {.kind = TSR_SHARD, .dim = 1}},
    {"Shard(dim=-1)", "S-1", {.kind = TSR_SHARD, .dim = -1}},
    {"Partial(reduce_type=SUM)", "P", {.kind = TSR_PARTIAL}},
    {"Partial(reduce_type=MAX)", "P(max)", {.kind = TSR_PARTIAL, .op = TSR_MAX}},
    {"Partial(reduce_type=MIN)", "P(min)", {.kind = TSR_PARTIAL, .op = TSR_MIN}},
    {"Partial(reduce_type=PRODUCT)", "P(prod)", {.kind = TSR_PARTIAL, .op = TSR_PROD}},
    {"Partial(reduce_type=AVG)", "P(avg)", {.kind = TSR_PARTIAL, .op = TSR_AVG}},
    {"Partial(reduce_type=ANY)", "P(any)", {.kind = TSR_PARTIAL, .op = TSR_ANY}},
    {"Partial(reduce_type=ALL)", "P(all)", {.kind = TSR_PARTIAL, .op = TSR_ALL}},
    {"Shard(dim=0, split_factor=2)", "S0(split_factor=2)", {.kind = TSR_SHARD, .split_factor = 2}},
    {"Shard(dim=0, block=2)", "S0(block=2)", {.kind = TSR_SHARD, .block = 2}},
    {"Shard(dim=0, repeat=True)", "S0(repeat)", {.kind = TSR_SHARD, .repeat = 1}},
    {"Shard(dim=0, sizes=[8, 4, 4])",
     "S0(sizes=[8,4,4])",
     {.kind = TSR_SHARD, .sizes = qkv, .size_count = 3}},
    {"Shard(dim=0, sections=[8, 4, 4])",
     "S0(sections=[8,4,4])",
     {.kind = TSR_SHARD, .sections = qkv, .section_count = 3}},
    {"Shard(dim=0, sections=[8, 4, 5])",
     "S0(sections=[8,4,5])",
     {.kind = TSR_SHARD, .sections = other_qkv, .section_count = 3}},
    {"Shard(dim=0, sections=[8, 4], block=2, repeat=True)",
     "S0(sections=[8,4],block=2,repeat)",
     {.kind = TSR_SHARD, .sections = qkv, .section_count = 2, .block = 2, .repeat = 1}},
};

static void assert_reads_as(const char *text, tsr_placement want)
{
    int count;
    tsr_placement *read;
    assert_ok(tsr_placements_from_text(text, &count, &read));
    assert_int_equal(count, 1);
    assert_true(tsr_placement_equal(read[0], want));
    assert_true(tsr_placement_hash(read[0]) == tsr_placement_hash(want));
    tsr_placements_free(read);
}

static void check_spelling(void **state)
{
    const struct spelling_case *c = *state;
    assert_text(c->paddle, tsr_placement_to_text, c->placement, TSR_SPELLING_PADDLE);
    assert_text(c->brief, tsr_placement_to_text, c->placement, TSR_SPELLING_SHORT);
    assert_reads_as(c->paddle, c->placement);
    assert_reads_as(c->brief, c->placement);
    assert_int_equal(tsr_placement_is_replicate(c->placement), c->brief[0] == 'R');
    assert_int_equal(tsr_placement_is_shard(c->placement), c->brief[0] == 'S');
    assert_int_equal(tsr_placement_is_partial(c->placement), c->brief[0] == 'P');
    for (const struct spelling_case *other = spellings; other < c; other++) {
        assert_false(tsr_placement_equal(c->placement, other->placement));
        assert_true(tsr_placement_hash(c->placement) != tsr_placement_hash(other->placement));
    }
}

static const struct text_case {
    const char *text;
    const char *want;
} loose_lists[] =
    {
        {"", ""},
        {"[ ]", ""},
        {" s 0 , p ( MAX ) ,r ", "S0,P(max),R"},
        {"[Shard(dim=1), Replicate()]", "S1,R"},
        {"(Shard(0),)", "S0"},
        {"(_StridedShard(dim=0, sf=2), Shard(dim=0))", "S0(split_factor=2),S0"},
        {"_S(1, 3), _StridedShard(0, split_factor=2)", "S1(split_factor=3),S0(split_factor=2)"},
        {"[\"S0\", 'P(max)', \"R\"]", "S0,P(max),R"},
        {"S(0)[0]RRP(sum)S(0)[1]", "S0,R,R,P,S0"},
        {"S(1),SHARD( DIM = 2 ),replicate", "S1,S2,R"},
        {"Partial(),Partial(mean),Partial(reduce_op='max')", "P,P(avg),P(max)"},
        {"Shard(block=2, dim=1, split_factor=1, repeat=False)", "S1(block=2)"},
        {"S0(sizes=(1, 0, 2,)),S1(sections=[3])", "S0(sizes=[1,0,2]),S1(sections=[3])"},
},
  bad_lists[] = {
      {"X0", "at \"X0\""},
      {"S", "needs its dimension"},
      {"_StridedShard(dim=0)", "needs its split_factor"},
      {"Shard(0, 2)", "dim is given twice"},
      {"S(0)[1]S(0)[0]", "give the layout an order"},
      {"['S0\"]", "closing quote"},
      {"S0 S1", "at \"S1\""},
      {"S0,,S1", "at \",S1\""},
      {"S1 2", "at \"2\""},
      {"S0.5", "at \".5\""},
      {"[S0", "at the end"},
      {"R(1)", "expected ')'"},
      {"P(xor)", "\"xor\""},
      {"P('max)", "closing quote"},
      {"S0(dim=1)", "dim is given twice"},
      {"S0(blocks=2)", "at \"blocks=2)\""},
      {"S0(block=0)", "a positive block"},
      {"S0(block)", "expected '='"},
      {"S0(sizes=[])", "a length"},
      {"S0(sizes=[1,-1])", "at \"-1])\""},
      {"S0(sizes=[1,1],block=2)", "excludes"},
      {"S0(sections=[1],split_factor=2)", "excludes"},
      {"S0(sections=[9223372036854775807,1])", "past 64 bits"},
      {"S4294967296", "a dimension at \"4294967296\""},
      {"S99999999999999999999", "fits 64 bits"},
      {"Shard(dim=0, shard_order=1)", "give the layout an order"},
      {"R,R,R,R,R,R,R,R,R", "more than 8"},
};

static void check_loose_list(void **state)
{
    const struct text_case *c = *state;
    int count;
    tsr_placement *read;
    assert_ok(tsr_placements_from_text(c->text, &count, &read));
    assert_text(c->want, tsr_placements_to_text, count, read, TSR_SPELLING_SHORT);
    tsr_placements_free(read);
}

static void check_bad_list(void **state)
{
    const struct text_case *c = *state;
    int count = -1;
    tsr_placement *read;
    assert_refused(tsr_placements_from_text(c->text, &count, &read), TSR_ERR_INVALID, c->want);
    assert_null(read);
    assert_int_equal(count, -1);
}

static void unused_fields_and_written_defaults_do_not_count(void **state)
{
    (void)state;
    assert_reads_as("R", (tsr_placement){.dim = 3, .op = TSR_MAX, .sizes = qkv, .size_count = 3});
    assert_reads_as("P", (tsr_placement){.kind = TSR_PARTIAL, .dim = 3, .block = 2});
    assert_reads_as(
        "S0", (tsr_placement){.kind = TSR_SHARD, .op = TSR_MAX, .block = 1, .split_factor = 1});
    assert_reads_as("S0(repeat)", (tsr_placement){.kind = TSR_SHARD, .repeat = 7});
}

static void missing_entries_compare_as_replicate(void **state)
{
    (void)state;
    const tsr_placement s1_r_s0[] = {tsr_shard(1), tsr_replicate(), tsr_shard(0)};
    const tsr_placement s0_r[] = {tsr_shard(0), tsr_replicate()};
    const tsr_placement r_s1[] = {tsr_replicate(), tsr_shard(1)};
    assert_true(tsr_placements_equal(2, s1_r_s0, 1, s1_r_s0));
    assert_true(tsr_placements_equal(0, NULL, 1, r_s1));
    assert_false(tsr_placements_equal(2, s1_r_s0, 3, s1_r_s0));
    assert_false(tsr_placements_equal(3, s1_r_s0, 2, s1_r_s0));
    assert_false(tsr_placements_equal(2, s1_r_s0, 2, s0_r));
    assert_false(tsr_placements_equal(2, s1_r_s0, 2, r_s1));
}

static void an_invalid_placement_has_no_text(void **state)
{
    (void)state;
    char *text;
    assert_refused(tsr_placement_to_text(tsr_partial((tsr_op)7), TSR_SPELLING_PADDLE, &text),
                   TSR_ERR_INVALID, "7 is not a reduction");
    assert_null(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unused_fields_and_written_defaults_do_not_count),
        cmocka_unit_test(missing_entries_compare_as_replicate),
        cmocka_unit_test(an_invalid_placement_has_no_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(spellings, check_spelling) +
           RUN_TABLE(loose_lists, check_loose_list) + RUN_TABLE(bad_lists, check_bad_list);
}
