/* What a sync refuses, and what it promises apart from its values, which trials.c checks. */
#include <stdlib.h>

#include "base/integer.h"
#include "support/allocations.h"
#include "support/layouts.h"
#include "sync/weights.h"

#define ROWS "'mesh': [2], 'placements': ['S0']"
#define COLUMNS "'mesh': [2], 'placements': ['S1']"
#define WHOLE "'mesh': [2]"

static void schemes_are_read_as_people_type_them(void **state)
{
    (void)state;
    static const char *const same[][2] = {
        {"FP8_Block", "fp8-block"},
        {" fp8-block, POW2 , block=1x128", "fp8-block,block=1x128,pow2"},
        {"fp8-block,block=128x128", "fp8-block"},
        {"gptq,group=32", "gptq,group=32"},
        {"mxfp4,even,", "mxfp4,even"},
        {"nvfp4,reciprocal", "nvfp4,reciprocal"}};
    static const char *const refused[][2] = {{"", "is not a scheme"},
                                             {"fp8", "fp8-channel"},
                                             {"mxfp4,pow2,even", "repeats"},
                                             {"int8-channel,pow2", "no such rule"},
                                             {"fp8-block,even", "no such rule"},
                                             {"mxfp8,block=1x64", "64 columns"},
                                             {"mxfp8,reciprocal", "no global scale"},
                                             {"int4,group=12", "multiple of 8"},
                                             {"fp8-block,block=0x4", "not an option"},
                                             {"fp8-block,block=4x", "not an option"},
                                             {"fp8-block,block=99999999999999999999x1", "option"}};
    tsr_scheme scheme;
    for (size_t i = 0; i < TSRI_COUNT(same); i++) {
        assert_ok(tsr_scheme_from_text(same[i][0], &scheme));
        assert_text(same[i][1], tsr_scheme_to_text, &scheme);
    }
    for (size_t i = 0; i < TSRI_COUNT(refused); i++)
        assert_refused(tsr_scheme_from_text(refused[i][0], &scheme), TSR_ERR_INVALID,
                       refused[i][1]);
}

/* A weight named "w". */
typedef struct described {
    tsr_named_tensor values;
    tsr_named_tensor scales;
    tsr_quantization quantization;
} described;

static void describe(described *d, const char *form, const char *shape, const char *layout,
                     const char *scales_shape, const char *scales_layout)
{
    whole_weight model = new_weight("w", form, 2, (int64_t[]){8, 8});
    *d = (described){{"w", layout_of(shape, layout), .dtype = model.arrays[VALUES].dtype},
                     .quantization = {sizeof d->quantization, model.scheme, .scales = &d->scales}};
    if (scales_shape) {
        d->scales = (tsr_named_tensor){.layout = layout_of(scales_shape, scales_layout),
                                       .dtype = model.arrays[SCALES].dtype};
        d->values.quantization = &d->quantization;
    }
    free_weight(&model);
}

static void forget(described *d)
{
    tsr_layout_destroy((tsr_layout *)d->values.layout);
    tsr_layout_destroy((tsr_layout *)d->scales.layout);
}

static tsr_status plan(const char *rules, described *source, described *target, tsr_cost *cost)
{
    tsr_mapping *mapping = NULL;
    tsr_plan *made;
    if (rules)
        assert_ok(tsr_mapping_from_json(requoted(rules), &mapping));
    tsr_status status = tsr_sync_plan(mapping, 1, &source->values, 1, &target->values, NULL, &made);
    if (status == TSR_OK && cost)
        assert_ok(tsr_plan_cost(made, cost));
    tsr_plan_destroy(made);
    tsr_mapping_destroy(mapping);
    forget(source);
    forget(target);
    return status;
}

static void bad_targets_are_refused(void **state)
{
    (void)state;
    static const struct {
        const char *form, *shape, *layout, *scales_shape, *scales_layout, *message;
    } cases[] = {
        {"fp8-block", "[400, 96]", ROWS, "[4, 1]", WHOLE,
         "the target w: rank 0 holds 200 rows, which cuts a block of 128 rows; the nearest sizes "
         "that would work are 128 and 256"},
        {"mxfp4", "[400, 48]", COLUMNS, "[400, 3]", WHOLE, "48 columns, which cuts a block of 32"},
        {"fp8-block", "[400, 96]", COLUMNS, "[4, 1]", WHOLE, "size that would work is 128"},
        {"fp8-block", "[400, 96]", WHOLE, "[3, 1]", WHOLE, "scales is [3, 1], but a weight of"},
        {"fp8-channel", "[400, 96]", COLUMNS, "[400]", ROWS, "rank 0 lacks some of the scales"},
        {"fp8-tensor", "[400, 96]", ROWS, "[]", "'mesh': [1]", "rank 1 lacks some of the scales"},
        {"fp8-tensor", "[400, 96]", WHOLE, "[1]", "'mesh': [2], 'placements': ['P']", "Partial"},
        {"fp8-tensor", "[38400]", WHOLE, "[]", WHOLE, "2 to 8 dimensions"},
        {"mxfp4", "[400, 96]", WHOLE, "[400, 6]", WHOLE, "has shape [400, 192]"},
        {"awq", "[96, 50]", WHOLE, "[1, 400]", WHOLE, "no zero points"}};
    described source;
    described target;
    for (size_t i = 0; i < TSRI_COUNT(cases); i++) {
        describe(&source, "bf16", "[400, 96]", ROWS, NULL, NULL);
        describe(&target, cases[i].form, cases[i].shape, cases[i].layout, cases[i].scales_shape,
                 cases[i].scales_layout);
        assert_refused(plan(NULL, &source, &target, NULL), TSR_ERR_INVALID, cases[i].message);
    }
    describe(&source, "bf16", "[400, 96]", ROWS, NULL, NULL);
    describe(&target, "int4", "[400, 12]", WHOLE, "[400, 1]", WHOLE);
    assert_refused(plan(NULL, &source, &target, NULL), TSR_ERR_UNSUPPORTED, "never made");
    describe(&source, "fp8-tensor", "[400, 96]", ROWS, "[]", WHOLE);
    describe(&target, "f8e4m3", "[400, 96]", ROWS, NULL, NULL);
    assert_refused(plan(NULL, &source, &target, NULL), TSR_ERR_UNSUPPORTED, "is quantised");
}

static void a_quantization_can_grow(void **state)
{
    (void)state;
    static const struct {
        size_t struct_size;
        int64_t later_field;
        tsr_status status;
    } cases[] = {{0, 0, TSR_ERR_INVALID},
                 {sizeof(tsr_quantization) + 8, 0, TSR_OK},
                 {sizeof(tsr_quantization) + 8, 1, TSR_ERR_UNSUPPORTED}};
    for (size_t i = 0; i < TSRI_COUNT(cases); i++) {
        described source;
        described target;
        describe(&source, "bf16", "[64, 64]", ROWS, NULL, NULL);
        describe(&target, "fp8-channel", "[64, 64]", ROWS, "[64]", ROWS);
        struct {
            tsr_quantization known;
            int64_t later_field;
        } newer = {target.quantization, cases[i].later_field};
        newer.known.struct_size = cases[i].struct_size;
        target.values.quantization = &newer.known;
        assert_int_equal(plan(NULL, &source, &target, NULL), cases[i].status);
    }
}

static void bits_are_not_kept_across_other_blocks(void **state)
{
    (void)state;
    described source;
    described target;
    describe(&source, "fp8-channel", "[64, 64]", ROWS, "[64]", ROWS);
    describe(&target, "fp8-channel", "[64, 64]", ROWS, "[64]", ROWS);
    assert_refused(plan("{'rules': [{'from': 'w', 'to': 'w', 'steps': [{'op': 'transpose'}]}]}",
                        &source, &target, NULL),
                   TSR_ERR_INVALID, "the target w: the mapping transposes");
    describe(&source, "fp8-block", "[400, 64]", ROWS, "[4, 1]", WHOLE);
    describe(&target, "fp8-block", "[200, 64]", WHOLE, "[2, 1]", WHOLE);
    assert_refused(plan("{'rules': [{'from': 'w', 'to': ['v', 'w'], 'steps': [{'op': 'split'}]}]}",
                        &source, &target, NULL),
                   TSR_ERR_INVALID, "cuts its source w after 200 rows");
}

/* From 512 shards of 14 rows, so that every block spans ten ranks or so. */
static void maxima_stay_among_the_ranks_that_share_them(void **state)
{
    (void)state;
    static const char trainer[] = "'mesh': [512], 'placements': ['S0']";
    static const char server[] =
        "'mesh': [8], 'ranks': [512, 513, 514, 515, 516, 517, 518, 519], 'placements': ['S1']";
    described source;
    described target;
    tsr_cost cost = TSR_COST_INIT;
    describe(&source, "bf16", "[7168, 7168]", trainer, NULL, NULL);
    describe(&target, "fp8-block", "[7168, 7168]", server, "[56, 56]", server);
    assert_ok(plan(NULL, &source, &target, &cost));
    assert_in_range(cost.total_bytes, 7168 * 7168, 7168 * 7168 / 100 * 101);
}

typedef struct job {
    const char *from;
    const char *to;
    size_t scratch_limit;
    bool tries_bad_buffers;
} job;

/* Three sources, fused, on one rank. Their shards and the blocks do not meet. */
static tsr_status fuse(void *user)
{
    const job *j = user;
    static char bytes[8][1 << 16];
    static const char *const names[] = {"a.q_proj.weight", "a.k_proj.weight", "a.v_proj.weight",
                                        "a.qkv_proj.weight"};
    const int64_t shapes[][2] = {{40, 64}, {40, 64}, {40, 64}, {120, 64}};
    tsr_named_tensor tensors[8] = {0};
    tsr_quantization quantizations[4] = {0};
    tsr_mesh *mesh = NULL;
    tsr_mapping *mapping = NULL;
    tsr_context *context = NULL;
    tsr_sync *sync = NULL;
    tsr_status status = tsr_mesh_create(1, (int[]){1}, NULL, NULL, &mesh);
    for (int i = 0; i < 4 && status == TSR_OK; i++) {
        const char *form = i < 3 ? j->from : j->to;
        tsr_scheme_tensor parts[2] = {{.dtype = TSR_BF16}};
        status = tsr_layout_create(mesh, 2, shapes[i], 0, NULL, NULL, &parts->layout);
        if (status == TSR_OK && form) {
            tsr_layout *weight = parts->layout;
            (void)tsr_scheme_from_text(form, &quantizations[i].scheme);
            status = tsr_scheme_layouts(&quantizations[i].scheme, weight, &parts[0], &parts[1]);
            tsr_layout_destroy(weight);
        }
        for (int role = 0; role < 2; role++)
            tensors[i + 4 * role] = (tsr_named_tensor){
                names[i], parts[role].layout, parts[role].dtype, .data = bytes[i + 4 * role]};
        quantizations[i].struct_size = sizeof *quantizations;
        quantizations[i].scales = &tensors[i + 4];
        tensors[i].quantization = form ? &quantizations[i] : NULL;
    }
    status = status != TSR_OK ? status : tsr_mapping_load("vllm", &mapping);
    status = status != TSR_OK ? status : tsr_context_create_threads(1, NULL, &context);
    const tsr_sync_opts opts = {sizeof opts, mapping, .scratch_limit = j->scratch_limit};
    status = status != TSR_OK ? status
                              : tsr_sync_create(context, 3, tensors, 1, tensors + 3, &opts, &sync);
    long before = allocations_by_this_thread();
    status = status != TSR_OK ? status : tsr_sync_start(sync, tensors, tensors + 3, NULL);
    status = status != TSR_OK ? status : tsr_sync_wait(sync);
    assert_int_equal(allocations_by_this_thread(), before);
    if (status == TSR_OK && j->tries_bad_buffers) {
        tensors[7].data = bytes[0] + 8;
        assert_refused(tsr_sync_start(sync, tensors, tensors + 3, NULL), TSR_ERR_INVALID,
                       "overlaps");
        tensors[7].data = NULL;
        assert_refused(tsr_sync_start(sync, tensors, tensors + 3, NULL), TSR_ERR_INVALID,
                       "is NULL");
        tensors[3].quantization = NULL;
        assert_refused(tsr_sync_start(sync, tensors, tensors + 3, NULL), TSR_ERR_INVALID,
                       "lost scales");
    }
    tsr_sync_destroy(sync);
    tsr_context_destroy(context);
    tsr_mapping_destroy(mapping);
    for (int i = 0; i < 8; i++)
        tsr_layout_destroy((tsr_layout *)tensors[i].layout);
    tsr_mesh_destroy(mesh);
    return status;
}

static void bad_buffers_start_nothing(void **state)
{
    (void)state;
    assert_ok(fuse(&(job){.to = "fp8-block", .tries_bad_buffers = true}));
}

static size_t suggested_limit(void)
{
    assert_non_null(strstr(tsr_last_error(), "would do"));
    return strtoull(strchr(tsr_last_error(), ';') + 1, NULL, 10);
}

static void a_low_limit_is_refused_with_one_that_does(void **state)
{
    (void)state;
    job j = {"mxfp8", "nvfp4", .scratch_limit = 4096};
    assert_refused(fuse(&j), TSR_ERR_INVALID, "too low");
    j.scratch_limit = suggested_limit();
    assert_ok(fuse(&j));
}

/* Rank 1 has most of the target, and so needs the most scratch. */
static tsr_status follow_the_suggestion(tsr_context *context, void *user)
{
    described source;
    described target;
    describe(&source, "mxfp8", "[1024, 256]", COLUMNS, "[1024, 8]", COLUMNS);
    describe(&target, "fp8-block", "[1024, 256]",
             "'mesh': [2], 'placements': ['S(0, sizes=[128, 896])']", "[8, 2]", WHOLE);
    tsr_sync_opts opts = {sizeof opts, .scratch_limit = 4096};
    tsr_sync *sync;
    tsr_status status =
        tsr_sync_create(context, 1, &source.values, 1, &target.values, &opts, &sync);
    if (status == TSR_ERR_INVALID) {
        ((size_t *)user)[tsr_context_rank(context)] = opts.scratch_limit = suggested_limit();
        status = tsr_sync_create(context, 1, &source.values, 1, &target.values, &opts, &sync);
    }
    if (status == TSR_OK && tsr_sync_scratch_bytes(sync) > opts.scratch_limit)
        status = tsr_fail(TSR_ERR_SYSTEM, "it takes %zu bytes", tsr_sync_scratch_bytes(sync));
    tsr_sync_destroy(sync);
    forget(&source);
    forget(&target);
    return status;
}

static void all_ranks_suggest_one_limit(void **state)
{
    (void)state;
    size_t limits[2] = {0, 1};
    assert_ok(tsr_launch_threads(2, NULL, follow_the_suggestion, limits));
    assert_int_equal(limits[0], limits[1]);
}

/* The first limit would make millions of windows. In the second case a rank has every other
 * column, so it stages twice the bytes that its windows were sized for. In the third it only pads.
 */
static void a_suggested_limit_does_at_once(void **state)
{
    (void)state;
    static const char cyclic[] = "'mesh': [2], 'placements': ['S1(cyclic=1)']";
    static const struct {
        const char *from, *from_shape, *from_scales, *to, *to_shape, *to_layout, *to_scales;
    } cases[] = {{"bf16", "[8192, 8192]", NULL, "fp8-block", "[8192, 8192]", COLUMNS, "[64, 64]"},
                 {"mxfp4", "[8192, 512]", "[8192, 32]", "bf16", "[8192, 1024]", cyclic, NULL},
                 {"bf16", "[8000, 64]", NULL, "bf16", "[8192, 64]", COLUMNS, NULL}};
    tsr_mapping *mapping;
    assert_ok(tsr_mapping_from_json(
        requoted("{'rules': [{'from': 'w', 'to': 'w', 'steps': [{'op': 'pad'}]}]}"), &mapping));
    for (size_t i = 0; i < TSRI_COUNT(cases); i++) {
        described from;
        described to;
        describe(&from, cases[i].from, cases[i].from_shape, ROWS, cases[i].from_scales, WHOLE);
        describe(&to, cases[i].to, cases[i].to_shape, cases[i].to_layout, cases[i].to_scales,
                 WHOLE);
        tsr_plan_opts opts = {sizeof opts, .scratch_limit = 1};
        tsr_plan *made;
        assert_refused(tsr_sync_plan(mapping, 1, &from.values, 1, &to.values, &opts, &made),
                       TSR_ERR_INVALID, "too low");
        opts.scratch_limit = suggested_limit();
        assert_in_range(opts.scratch_limit, 2, 1 << 20);
        assert_ok(tsr_sync_plan(mapping, 1, &from.values, 1, &to.values, &opts, &made));
        tsr_plan_destroy(made);
        forget(&from);
        forget(&to);
    }
    tsr_mapping_destroy(mapping);
}

static void huge_weights_are_refused(void **state)
{
    (void)state;
    static const char shape[] = "[1073741824, 1073741824]";
    described source;
    described target;
    describe(&source, "bf16", shape, ROWS, NULL, NULL);
    describe(&target, "fp8-tensor", shape, COLUMNS, "[]", WHOLE);
    assert_refused(plan(NULL, &source, &target, NULL), TSR_ERR_UNSUPPORTED, "windows");
}

static void every_allocation_may_fail(void **state)
{
    (void)state;
    job jobs[] = {{.to = "fp8-block"},
                  {.from = "mxfp4", .scratch_limit = 2048},
                  {"fp8-tensor", .to = "fp8-tensor"},
                  {"fp8-channel", .to = "fp8-tensor"}};
    for (size_t i = 0; i < TSRI_COUNT(jobs); i++)
        assert_survives_each_failed_allocation(fuse, &jobs[i]);
}

/* Rank 1 differs as `user` says. The context then serves a sync on which the ranks agree. */
static tsr_status disagree(tsr_context *context, void *user)
{
    const int rank = tsr_context_rank(context);
    const char *other = user;
    for (int agrees = 0; agrees < 2; agrees++) {
        described source;
        described target;
        const bool differs = rank == 1 && !agrees;
        describe(&source, "bf16", "[64, 64]", ROWS, NULL, NULL);
        describe(&target, differs ? other : "mxfp8", "[64, 64]", COLUMNS, "[64, 2]", COLUMNS);
        tsr_sync *sync;
        tsr_status status =
            tsr_sync_create(context, 1, &source.values, 1, &target.values, NULL, &sync);
        tsr_sync_destroy(sync);
        forget(&source);
        forget(&target);
        tsr_status failure = strchr(other, ',') ? TSR_ERR_MISMATCH
                             : rank             ? TSR_ERR_INVALID
                                                : TSR_ERR_PEER;
        if (status != (agrees ? TSR_OK : failure))
            return tsr_fail(TSR_ERR_SYSTEM, "status %d: %s", status, tsr_last_error());
    }
    return TSR_OK;
}

static void ranks_that_differ_fail_together(void **state)
{
    (void)state;
    assert_ok(tsr_launch_threads(2, NULL, disagree, "mxfp8,even"));
    assert_ok(tsr_launch_threads(2, NULL, disagree, "fp8-block"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(schemes_are_read_as_people_type_them),
        cmocka_unit_test(bad_targets_are_refused),
        cmocka_unit_test(a_quantization_can_grow),
        cmocka_unit_test(bits_are_not_kept_across_other_blocks),
        cmocka_unit_test(maxima_stay_among_the_ranks_that_share_them),
        cmocka_unit_test(bad_buffers_start_nothing),
        cmocka_unit_test(a_low_limit_is_refused_with_one_that_does),
        cmocka_unit_test(all_ranks_suggest_one_limit),
        cmocka_unit_test(a_suggested_limit_does_at_once),
        cmocka_unit_test(huge_weights_are_refused),
        cmocka_unit_test(every_allocation_may_fail),
        cmocka_unit_test(ranks_that_differ_fail_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
