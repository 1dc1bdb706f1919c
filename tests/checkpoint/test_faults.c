/* A kill, a full disk or an error at each step of a save, over each kind of earlier checkpoint. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/integer.h"
#include "checkpoint/disk.h"
#include "checkpoint/model.h"
#include "support/allocations.h"

static const tensor_spec specs[] = {
    {"a", TSR_F32, "[10, 10]", .layout = ON("2", "'S0'")},
    {"tied", TSR_F32, "[10, 10]", ON("2", "'S0'"), .traits.tied_to = "a"},
    {"b", TSR_F32, "[10, 10]", .layout = ON("2", "'S1'")},
    {"c", TSR_F32, "[10, 10]", .layout = ON("2", "'R'")},
    {"moment", TSR_F32, "[10, 10]", ON("2", "'S0'"), EXTRA},
    {0},
};

/* The same model, for the saves and loads around the one that fails. */
static const tensor_spec alone[] = {
    {"a", TSR_F32, "[10, 10]", .layout = ONLY("0")},
    {"tied", TSR_F32, "[10, 10]", ONLY("0"), .traits.tied_to = "a"},
    {"b", TSR_F32, "[10, 10]", .layout = ONLY("0")},
    {"c", TSR_F32, "[10, 10]", .layout = ONLY("0")},
    {"moment", TSR_F32, "[10, 10]", ONLY("0"), EXTRA},
    {0},
};

#define OTHERS "adapter.safetensors config.json "
#define EXTRA_FILE "extra-00001-of-00001.*.tensors "

/* By the number of the model's files. */
static const struct {
    uint64_t max_file_bytes;
    const char *listing;
} forms[] = {
    {0, OTHERS},
    {1200, OTHERS EXTRA_FILE "model.safetensors "},
    {800, OTHERS EXTRA_FILE "model-00001-of-00002.safetensors model-00002-of-00002.safetensors "
                            "model.safetensors.index.json "},
    {400, OTHERS EXTRA_FILE "model-00001-of-00003.safetensors model-00002-of-00003.safetensors "
                            "model-00003-of-00003.safetensors model.safetensors.index.json "},
};

typedef struct scenario {
    int old_files;
    int new_files;
    bool in_background;
    bool has_no_links;
} scenario;

static const scenario scenarios[] = {
#ifndef __SANITIZE_THREAD__ /* These add no way for threads to meet. */
    {.old_files = 0, .new_files = 1},
    {.old_files = 0, .new_files = 2},
    {.old_files = 1, .new_files = 1},
    {.old_files = 1, .new_files = 2},
    {.old_files = 2, .new_files = 1},
    {.old_files = 2, .new_files = 2},
    {.old_files = 2, .new_files = 2, .has_no_links = true},
#endif
    {.old_files = 3, .new_files = 2},
    {.old_files = 2, .new_files = 2, .in_background = true},
};

enum {
    NONE,
    OLD,
    NEW,
    NEXT
};

static job job_for(const char *folder, int files, int version)
{
    return (job){2, specs, folder, version,
                 .save = {.max_file_bytes = forms[files].max_file_bytes, .extra_text = "{}"}};
}

static tsr_status save(const char *folder, int files, int version)
{
    job j = job_for(folder, files, version);
    j.ranks = 1, j.specs = alone;
    return job_save(&j);
}

static void start_afresh(const char *folder, const scenario *s)
{
    test_remove_directory(folder);
    assert_int_equal(mkdir(folder, 0700), 0);
    write_text(folder, "config.json", "{}");
    write_text(folder, "adapter.safetensors", "not ours");
    disk_reset((disk_state){.has_no_links = s->has_no_links});
    if (s->old_files)
        assert_ok(save(folder, s->old_files, OLD));
    if (s->has_no_links) /* The earlier checkpoint too is left where it was staged. */
        assert_ok(save(folder, s->old_files, OLD));
}

static bool has(const char *folder, const char *name)
{
    return access(test_join(folder, name).text, F_OK) == 0;
}

/* Which checkpoint the folder has. It fails on anything but a whole one, or none at all. */
static int version_in(const char *folder, const scenario *s)
{
    disk_reset((disk_state){0});
    if (!s->old_files && !has(folder, "model.safetensors") &&
        !has(folder, "model.safetensors.index.json")) {
        assert_int_not_equal(job_load(&(job){1, alone, folder, .version = NEW}), TSR_OK);
        return NONE;
    }
    if (s->old_files && job_load(&(job){1, alone, folder, .version = OLD}) == TSR_OK)
        return OLD;
    assert_ok(job_load(&(job){1, alone, folder, .version = NEW}));
    return NEW;
}

static void assert_next_save_tidies(const char *folder, long step)
{
    int files = 1 + (int)(step % 3);
    assert_ok(save(folder, files, NEXT));
    assert_string_equal(list_folder(folder).text, forms[files].listing);
    assert_ok(job_load(&(job){1, alone, folder, .version = NEXT}));
}

static tsr_status save_with_fault(const char *folder, const scenario *s, disk_fault fault,
                                  long step)
{
    job j = job_for(folder, s->new_files, NEW);
    j.in_background = s->in_background;
    j.blamed[0] = folder;
    j.blamed[1] = fault == DISK_FILLS ? "No space left" : NULL;
    disk_reset((disk_state){fault, step, .has_no_links = s->has_no_links});
    return job_save(&j);
}

/* False if the save had fewer steps. */
static bool kill_at(const char *folder, const scenario *s, long step)
{
    pid_t child = fork();
    if (child == 0)
        _exit(save_with_fault(folder, s, DISK_KILLS, step) != TSR_OK);
    int result;
    assert_int_equal(waitpid(child, &result, 0), child);
    assert_true(result == 0 || (WIFSIGNALED(result) && WTERMSIG(result) == SIGKILL));
    return result != 0;
}

static void a_kill_at_any_step_leaves_one_whole_checkpoint(void **state)
{
    for (const scenario *s = scenarios; s < scenarios + TSRI_COUNT(scenarios); s++) {
        int kills[NEXT] = {0};
        bool was_killed = true;
        for (long step = 1; was_killed; step++) {
            start_afresh(*state, s);
            was_killed = kill_at(*state, s, step);
            int version = version_in(*state, s);
            assert_true(was_killed || version == NEW);
            kills[version] += was_killed;
            assert_next_save_tidies(*state, step);
        }
        assert_true(kills[s->old_files ? OLD : NONE] >= 15 && kills[NEW] >= 3);
    }
}

static void fail_each_step(const char *folder, disk_fault fault)
{
    for (const scenario *s = scenarios; s < scenarios + TSRI_COUNT(scenarios); s++) {
        int failures = 0;
        start_afresh(folder, s);
        assert_ok(save_with_fault(folder, s, DISK_SOUND, 0));
        for (long step = 1, steps = disk_now().steps; step <= steps; step++) {
            start_afresh(folder, s);
            test_path before = list_folder(folder);
            tsr_status status = save_with_fault(folder, s, fault, step);
            /* A folder that fails to sync may show a commit that is not sure to last. */
            bool is_unsure = fault == DISK_FAILS_ONCE && strstr(tsr_last_error(), "cannot sync /");
            int version = version_in(folder, s);
            if (status == TSR_OK) {
                assert_int_equal(version, NEW);
            } else if (!is_unsure) {
                failures++;
                assert_int_equal(status, TSR_ERR_SYSTEM);
                assert_int_equal(version, s->old_files ? OLD : NONE);
                assert_string_equal(list_folder(folder).text, before.text);
            }
            assert_next_save_tidies(folder, step);
        }
        assert_true(failures >= 15);
    }
}

static void a_full_disk_at_any_step_leaves_the_earlier_checkpoint(void **state)
{
    fail_each_step(*state, DISK_FILLS);
}

static void an_error_at_any_step_is_reported_or_harmless(void **state)
{
    fail_each_step(*state, DISK_FAILS_ONCE);
}

static void all_is_synced_before_it_is_relied_on(void **state)
{
    for (const scenario *s = scenarios; s < scenarios + TSRI_COUNT(scenarios); s++) {
        start_afresh(*state, s);
        assert_ok(save_with_fault(*state, s, DISK_SOUND, 0));
        assert_int_equal(disk_now().unsynced_renames, 0);
        assert_int_equal(disk_now().unsynced_removals, 0);
        assert_false(disk_now().has_unsynced_rename);
        if (!s->has_no_links)
            assert_string_equal(list_folder(*state).text, forms[s->new_files].listing);
    }
}

/* Another writer's shards have other names, and its index may name what is no weight. */
static void only_the_earlier_weights_are_removed(void **state)
{
    write_text(*state, "config.json", "{}");
    write_text(*state, "adapter.safetensors", "not ours");
    write_text(*state, "part-1.safetensors", "damaged");
    write_text(*state, "model.safetensors.index.json",
               "{\"weight_map\": {\"a\": \"part-1.safetensors\", \"b\": \"config.json\"}}");
    disk_reset((disk_state){0});
    assert_ok(save(*state, 1, NEW));
    assert_string_equal(list_folder(*state).text, forms[1].listing);
}

/* Shards with no index have the names that the new ones will take. A single file may hide an index
 * that another writer has made since. */
static void start_with_unlisted_files(const char *folder, bool is_hidden)
{
    start_afresh(folder, &(scenario){.old_files = is_hidden});
    write_text(folder, "model-00001-of-00002.safetensors", "theirs");
    write_text(folder, "model-00002-of-00002.safetensors", "theirs");
    if (is_hidden)
        write_text(folder, "model.safetensors.index.json",
                   "{\"weight_map\": {\"a\": \"model-00001-of-00002.safetensors\"}}");
}

static void a_failed_save_keeps_files_that_no_root_lists(void **state)
{
    for (int is_hidden = 0; is_hidden <= 1; is_hidden++) {
        const scenario s = {.new_files = is_hidden ? 1 : 2};
        int failures = 0;
        start_with_unlisted_files(*state, is_hidden);
        assert_ok(save_with_fault(*state, &s, DISK_SOUND, 0));
        for (long step = 1, steps = disk_now().steps; step <= steps; step++) {
            start_with_unlisted_files(*state, is_hidden);
            test_path before = list_folder(*state);
            if (save_with_fault(*state, &s, DISK_FAILS_ONCE, step) != TSR_OK &&
                !strstr(tsr_last_error(), "cannot sync /")) {
                failures++;
                assert_string_equal(list_folder(*state).text, before.text);
            }
        }
        assert_true(failures >= 15);
    }
}

static void a_kill_leaves_shards_that_have_no_index_readable(void **state)
{
    const scenario s = {.old_files = 3, .new_files = 2};
    bool was_killed = true;
    for (long step = 1; was_killed; step++) {
        start_afresh(*state, &s);
        assert_int_equal(unlink(test_join(*state, "adapter.safetensors").text), 0);
        assert_int_equal(unlink(test_join(*state, "model.safetensors.index.json").text), 0);
        was_killed = kill_at(*state, &s, step);
        int version = has(*state, "model.safetensors.index.json") ? NEW : OLD;
        assert_ok(job_load(&(job){1, alone, *state, version, .no_verify = true}));
    }
}

typedef struct cycle {
    const char *folder;
    model model;
} cycle;

static tsr_status open_load_and_verify(void *user)
{
    const cycle *c = user;
    tsr_context *context;
    tsr_checkpoint *checkpoint = NULL;
    TSRI_TRY(tsr_context_create_threads(1, NULL, &context));
    tsr_load_opts opts = {sizeof opts, .traits = c->model.traits};
    tsr_status status = tsr_checkpoint_open(c->folder, NULL, &checkpoint);
    if (status == TSR_OK)
        status = tsr_checkpoint_load(context, checkpoint, c->model.count, c->model.tensors, &opts);
    if (status == TSR_OK)
        status = tsr_checkpoint_verify(checkpoint, NULL, NULL);
    tsr_checkpoint_close(checkpoint);
    tsr_context_destroy(context);
    return status;
}

static tsr_status save_alone(void *user)
{
    const cycle *c = user;
    tsr_context *context;
    TSRI_TRY(tsr_context_create_threads(1, NULL, &context));
    tsr_save_opts opts = {sizeof opts, c->model.traits, .max_file_bytes = 400, .extra_text = "{}"};
    tsr_status status =
        tsr_checkpoint_save(context, c->folder, c->model.count, c->model.tensors, &opts);
    tsr_context_destroy(context);
    return count_debris_as_failure(c->folder, status);
}

static void a_failed_allocation_loses_nothing(void **state)
{
    cycle c = {.folder = *state};
    disk_reset((disk_state){0});
    assert_ok(model_make(alone, 0, OLD, &c.model));
    assert_ok(save_alone(&c));
    assert_survives_each_failed_allocation(save_alone, &c);
    model_fill(&c.model, 0);
    assert_survives_each_failed_allocation(open_load_and_verify, &c);
    assert_ok(model_check(&c.model, OLD));
    model_free(&c.model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_kill_at_any_step_leaves_one_whole_checkpoint),
        FOLDER_TEST(a_full_disk_at_any_step_leaves_the_earlier_checkpoint),
        FOLDER_TEST(an_error_at_any_step_is_reported_or_harmless),
        FOLDER_TEST(all_is_synced_before_it_is_relied_on),
        FOLDER_TEST(only_the_earlier_weights_are_removed),
        FOLDER_TEST(a_failed_save_keeps_files_that_no_root_lists),
        FOLDER_TEST(a_kill_leaves_shards_that_have_no_index_readable),
        FOLDER_TEST(a_failed_allocation_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
