/* Saving under one layout and loading under another. */
#include <stdatomic.h>
#include <unistd.h>

#include "base/integer.h"
#include "checkpoint/disk.h"
#include "checkpoint/model.h"

#define HEAD .traits.tied_to = "embed", .values_of = "embed"

/* One model in three ways. "wide" has rows that are longer than a block. */
static const tensor_spec on_four[] = {
    {"embed", TSR_F32, "[1001, 96]", .layout = ON("4", "'S0'")},
    {"head", TSR_F32, "[1001, 96]", ON("4", "'S0'"), HEAD},
    {"qkv", TSR_BF16, "[96, 288]", .layout = ON("2, 2", "'S0', 'S1(split_factor=3)'")},
    {"wide", TSR_F32, "[3, 2, 9000]", ON("2, 2", "'R', 'S2'"), .is_column_major = true},
    {"sum", TSR_F32, "[50, 70]", .layout = ON("2, 2", "'P', 'S1'")},
    {"stage", TSR_U8, "[7]", .layout = ONLY("3")},
    {"empty", TSR_F32, "[0, 4]", .layout = ON("4", "'S0'")},
    {"moment", TSR_F32, "[333, 96]", ON("4", "'S1'"), EXTRA},
    {"step", TSR_I64, "[]", ON("4", "'R'"), EXTRA},
    {0},
};

static const tensor_spec on_three[] = {
    {"step", TSR_I64, "[]", ON("3", "'R'"), EXTRA},
    {"embed", TSR_F64, "[1001, 96]", ON("3", "'S1'"), .is_column_major = true},
    {"head", TSR_F64, "[1001, 96]", ON("3", "'S1'"), true, HEAD},
    {"qkv", TSR_F32, "[96, 288]", .layout = ON("3", "'S0(cyclic=5)'")},
    {"wide", TSR_BF16, "[3, 2, 9000]", .layout = ON("3", "'S0'")},
    {"sum", TSR_F32, "[50, 70]", .layout = ON("3", "'R'")},
    {"stage", TSR_U8, "[7]", .layout = ON("3", "'S0'")},
    {"empty", TSR_F32, "[0, 4]", .layout = ON("3", "'S1'")},
    {"moment", TSR_F32, "[333, 96]", ONLY("1"), EXTRA},
    {0},
};

static const tensor_spec on_one[] = {
    {"embed", TSR_F32, "[1001, 96]", .layout = ONLY("0")},
    {"head", TSR_F32, "[1001, 96]", ONLY("0"), HEAD},
    {"qkv", TSR_BF16, "[96, 288]", .layout = ONLY("0")},
    {"wide", TSR_F32, "[3, 2, 9000]", .layout = ONLY("0")},
    {"sum", TSR_F32, "[50, 70]", .layout = ONLY("0")},
    {"stage", TSR_U8, "[7]", .layout = ONLY("0")},
    {"empty", TSR_F32, "[0, 4]", .layout = ONLY("0")},
    {"moment", TSR_F32, "[333, 96]", ONLY("0"), EXTRA},
    {"step", TSR_I64, "[]", ONLY("0"), EXTRA},
    {0},
};

/* The first and the last stage of a pipeline each have the tied weight. */
static const tensor_spec in_stages[] = {
    {"embed", TSR_F32, "[1001, 96]", .layout = ONLY("0")},
    {"head", TSR_F32, "[1001, 96]", ONLY("1"), .values_of = "embed"},
    {0},
};

static void any_layout_loads_what_any_other_saved(void **state)
{
    static const size_t limits[] = {0, 64 << 10};
    for (size_t i = 0; i < 4; i++) {
        job j = {4, on_four, *state, .version = (int)i + 1, .in_background = i / 2};
        j.save.scratch_limit = j.load.scratch_limit = limits[i % 2];
        j.save.max_file_bytes = i % 3 ? 100000 : 0;
        assert_ok(job_save(&j));
        j.ranks = 3, j.specs = on_three;
        assert_ok(job_load(&j));
        j.ranks = 2, j.specs = in_stages;
        assert_ok(job_load(&j));
        j.ranks = 1, j.specs = on_one;
        assert_ok(job_load(&j));
    }
}

static void names_and_values_are_listed(void **state)
{
    job j = {4, on_four, *state, 1,
             .save = {.extra_text = "{\"lr\": \"\xc3\xa9\\n\"}", .dtype = TSR_BF16}};
    assert_ok(job_save(&j));
    assert_string_equal(list_folder(*state).text,
                        "extra-00001-of-00001.*.tensors model.safetensors ");
    tsr_checkpoint *checkpoint;
    assert_ok(tsr_checkpoint_open(*state, NULL, &checkpoint));
    assert_string_equal(tsr_checkpoint_extra_text(checkpoint), j.save.extra_text);
    assert_int_equal(tsr_checkpoint_tensor_count(checkpoint), 9);
    const tsr_stored_tensor *head = tsr_checkpoint_tensor(checkpoint, 8);
    assert_string_equal(head->info.name, "head");
    assert_string_equal(head->tied_to, "embed");
    assert_int_equal(head->info.dtype, TSR_BF16);
    assert_int_equal(head->bytes, 1001 * 96 * 2);
    assert_int_equal(tsr_checkpoint_find(checkpoint, "stage")->info.dtype, TSR_U8);
    assert_int_equal(tsr_checkpoint_find(checkpoint, "moment")->info.dtype, TSR_F32);
    assert_true(tsr_checkpoint_find(checkpoint, "moment")->is_extra);
    tsr_checkpoint_close(checkpoint);

    assert_ok(tsr_checkpoint_open(test_join(*state, "model.safetensors").text, NULL, &checkpoint));
    assert_null(tsr_checkpoint_find(checkpoint, "moment"));
    assert_null(tsr_checkpoint_extra_text(checkpoint));
    tsr_checkpoint_close(checkpoint);

    j.ranks = 2, j.specs = in_stages; /* Values need no extra tensor. */
    assert_ok(job_save(&j));
    assert_ok(tsr_checkpoint_open(*state, NULL, &checkpoint));
    assert_string_equal(tsr_checkpoint_extra_text(checkpoint), j.save.extra_text);
    tsr_checkpoint_close(checkpoint);
}

static uint64_t hash_file(const char *folder)
{
    FILE *file = fopen(test_join(folder, "model.safetensors").text, "r");
    assert_non_null(file);
    uint64_t hash = 0;
    for (int c; (c = getc(file)) != EOF;)
        hash = tsri_hash(hash, (uint64_t)c);
    (void)fclose(file);
    return hash;
}

static void equal_states_give_equal_files(void **state)
{
    assert_ok(job_save(&(job){4, on_four, *state, 1, .save.scratch_limit = 64 << 10}));
    uint64_t first = hash_file(*state);
    assert_ok(job_save(&(job){1, on_one, *state, .version = 1}));
    assert_int_equal(hash_file(*state), first);
}

static const tensor_spec replicas[] = {
    {"a", TSR_F32, "[512, 1024]", .layout = ON("4", "'R'")},
    {"b", TSR_F32, "[512, 1024]", .layout = ON("2, 2", "'R', 'S1'")},
    {0},
};

static void ranks_share_the_work_and_touch_each_byte_once(void **state)
{
    const size_t bytes = 4 << 20;
    job j = {4, replicas, *state, .version = 1};
    disk_reset((disk_state){0});
    assert_ok(job_save(&j));
    assert_in_range(disk_now().bytes_written, bytes, bytes + 1024);
    assert_in_range(disk_now().most_by_one_thread, bytes / 4, bytes / 4 + 1024);
    disk_reset((disk_state){0});
    assert_ok(job_load(&j));
    assert_in_range(disk_now().bytes_read, bytes, bytes + 4096);

    j.specs = replicas + 1;
    j.context = &(tsr_context_opts){sizeof(tsr_context_opts), .ranks_per_node = 2};
    disk_reset((disk_state){0});
    assert_ok(job_load(&j));
    assert_in_range(disk_now().bytes_read, bytes / 2, bytes / 2 + 4096);
}

static _Thread_local size_t scratch_held;
static atomic_size_t most_scratch;

static void *allocate(void *user, tsr_memory memory, size_t bytes)
{
    (void)user, (void)memory;
    size_t *block = aligned_alloc(16, tsri_round_up(bytes, 16) + 16);
    scratch_held += *block = bytes;
    for (size_t most = most_scratch; scratch_held > most;)
        atomic_compare_exchange_weak(&most_scratch, &most, scratch_held);
    return block + 2;
}

static void release(void *user, tsr_memory memory, void *data)
{
    (void)user, (void)memory;
    scratch_held -= ((size_t *)data)[-2];
    free((size_t *)data - 2);
}

static void scratch_stays_under_the_cap(void **state)
{
    tsr_context_opts opts = {sizeof opts, .allocate = allocate, .release = release};
    job j = {4, on_four, *state, 1, .context = &opts};
    assert_ok(job_save(&j));
    assert_true(most_scratch > 100000);
    most_scratch = 0;
    j.save.scratch_limit = j.load.scratch_limit = 70000;
    assert_ok(job_save(&j));
    j.ranks = 3, j.specs = on_three;
    assert_ok(job_load(&j));
    assert_in_range(most_scratch, 16 << 10, 70000);
    j.load.scratch_limit = 4096;
    assert_refused(job_load(&j), TSR_ERR_INVALID, "needs at least 65536");
}

static void a_load_takes_whichever_tied_name_is_stored(void **state)
{
    assert_ok(job_save(&(job){2, in_stages + 1, *state, .version = 1}));
    static const tensor_spec tied[] = {
        {"embed", TSR_F32, "[1001, 96]", .layout = ON("2", "'S0'")},
        {"head", TSR_F32, "[1001, 96]", ON("2", "'S0'"), HEAD},
        {0},
    };
    assert_ok(job_load(&(job){2, tied, *state, .version = 1}));
    job untied = {2, in_stages, *state, 1, .blamed = {"embed", *state}};
    assert_refused(job_load(&untied), TSR_ERR_INVALID, "unfilled");
    untied.load.skip_missing = 1;
    assert_refused(job_load(&untied), TSR_ERR_MISMATCH, "embed is not version 1");
}

static void bad_lists_are_refused_before_any_file_is_made(void **state)
{
    static const struct {
        tensor_spec specs[3];
        const char *message;
    } cases[] = {
        {{{"a", TSR_U8, "[2]", .layout = ONLY("0")}, {"a", TSR_U8, "[2]", .layout = ONLY("1")}},
         "named a"},
        {{{"a", TSR_U8, "[2]", .layout = ONLY("2")}}, "only 2 ranks"},
        {{{"\xff", TSR_U8, "[2]", .layout = ONLY("0")}}, "not UTF-8"},
        {{{"__metadata__", TSR_U8, "[2]", .layout = ONLY("0")}}, "keeps that name"},
        {{{"a", TSR_C128, "[0]", .layout = ONLY("0")}}, "no type for c128"},
        {{{"a", TSR_U8, "[2]", .layout = ONLY("0")},
          {"b", TSR_U8, "[2]", ONLY("0"), .traits.tied_to = "c"}},
         "not in the list"},
        {{{"a", TSR_U8, "[2]", .layout = ONLY("0")},
          {"b", TSR_U8, "[1]", ONLY("0"), .traits.tied_to = "a"}},
         "another shape"},
        {{{"a", TSR_U8, "[2]", ONLY("0"), .traits.memory = TSR_MEMORY_CUDA}},
         "CUDA is not enabled"},
    };
    for (size_t i = 0; i < TSRI_COUNT(cases); i++) {
        job j = {2, cases[i].specs, *state, 1, .blamed = {cases[i].message}};
        assert_int_not_equal(job_save(&j), TSR_OK);
    }
    assert_string_equal(list_folder(*state).text, "");
}

static bool says(const char *words)
{
    return strstr(tsr_last_error(), words) != NULL;
}

static tsr_status disagree(tsr_context *context, void *folder)
{
    model m;
    TSRI_TRY(model_make(in_stages, tsr_context_rank(context), 1, &m));
    EXPECT(tsr_checkpoint_save(context, folder, 1, m.tensors + m.rank, NULL) == TSR_ERR_MISMATCH);
    EXPECT(says("the whole list"));

    EXPECT(m.rank
               ? tsr_context_decline(context, tsr_fail(TSR_ERR_NOMEM, "no room")) == TSR_ERR_NOMEM
               : tsr_checkpoint_save(context, folder, 2, m.tensors, NULL) == TSR_ERR_PEER);
    EXPECT(says("no room"));

    test_path own = test_join(folder, m.rank ? "here" : "there/below");
    EXPECT(tsr_checkpoint_save(context, own.text, 2, m.tensors, NULL) != TSR_OK);
    EXPECT(says("all ranks must share one"));
    model_free(&m);
    return TSR_OK;
}

static void ranks_that_differ_all_fail(void **state)
{
    assert_ok(tsr_launch_threads(2, NULL, disagree, *state));
    assert_string_equal(list_folder(test_join(*state, "there/below").text).text, "");
}

static tsr_status work_during_a_save(tsr_context *context, void *folder)
{
    model m;
    TSRI_TRY(model_make(replicas, tsr_context_rank(context), 1, &m));
    tsr_save *save;
    TSRI_TRY(tsr_save_start(context, folder, m.count, m.tensors, NULL, &save));
    bool done;
    EXPECT(tsr_save_test(save, &done) == TSR_OK && !done);
    model_fill(&m, 0);
    const tsr_move move = {m.tensors[1].layout, m.tensors[0].layout, .dtype = TSR_F32};
    TSRI_TRY(
        tsr_reshard(context, 1, &move, &(tsr_buffers){m.tensors[1].data, m.tensors[0].data}, NULL));
    EXPECT(tsr_checkpoint_save(context, folder, m.count, m.tensors, NULL) != TSR_OK);
    EXPECT(says("another save"));

    disk_release();
    test_path file = test_join(folder, "model.safetensors");
    for (int i = 0; i < 60000 && access(file.text, F_OK) != 0; i++)
        usleep(1000);
    EXPECT(access(file.text, F_OK) == 0); /* With no further call. */
    TSRI_TRY(tsr_save_wait(save));
    EXPECT(tsr_save_test(save, &done) == TSR_OK && done && tsr_save_wait(save) == TSR_OK);
    tsr_save_destroy(save);
    model_free(&m);
    return TSR_OK;
}

static void a_background_save_leaves_the_caller_free(void **state)
{
    disk_reset((disk_state){.holds_writes = true});
    assert_ok(tsr_launch_threads(4, NULL, work_during_a_save, *state));
    assert_ok(job_load(&(job){4, replicas, *state, .version = 1}));
    assert_string_equal(list_folder(*state).text, "model.safetensors ");
}

#define LAYER "model.layers.0."
#define EMBED "model.embed_tokens.weight"

static const tensor_spec plain[] = {
    {EMBED, TSR_F32, "[300, 64]", .layout = ON("2", "'S0'")},
    {"lm_head.weight", TSR_F32, "[300, 64]", ON("2", "'S0'"), .traits.tied_to = EMBED},
    {LAYER "mlp.gate_proj.weight", TSR_F32, "[200, 64]", .layout = ON("2", "'S0'")},
    {LAYER "mlp.up_proj.weight", TSR_F32, "[200, 64]", .layout = ON("2", "'S1'")},
    {0},
};

static const tensor_spec fused[] = {
    {EMBED, TSR_F32, "[320, 64]", .layout = ON("2", "'S0'")},
    {"lm_head.weight", TSR_F32, "[320, 64]", ON("2", "'S0'"), .traits.tied_to = EMBED},
    {LAYER "mlp.gate_up_proj.weight", TSR_F32, "[400, 64]",
     .layout = ON("2", "'S0(split_factor=2)'")},
    {0},
};

static tsr_status load_fused_and_save(tsr_context *context, void *folder)
{
    model m;
    tsr_mapping *vllm;
    tsr_mapping *mapping;
    tsr_checkpoint *checkpoint;
    TSRI_TRY(model_make(fused, tsr_context_rank(context), 0, &m));
    TSRI_TRY(tsr_mapping_load("vllm", &vllm));
    TSRI_TRY(tsr_mapping_with_config(vllm, "{\"vocab_size\": 300}", &mapping));
    TSRI_TRY(tsr_checkpoint_open(folder, NULL, &checkpoint));
    tsr_load_opts load = {sizeof load, m.traits, mapping, .scratch_limit = 64 << 10};
    TSRI_TRY(tsr_checkpoint_load(context, checkpoint, m.count, m.tensors, &load));

    model wanted; /* A rank's fused rows start with its rows of the gate. */
    TSRI_TRY(model_make(plain, m.rank, 1, &wanted));
    EXPECT(memcmp(m.tensors[2].data, wanted.tensors[2].data, wanted.bytes[2]) == 0);
    for (size_t i = 140 * 64; m.rank == 1 && i < 160 * 64; i++)
        EXPECT(((float *)m.tensors[0].data)[i] == 0);

    tsr_save_opts save = {sizeof save, m.traits, mapping, .scratch_limit = 64 << 10};
    TSRI_TRY(
        tsr_checkpoint_save(context, test_join(folder, "back").text, m.count, m.tensors, &save));
    tsr_checkpoint_close(checkpoint);
    tsr_mapping_destroy(mapping);
    tsr_mapping_destroy(vllm);
    model_free(&wanted);
    model_free(&m);
    return TSR_OK;
}

static void a_mapping_leads_there_and_back(void **state)
{
    assert_ok(job_save(&(job){2, plain, *state, .version = 1}));
    assert_ok(tsr_launch_threads(2, NULL, load_fused_and_save, *state));
    assert_int_equal(hash_file(test_join(*state, "back").text), hash_file(*state));
}

static tsr_status stop_half_way(void *calls, uint64_t done, uint64_t total)
{
    ++*(int *)calls;
    return 2 * done < total ? TSR_OK : tsr_fail(TSR_ERR_SYSTEM, "stopped");
}

static void a_conversion_keeps_everything_and_may_be_in_place(void **state)
{
    assert_ok(job_save(&(job){4, on_four, *state, 1, .save.extra_text = "[1]"}));
    tsr_checkpoint *checkpoint;
    assert_ok(tsr_checkpoint_open(*state, NULL, &checkpoint));
    int calls = 0;
    tsr_convert_opts opts = {sizeof opts,   NULL,   64 << 10,         300000,
                             stop_half_way, &calls, .dtype = TSR_BF16};
    assert_refused(tsr_checkpoint_convert(checkpoint, *state, &opts), TSR_ERR_SYSTEM, "stopped");
    assert_true(calls > 2);
    assert_string_equal(list_folder(*state).text,
                        "extra-00001-of-00001.*.tensors model.safetensors ");
    opts.report_progress = NULL;
    assert_ok(tsr_checkpoint_convert(checkpoint, *state, &opts));
    tsr_checkpoint_close(checkpoint);

    assert_string_equal(list_folder(*state).text,
                        "extra-00001-of-00001.*.tensors model-00001-of-00002.safetensors "
                        "model-00002-of-00002.safetensors model.safetensors.index.json ");
    assert_ok(job_load(&(job){3, on_three, *state, .version = 1}));
    assert_ok(tsr_checkpoint_open(*state, NULL, &checkpoint));
    assert_string_equal(tsr_checkpoint_extra_text(checkpoint), "[1]");
    assert_string_equal(tsr_checkpoint_find(checkpoint, "head")->tied_to, "embed");
    assert_int_equal(tsr_checkpoint_find(checkpoint, "wide")->info.dtype, TSR_BF16);
    tsr_checkpoint_close(checkpoint);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(any_layout_loads_what_any_other_saved),
        FOLDER_TEST(names_and_values_are_listed),
        FOLDER_TEST(equal_states_give_equal_files),
        FOLDER_TEST(ranks_share_the_work_and_touch_each_byte_once),
        FOLDER_TEST(scratch_stays_under_the_cap),
        FOLDER_TEST(a_load_takes_whichever_tied_name_is_stored),
        FOLDER_TEST(bad_lists_are_refused_before_any_file_is_made),
        FOLDER_TEST(ranks_that_differ_all_fail),
        FOLDER_TEST(a_background_save_leaves_the_caller_free),
        FOLDER_TEST(a_mapping_leads_there_and_back),
        FOLDER_TEST(a_conversion_keeps_everything_and_may_be_in_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
