/* Reading mappings, what they refuse, and the moves that they make. */
#include <stdlib.h>

#include "mapping/lowering.h"
#include "support/allocations.h"
#include "support/layouts.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define RULES(text) "{'rules': [" text "]}"
#define STEP(text) RULES("{'from': 'a', 'to': 'b', 'steps': [" text "]}")
#define WHOLE "'mesh': [1]"
#define CONFIG "{'num_attention_heads': 8, 'num_key_value_heads': 2, 'vocab_size': 10}"

static tsr_mapping *mapping_of(const char *rules, const char *config)
{
    tsr_mapping *mapping;
    tsr_mapping *configured;
    assert_ok(*rules == '{' ? tsr_mapping_from_json(requoted(rules), &mapping)
                            : tsr_mapping_load(rules, &mapping));
    assert_ok(tsr_mapping_with_config(mapping, requoted(config), &configured));
    tsr_mapping_destroy(mapping);
    return configured;
}

static void bad_documents_are_refused_with_their_place(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{'version': 2, 'rules': []}", "reads version 1, not 2"},
        {"{}", "rules: missing"},
        {RULES("{'from': 'a', 'to': 'b'},\n{'from': 'a'}"), "mapping:2: rules[1].to: missing"},
        {RULES("{'from': 'a{', 'to': 'b'}"), "braces must be"},
        {RULES("{'from': '', 'to': 'b'}"), "1 to 256 bytes"},
        {RULES("{'from': '*.*', 'to': '*'}"), "has * twice"},
        {RULES("{'from': '{a}.{b}.{c}.{d}.{e}', 'to': 'b'}"), "at most 4 variables"},
        {RULES("{'from': 'a.{i}', 'to': 'b'}"), "only \"from\" has i"},
        {RULES("{'from': ['a.{i}', 'b'], 'to': 'b'}"), "the same variables"},
        {RULES("{'from': ['a', 'b'], 'to': 'c'}"), "give 2 tensors, but \"to\" names 1"},
        {STEP("{'op': 'fuse'}"), "unknown operation \"fuse\""},
        {STEP("{'op': 'pad', 'groups': 2}"), "groups: pad does not take it"},
        {STEP("{'op': 'concatenate', 'ratio': [1, 2]}"), "a ratio of 2 for 1"},
        {STEP("{'op': 'stack', 'over': 'e'}"), "{e} must be a number in \"from\""},
        {STEP("{'op': 'reshape', 'from': [-1], 'to': [-1, -1]}"), "only one length"},
        {STEP("{'op': 'transpose', 'dims': [0]}"), "two dimensions"},
        {STEP("{'op': 'pad', 'dim': 8}"), "from -8 to 7"},
        {STEP("{'op': 'pad', 'length': 'a||b'}"), "names of parameters"},
        {"{'rules': [], 'parameters': {'heads': 2}}", "no rule uses heads"},
        {"{'rules': [], 'offsets': {'layer': 2}}", "no rule has {layer}"},
        {"{'rules': [{'from': 'a', 'to': 'b', 'if': 'on'}], 'parameters': {'on': 0, 'ON': 1}}",
         "duplicate key \"ON\""},
        {"{'rules': [{'from': 'a{i}', 'to': 'b{i}'}], 'offsets': {'i': 0, 'i': 4}}",
         "duplicate key \"i\""},
    };
    tsr_mapping *mapping;
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(tsr_mapping_from_json(requoted(cases[i][0]), &mapping), TSR_ERR_INVALID,
                       cases[i][1]);
    assert_refused(tsr_mapping_load("vlm", &mapping), TSR_ERR_INVALID, "nor transformers, vllm");
    static char huge[(1 << 20) + 2];
    memset(huge, ' ', sizeof huge - 1);
    assert_refused(tsr_mapping_from_json(huge, &mapping), TSR_ERR_INVALID, "at most 1048576 bytes");
    assert_null(mapping);
}

static void offsets_and_direction_survive_being_written(void **state)
{
    (void)state;
    tsr_mapping *chain[5] = {mapping_of("megatron", CONFIG)};
    char *text;
    assert_ok(tsr_mapping_with_offset(chain[0], "layer", 9, &chain[1]));
    assert_ok(tsr_mapping_with_offset(chain[1], "expert", 64, &chain[2]));
    assert_ok(tsr_mapping_inverse(chain[2], &chain[3]));
    assert_ok(tsr_mapping_to_json(chain[3], &text));
    assert_non_null(strstr(text, "\"num_key_value_heads\": 2"));
    assert_ok(tsr_mapping_from_json(text, &chain[4]));
    assert_text(text, tsr_mapping_to_json, chain[4]);
    const char *local = "decoder.layers.1.mlp.experts.linear_fc1.weight3";
    const char *global = "decoder.layers.10.mlp.experts.linear_fc1.weight67";
    assert_text(global, tsr_mapping_global_name, chain[2], TSR_SIDE_TARGET, local);
    assert_text(local, tsr_mapping_global_name, chain[2], TSR_SIDE_SOURCE, local);
    assert_text(global, tsr_mapping_global_name, chain[4], TSR_SIDE_SOURCE, local);
    assert_text(local, tsr_mapping_global_name, NULL, TSR_SIDE_SOURCE, local);
    tsr_text_free(text);
    for (size_t i = 0; i < COUNT(chain); i++)
        tsr_mapping_destroy(chain[i]);
}

/* A list ends at a NULL name. */
typedef struct spelling {
    const char *name;
    const char *shape;
    const char *layout; /* NULL for one rank. */
} spelling;

typedef struct job {
    tsr_mapping *mapping;
    size_t counts[2];
    tsr_named_tensor tensors[2][8];
} job;

static job job_of(const char *rules, const char *config, const spelling *sources,
                  const spelling *targets)
{
    job j = {.mapping = mapping_of(rules, config)};
    for (int side = 0; side < 2; side++)
        for (const spelling *s = side ? targets : sources; s->name; s++)
            j.tensors[side][j.counts[side]++] =
                (tsr_named_tensor){.name = s->name,
                                   .layout = layout_of(s->shape, s->layout ? s->layout : WHOLE),
                                   .dtype = TSR_F32};
    return j;
}

static tsr_status lower(const job *j, int rank, tsri_lowered **out)
{
    return tsri_mapping_lower(j->mapping, rank, j->counts[0], j->tensors[0], j->counts[1],
                              j->tensors[1], false, out);
}

static tsr_status match(const job *j, const tsr_match_opts *opts, tsr_match_report on_match,
                        void *user)
{
    return tsr_mapping_match(j->mapping, j->counts[0], j->tensors[0], j->counts[1], j->tensors[1],
                             opts, on_match, user);
}

static void job_free(job *j)
{
    for (int side = 0; side < 2; side++)
        for (size_t i = 0; i < j->counts[side]; i++)
            tsr_layout_destroy((tsr_layout *)j->tensors[side][i].layout);
    tsr_mapping_destroy(j->mapping);
}

#define T(name, shape)                                                                             \
    {                                                                                              \
        name, shape, NULL                                                                          \
    }
#define ATTENTION(part, shape) T("model.layers.0.self_attn." part "_proj.weight", shape)
#define QKV ATTENTION("q", "[32, 4]"), ATTENTION("k", "[8, 4]"), ATTENTION("v", "[8, 4]")
#define LINEAR_QKV "decoder.layers.0.self_attention.linear_qkv.weight"
#define EXPERT(number) T("m.experts." number ".down_proj.weight", "[2, 3]")

static const struct refusal {
    const char *rules;
    const char *config;
    spelling sources[5];
    spelling targets[2];
    const char *message;
} refusals[] = {
    {"vllm", "{}", {T("a", "[2]")}, {T("b", "[2]")}, "the target b is left unfilled"},
    {"vllm", "{}", {T("a", "[2]")}, {T("a", "[3]")}, "the target a: it has shape [3], but a gives"},
    {"vllm", "{}", {T("a", "[2]"), T("a", "[2]")}, {T("a", "[2]")}, "named a overlap"},
    {"vllm",
     "{}",
     {ATTENTION("q", "[8]"), ATTENTION("v", "[8]")},
     {ATTENTION("qkv", "[24]")},
     "qkv_proj.weight is left unfilled: there is no source model.layers.0.self_attn.k_proj.weight"},
    {"vllm",
     "{}",
     {QKV, ATTENTION("qkv", "[48, 4]")},
     {ATTENTION("qkv", "[48, 4]")},
     "qkv_proj.weight is filled twice"},
    {"vllm",
     "{}",
     {EXPERT("0"), T("m.experts.down_proj", "[1, 2, 3]")},
     {T("m.experts.w2_weight", "[1, 2, 3]")},
     "w2_weight is filled twice"},
    {"vllm",
     "{}",
     {EXPERT("0"), EXPERT("2")},
     {T("m.experts.w2_weight", "[3, 2, 3]")},
     "there is no source m.experts.1.down_proj.weight"},
    {"vllm",
     "{}",
     {EXPERT("0"), EXPERT("1")},
     {T("m.experts.w2_weight", "[1, 2, 3]")},
     "it has shape [1, 2, 3]"},
    {"vllm",
     "{}",
     {T("lm_head.weight", "[9, 2]")},
     {T("lm_head.weight", "[8, 2]")},
     "9 does not fit in 8"},
    {"vllm",
     "{'tie_word_embeddings': false}",
     {T("model.embed_tokens.weight", "[9, 2]")},
     {T("lm_head.weight", "[9, 2]")},
     "lm_head.weight is left unfilled"},
    {"megatron", "{}", {QKV}, {T(LINEAR_QKV, "[48, 4]")}, "it needs num_key_value_heads"},
    {"megatron",
     "{'num_attention_heads': 8}",
     {QKV},
     {T(LINEAR_QKV, "[48, 4]")},
     "the lengths are [32, 8, 8], but the ratio gives [16, 16, 16]"},
    {STEP("{'op': 'trim', 'length': 5}"),
     "{}",
     {T("a", "[8]")},
     {T("b", "[4]")},
     "the padding begins at 5"},
    {STEP("{'op': 'transpose'}"), "{}", {T("a", "[8]")}, {T("b", "[8]")}, "has no dimension -2"},
    {RULES("{'from': ['a', 'b'], 'to': ['b', 'a']}"),
     "{}",
     {T("a", "[8]")},
     {T("a", "[8]")},
     "there is no source b"},
};

static void bad_tensors_are_refused_by_name(void **state)
{
    (void)state;
    for (const struct refusal *r = refusals; r < refusals + COUNT(refusals); r++) {
        job j = job_of(r->rules, r->config, r->sources, r->targets);
        tsri_lowered *lowering;
        assert_refused(lower(&j, 0, &lowering), TSR_ERR_INVALID, r->message);
        assert_null(lowering);
        assert_refused(match(&j, NULL, NULL, NULL), TSR_ERR_INVALID, r->message);
        job_free(&j);
    }
}

/* Each target has a bit for each of its sources, and bit 7 for padding. */
static tsr_status note_match(void *user, size_t source, size_t target)
{
    if (!user)
        return tsr_fail(TSR_ERR_NOMEM, "no room for notes");
    ((uint8_t *)user)[target] |= 1U << (source == TSR_PADDING ? 7 : source);
    return TSR_OK;
}

static void matching_says_which_sources_fill_a_target(void **state)
{
    (void)state;
    job j = job_of("vllm", "{}", (spelling[]){QKV, T("lm_head.weight", "[10, 4]"), {0}},
                   (spelling[]){T("lm_head.weight", "[16, 4]"),
                                T("absent", "[2]"),
                                T("model.layers.0.self_attn.qkv_proj.weight", "[48, 4]"),
                                {0}});
    assert_refused(match(&j, NULL, NULL, NULL), TSR_ERR_INVALID, "absent is left unfilled");
    const tsr_match_opts opts = {sizeof opts, .skip_missing = 1};
    uint8_t notes[3] = {0};
    assert_ok(match(&j, &opts, note_match, notes));
    assert_memory_equal(notes, ((uint8_t[]){0x88, 0, 0x07}), sizeof notes);
    assert_refused(match(&j, &opts, note_match, NULL), TSR_ERR_NOMEM, "no room for notes");
    job_free(&j);
}

static void a_source_in_boxes_must_be_complete(void **state)
{
    (void)state;
    job j =
        job_of("vllm", "{}", (spelling[]){T("a", "[5]"), {0}}, (spelling[]){T("a", "[8]"), {0}});
    tsri_lowered *lowering;
    j.tensors[0][0].whole_shape = &(int64_t){8};
    j.tensors[0][0].offset = &(int64_t){3};
    assert_refused(lower(&j, 0, &lowering), TSR_ERR_INVALID, "a: 3 of its elements are in no box");
    j.tensors[0][0].offset = &(int64_t){4};
    assert_refused(lower(&j, 0, &lowering), TSR_ERR_INVALID, "the box leaves the tensor");
    job_free(&j);
}

/* Columns interleave in row-major order, and rows do not. Both are given last to first. */
static void many_boxes_are_found_and_checked(void **state)
{
    (void)state;
    static const struct {
        const char *box;
        const char *whole;
        int dim;
    } cuts[] = {{"[1, 2]", "[140000, 2]", 0}, {"[3, 1]", "[3, 100]", 1}};
    for (int c = 0; c < 2; c++) {
        job j = job_of("vllm", "{}", (spelling[]){T("a", cuts[c].box), {0}},
                       (spelling[]){T("a", cuts[c].whole), {0}});
        const tsr_named_tensor *target = &j.tensors[1][0];
        const int dim = cuts[c].dim;
        const size_t count = (size_t)tsr_layout_shape(target->layout)[dim];
        tsr_named_tensor *boxes = calloc(count, sizeof *boxes);
        int64_t *offsets = calloc(2 * count, sizeof *offsets);
        assert_true(boxes && offsets);
        for (size_t i = 0; i < count; i++) {
            boxes[i] = j.tensors[0][0];
            boxes[i].whole_shape = tsr_layout_shape(target->layout);
            boxes[i].offset = &offsets[2 * i];
            offsets[2 * i + (size_t)dim] = (int64_t)(count - 1 - i);
        }
        tsri_lowered *lowering;
        assert_ok(tsri_mapping_lower(NULL, 0, count, boxes, 1, target, false, &lowering));
        assert_int_equal(lowering->count, count);
        for (size_t i = 0; i < count; i++) {
            tsri_slices slices = lowering->slices[i];
            assert_int_equal(slices.target_offset, (count - 1 - slices.source) * (dim ? 1 : 2) *
                                                       tsr_dtype_size(target->dtype));
        }
        tsri_lowered_destroy(lowering);
        offsets[dim] = 7;
        assert_refused(tsri_mapping_lower(NULL, 0, count, boxes, 1, target, false, &lowering),
                       TSR_ERR_INVALID, "named a overlap");
        free(offsets);
        free(boxes);
        job_free(&j);
    }
}

static void a_tensor_that_scatters_too_far_is_refused(void **state)
{
    (void)state;
    job j = job_of(STEP("{'op': 'transpose'}, {'op': 'reshape', 'from': [-1, 999983], 'to': "
                        "[999983, -1]}"),
                   "{}", (spelling[]){T("a", "[999983, 1000003]"), {0}},
                   (spelling[]){T("b", "[999983, 1000003]"), {0}});
    tsri_lowered *lowering;
    assert_refused(lower(&j, 0, &lowering), TSR_ERR_UNSUPPORTED, "the target b: rules[0] cannot");
    job_free(&j);
}

#define FUSED "'mesh': [4], 'placements': ['S0(sections=[32, 8, 8], block=4, repeat=True)']"

/* Two ranks share each key head, and each rank's part lies behind its queries. */
static void fused_heads_become_three_moves(void **state)
{
    (void)state;
    job j =
        job_of("vllm", "{}", (spelling[]){QKV, {0}},
               (spelling[]){{"model.layers.0.self_attn.qkv_proj.weight", "[48, 4]", FUSED}, {0}});
    tsri_lowered *lowering;
    assert_ok(lower(&j, 3, &lowering));
    assert_int_equal(lowering->count, 3);
    const tsr_move *moves = lowering->moves;
    assert_text("[S0] on 4", tsr_layout_to_text, moves[0].to);
    assert_ptr_equal(moves[1].to, moves[2].to);
    assert_int_equal(tsr_layout_local_count(moves[1].to, 3), 16);
    assert_int_equal(lowering->slices[2].source, 2);
    assert_int_equal(lowering->slices[2].target_offset, (8 + 4) * 4 * sizeof(float));
    tsri_lowered_destroy(lowering);
    job_free(&j);
}

/* The time and the number of moves do not grow with the number of groups. */
static void a_fine_interleave_stays_two_moves(void **state)
{
    (void)state;
    job j = job_of(RULES("{'from': ['a', 'b'], 'to': 'c', 'steps': [{'op': 'interleave'}]}"), "{}",
                   (spelling[]){T("a", "[1e12]"), T("b", "[1e12]"), {0}},
                   (spelling[]){{"c", "[2e12]", "'mesh': [7], 'placements': ['S0']"}, {0}});
    tsri_lowered *lowering;
    assert_ok(lower(&j, 0, &lowering));
    assert_int_equal(lowering->count, 2);
    assert_int_equal(lowering->strides[1].target[0], 2);
    tsri_lowered_destroy(lowering);
    job_free(&j);
}

static void deriving_refuses_what_it_could_not_invert(void **state)
{
    (void)state;
    static const struct {
        tsr_tensor_info sources[2];
        const char *message;
    } cases[] = {
        {{{"m.gate_proj.bias", TSR_F32, 1, {2}}, {"x", TSR_F32, 0, {0}}},
         "no source m.up_proj.bias"},
        {{{"m.gate_proj.bias", TSR_F32, 1, {2}}, {"m.up_proj.bias", TSR_F16, 1, {2}}}, "is f16"},
        {{{"m.gate_proj.bias", TSR_F32, 1, {2}}, {"m.up_proj.bias", TSR_F32, 1, {4}}},
         "the lengths are [2, 4], but the ratio gives [3, 3]"},
        {{{"lm_head.weight", TSR_F32, 1, {11}}, {"x", TSR_F32, 0, {0}}}, "is 11, not 10"},
        {{{"m.experts.down_proj", TSR_F32, 1, {2}}, {"m.experts.w2_weight", TSR_F32, 1, {2}}},
         "m.experts.w2_weight would be filled twice"},
    };
    tsr_mapping *mapping = mapping_of("vllm", CONFIG);
    size_t count;
    tsr_tensor_info *targets;
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(tsr_mapping_derive(mapping, 2, cases[i].sources, &count, &targets),
                       TSR_ERR_INVALID, cases[i].message);
    tsr_mapping_destroy(mapping);
}

static tsr_status use_a_mapping(void *user)
{
    job j = *(const job *)user;
    tsr_mapping *plain;
    tsri_lowered *lowering = NULL;
    const tsr_tensor_info source = {"lm_head.weight", TSR_F32, 1, {10}};
    tsr_tensor_info *targets = NULL;
    size_t count;
    j.mapping = NULL;
    tsr_status status = tsr_mapping_load("megatron", &plain);
    if (status == TSR_OK)
        status = tsr_mapping_with_config(plain, requoted(CONFIG), &j.mapping);
    if (status == TSR_OK)
        status = tsr_mapping_derive(j.mapping, 1, &source, &count, &targets);
    if (status == TSR_OK)
        status = lower(&j, 1, &lowering);
    tsri_lowered_destroy(lowering);
    tsr_tensor_infos_free(targets);
    tsr_mapping_destroy(j.mapping);
    tsr_mapping_destroy(plain);
    return status;
}

static void any_allocation_may_fail(void **state)
{
    (void)state;
    const char *thirds = "'mesh': [3], 'placements': ['S0']";
    job j = job_of("megatron", "{}", (spelling[]){QKV, T("lm_head.weight", "[10, 4]"), {0}},
                   (spelling[]){{LINEAR_QKV, "[48, 4]", thirds},
                                {"output_layer.weight", "[18, 4]", thirds},
                                {0}});
    assert_survives_each_failed_allocation(use_a_mapping, &j);
    job_free(&j);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_documents_are_refused_with_their_place),
        cmocka_unit_test(offsets_and_direction_survive_being_written),
        cmocka_unit_test(bad_tensors_are_refused_by_name),
        cmocka_unit_test(matching_says_which_sources_fill_a_target),
        cmocka_unit_test(a_source_in_boxes_must_be_complete),
        cmocka_unit_test(many_boxes_are_found_and_checked),
        cmocka_unit_test(a_tensor_that_scatters_too_far_is_refused),
        cmocka_unit_test(fused_heads_become_three_moves),
        cmocka_unit_test(a_fine_interleave_stays_two_moves),
        cmocka_unit_test(deriving_refuses_what_it_could_not_invert),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
