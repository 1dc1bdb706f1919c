/* The guarantees of checkpoints, for quantised weights. The conformance suite checks their bits. */
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/integer.h"
#include "checkpoint/config.h"
#include "checkpoint/disk.h"
#include "checkpoint/io.h"
#include "checkpoint/model.h"
#include "support/allocations.h"
#include "support/effort.h"
#include "sync/weights.h"

/* One weight, which ranks 0 and 1 both hold whole. */
typedef struct visit {
    const char *folder;
    const char *form; /* As new_weight() takes it. */
    int64_t rows;
    const char *quantize;
    bool saves;
    size_t limit;
} visit;

static tsr_status visit_rank(tsr_context *context, void *user)
{
    const visit *v = user;
    const trial_rank rank = {context, .memory = &trial_host_memory};
    whole_weight whole = new_weight("fc.weight", v->form, 2, (int64_t[]){v->rows, 768});
    tsr_layout *layouts[ROLES] = {0};
    tsr_mesh *mesh;
    TSRI_TRY(tsr_mesh_create(1, (int[]){tsr_context_size(context)}, NULL, NULL, &mesh));
    for (int role = 0; role < ROLES && whole.arrays[role].dtype; role++)
        TSRI_TRY(tsr_layout_create(mesh, whole.arrays[role].ndim, whole.arrays[role].shape, 0, NULL,
                                   NULL, &layouts[role]));
    local_weight local;
    place_weight(&rank, &whole, layouts, true, false, &local);
    tsr_save_opts save = {sizeof save, .scratch_limit = v->limit};
    const tsr_load_opts load = {sizeof load, .scratch_limit = v->limit};
    tsr_checkpoint *checkpoint = NULL;
    tsr_status status = v->quantize ? tsr_scheme_from_text(v->quantize, &save.quantize) : TSR_OK;
    if (status == TSR_OK && v->saves)
        status = tsr_checkpoint_save(context, v->folder, 1, local.tensors, &save);
    else if (status == TSR_OK &&
             (status = tsr_checkpoint_open(v->folder, NULL, &checkpoint)) == TSR_OK)
        status = tsr_checkpoint_load(context, checkpoint, 1, local.tensors, &load);
    tsr_checkpoint_close(checkpoint);
    release_weight(&rank, &local);
    free_weight(&whole);
    tsr_mesh_destroy(mesh);
    return status;
}

static tsr_status run(const char *folder, const char *form, const char *quantize, bool saves)
{
    visit v = {folder, form, 2000, quantize, saves, .limit = 4 << 20};
    return tsr_launch_threads(2, NULL, visit_rank, &v);
}

static const struct way {
    const char *stored; /* NULL for bf16. */
    const char *loaded;
    size_t passes;
} ways[] = {{"fp8-block", "fp8-block", 1}, {"fp8-block", "bf16", 1}, {"mxfp4", "fp8-block", 1},
            {"fp8-block", "mxfp4", 1},     {NULL, "fp8-channel", 1}, {NULL, "mxfp4", 1},
            {NULL, "fp8-tensor", 2}};

static void each_byte_is_read_once_in_a_pass(void **state)
{
    for (const struct way *w = ways; w < ways + TSRI_COUNT(ways); w++) {
        disk_reset((disk_state){0});
        assert_ok(run(*state, "bf16", w->stored, true));
        const size_t written = disk_now().bytes_written;
        disk_reset((disk_state){0});
        assert_ok(run(*state, w->loaded, NULL, false));
        assert_in_range(disk_now().bytes_read, w->passes * (written - 1024),
                        w->passes * (written + 1024));
    }
}

static void a_changed_byte_is_found_on_every_way(void **state)
{
    disk_reset((disk_state){0});
    for (const struct way *w = ways; w < ways + TSRI_COUNT(ways); w++) {
        /* The first part, and then the last. */
        for (int is_last = 0; is_last <= 1; is_last++) {
            assert_ok(run(*state, "bf16", w->stored, true));
            FILE *file = fopen(test_join(*state, "model.safetensors").text, "r+b");
            uint64_t header = 0;
            assert_true(file && fread(&header, sizeof header, 1, file) == 1);
            assert_int_equal(
                fseek(file, is_last ? -1 : (long)header, is_last ? SEEK_END : SEEK_CUR), 0);
            assert_int_equal(fputc(0x55, file), 0x55);
            assert_int_equal(fclose(file), 0);
            assert_int_equal(run(*state, w->loaded, NULL, false), TSR_ERR_INVALID);
            assert_non_null(strstr(tsr_last_error(), "checksum"));
        }
    }
}

static tsr_status save_small(const char *folder, const char *quantize)
{
    return tsr_launch_threads(1, NULL, visit_rank, &(visit){folder, "bf16", 4, quantize, true, 0});
}

typedef struct folder_state {
    bool is_quantized;
    bool is_unfinished;
} folder_state;

/* The config keeps its other keys, and is true of the tensors unless it is no JSON to others. */
static folder_state check_config(const char *folder)
{
    disk_reset((disk_state){0});
    tsr_checkpoint *checkpoint;
    char *text;
    size_t bytes;
    assert_ok(tsr_checkpoint_open(folder, NULL, &checkpoint));
    assert_ok(tsri_io_read_file(checkpoint->directory, "config.json", 1 << 16, &text, &bytes));
    const folder_state found = {checkpoint->weight_count > 0, *text == '#'};
    assert_non_null(strstr(text, "\"width\": 3"));
    assert_true(found.is_unfinished || found.is_quantized == !!strstr(text, TSRI_CONFIG_KEY));
    free(text);
    tsr_checkpoint_close(checkpoint);
    return found;
}

/* False if the save fails or is killed. */
static bool save_with_fault(const char *folder, const char *quantize, disk_fault fault, long step)
{
    disk_reset((disk_state){fault, .fault_step = step});
    pid_t child = fork();
    if (child == 0)
        _exit(save_small(folder, quantize) != TSR_OK);
    int result;
    assert_int_equal(waitpid(child, &result, 0), child);
    return result == 0;
}

static void no_fault_leaves_a_config_that_misleads(void **state)
{
    write_text(*state, "config.json", "{\"width\": 3}");
    for (int quantizes = 0; quantizes <= 1; quantizes++) {
        const char *from = quantizes ? NULL : "mxfp4";
        const char *to = quantizes ? "mxfp4" : NULL;
        for (disk_fault fault = DISK_KILLS; fault <= DISK_FAILS_ONCE; fault++) {
            int unfinished = 0;
            for (long step = 1, is_done = false; !is_done; step++) {
                disk_reset((disk_state){0});
                assert_ok(save_small(*state, from));
                assert_false(check_config(*state).is_unfinished);
                const bool is_saved = save_with_fault(*state, to, fault, step);
                const folder_state found = check_config(*state);
                unfinished += found.is_unfinished;
                assert_false(is_saved && (found.is_unfinished || found.is_quantized != quantizes));
                /* One error before the commit leaves all as it was. */
                if (fault == DISK_FAILS_ONCE && found.is_quantized != quantizes)
                    assert_false(found.is_unfinished);
                is_done = is_saved && unfinished;
                assert_true(step < 100);
            }
        }
    }
}

static tsr_status write_own_config(void *folder, uint64_t done, uint64_t total)
{
    if (done == total)
        write_text(folder, "config.json", "{\"width\": 3, \"" TSRI_CONFIG_KEY "\": {}}");
    return TSR_OK;
}

static void a_config_that_is_written_meanwhile_stays(void **state)
{
    disk_reset((disk_state){0});
    write_text(*state, "config.json", "{}");
    assert_ok(save_small(*state, NULL));
    const tsr_convert_opts opts = {sizeof opts, .quantize.kind = TSR_SCHEME_MXFP4,
                                   .report_progress = write_own_config, .progress_user = *state};
    tsr_checkpoint *checkpoint;
    assert_ok(tsr_checkpoint_open(*state, NULL, &checkpoint));
    assert_ok(tsr_checkpoint_convert(checkpoint, *state, &opts));
    tsr_checkpoint_close(checkpoint);
    assert_true(check_config(*state).is_quantized);
}

typedef struct cycle {
    const char *folder;
    tsr_context *context;
    local_weight weights[3]; /* Of bf16, nvfp4 and mxfp8. */
} cycle;

static tsr_status go_every_way(void *user)
{
    const cycle *c = user;
    const tsr_save_opts save = {sizeof save, .quantize.kind = TSR_SCHEME_NVFP4};
    const tsr_convert_opts convert = {sizeof convert, .quantize.kind = TSR_SCHEME_MXFP4};
    TSRI_TRY(count_debris_as_failure(
        c->folder, tsr_checkpoint_save(c->context, c->folder, 1, c->weights[2].tensors, NULL)));
    TSRI_TRY(count_debris_as_failure(
        c->folder, tsr_checkpoint_save(c->context, c->folder, 1, c->weights[0].tensors, &save)));
    tsr_checkpoint *checkpoint;
    TSRI_TRY(tsr_checkpoint_open(c->folder, NULL, &checkpoint));
    tsr_status status = TSR_OK;
    for (int i = 0; i < 3 && status == TSR_OK; i++)
        status = tsr_checkpoint_load(c->context, checkpoint, 1, c->weights[i].tensors, NULL);
    if (status == TSR_OK)
        status = tsr_checkpoint_convert(checkpoint, c->folder, &convert);
    tsr_checkpoint_close(checkpoint);
    return count_debris_as_failure(c->folder, status);
}

static tsr_status go_with_a_context(void *user)
{
    cycle *c = user;
    TSRI_TRY(tsr_context_create_threads(1, NULL, &c->context));
    tsr_status status = go_every_way(c);
    tsr_context_destroy(c->context);
    return status;
}

static void a_failed_allocation_is_reported(void **state)
{
    static const char *const forms[] = {"bf16", "nvfp4+", "mxfp8"};
    skip_under_thread_sanitizer();
    cycle c = {.folder = *state};
    trial_rank rank = {.memory = &trial_host_memory};
    write_text(*state, "config.json", "{}");
    disk_reset((disk_state){0});
    assert_ok(tsr_context_create_threads(1, NULL, &rank.context));
    for (int i = 0; i < 3; i++) {
        whole_weight whole = new_weight("fc.weight", forms[i], 2, (int64_t[]){4, 64});
        tsr_layout *layouts[ROLES];
        for (int role = 0; role < ROLES; role++)
            layouts[role] = layout_alone(&whole.arrays[role]);
        place_weight(&rank, &whole, layouts, true, false, &c.weights[i]);
        free_weight(&whole);
    }
    assert_ok(go_with_a_context(&c));
    assert_survives_each_failed_allocation(go_with_a_context, &c);
    for (int i = 0; i < 3; i++)
        release_weight(&rank, &c.weights[i]);
    tsr_context_destroy(rank.context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(each_byte_is_read_once_in_a_pass),
        FOLDER_TEST(a_changed_byte_is_found_on_every_way),
        FOLDER_TEST(no_fault_leaves_a_config_that_misleads),
        FOLDER_TEST(a_config_that_is_written_meanwhile_stays),
        FOLDER_TEST(a_failed_allocation_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
