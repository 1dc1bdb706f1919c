/* Each kind of damage is an error on all ranks that says where it is. */
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/integer.h"
#include "checkpoint/model.h"
#include "support/layouts.h"

#define FIRST "model-00001-of-00002.safetensors"
#define SECOND "model-00002-of-00002.safetensors"
#define INDEX "model.safetensors.index.json"

static const tensor_spec specs[] = {
    {"small.a", TSR_F32, "[3, 4]", .layout = ON("3", "'S0'")},
    {"small.tied", TSR_F32, "[3, 4]", ON("3", "'S0'"), .traits.tied_to = "small.a"},
    {"small.b", TSR_U8, "[5]", .layout = ON("3", "'R'")},
    {"large", TSR_F32, "[600, 400]", .layout = ON("3", "'S1'")},
    {"moment", TSR_F32, "[3]", ON("3", "'S0'"), EXTRA},
    {0},
};

static void save(const char *folder, int version)
{
    assert_ok(job_save(
        &(job){3, specs, folder, version, .save = {.max_file_bytes = 100, .extra_text = "[7]"}}));
}

static tsr_status load(const char *folder, const char *file, const char *tensor)
{
    return job_load(&(job){3, specs, folder, 1, .blamed = {file, tensor}});
}

static test_path extra_file(const char *folder)
{
    glob_t found;
    test_path name;
    assert_int_equal(glob(test_join(folder, "extra-*").text, 0, NULL, &found), 0);
    (void)snprintf(name.text, sizeof name.text, "%s", strrchr(found.gl_pathv[0], '/') + 1);
    globfree(&found);
    return name;
}

static off_t length_of(const char *folder, const char *name)
{
    struct stat facts;
    assert_int_equal(stat(test_join(folder, name).text, &facts), 0);
    return facts.st_size;
}

static void flip(const char *folder, const char *name, off_t at, int bits)
{
    int file = open(test_join(folder, name).text, O_RDWR);
    unsigned char byte;
    assert_int_equal(pread(file, &byte, 1, at), 1);
    assert_int_equal(pwrite(file, &(unsigned char){byte ^ bits}, 1, at), 1);
    assert_int_equal(close(file), 0);
}

static tsr_status verify(const char *path)
{
    tsr_checkpoint *checkpoint;
    TSRI_TRY(tsr_checkpoint_open(path, NULL, &checkpoint));
    tsr_status status = tsr_checkpoint_verify(checkpoint, NULL, NULL);
    tsr_checkpoint_close(checkpoint);
    return status;
}

static void a_changed_value_is_found(void **state)
{
    save(*state, 1);
    for (off_t back = 1; back <= 960000; back += 137142) {
        flip(*state, SECOND, length_of(*state, SECOND) - back, 1);
        assert_refused(load(*state, SECOND, "\"large\""), TSR_ERR_INVALID, "checksum");
        assert_refused(verify(*state), TSR_ERR_INVALID, SECOND ": tensor \"large\"");
        assert_refused(job_load(&(job){3, specs, *state, 1, .no_verify = true}), TSR_ERR_MISMATCH,
                       "large is not version 1");
        flip(*state, SECOND, length_of(*state, SECOND) - back, 1);
    }
    assert_ok(load(*state, NULL, NULL));

    tsr_checkpoint *checkpoint; /* A conversion must not give damage a new checksum. */
    flip(*state, SECOND, length_of(*state, SECOND) - 1, 1);
    assert_ok(tsr_checkpoint_open(*state, NULL, &checkpoint));
    assert_refused(tsr_checkpoint_convert(checkpoint, test_join(*state, "new").text, NULL),
                   TSR_ERR_INVALID, "\"large\"");
    assert_string_equal(list_folder(test_join(*state, "new").text).text, "");
    tsr_checkpoint_close(checkpoint);
}

static void blocks_that_change_places_are_found(void **state)
{
    static char blocks[2][16000];
    save(*state, 1);
    off_t at = length_of(*state, SECOND) - (off_t)sizeof blocks;
    int file = open(test_join(*state, SECOND).text, O_RDWR);
    assert_int_equal(pread(file, blocks, sizeof blocks, at), sizeof blocks);
    for (int i = 0; i < 2; i++)
        assert_int_equal(pwrite(file, blocks[!i], 16000, at + (off_t)i * 16000), 16000);
    assert_int_equal(close(file), 0);
    assert_refused(load(*state, SECOND, "\"large\""), TSR_ERR_INVALID, "checksum");
}

static void any_changed_byte_of_a_file_or_the_index_is_found(void **state)
{
    static const int changes[] = {0x01, 0x20, 0x80, ' ' ^ '\t'};
    save(*state, 1);
    test_path extra = extra_file(*state);
    const char *const names[] = {FIRST, extra.text, INDEX};
    for (size_t n = 0; n < TSRI_COUNT(names); n++) {
        bool is_index = n == 2;
        for (off_t at = 0; at < length_of(*state, names[n]); at++) {
            for (size_t c = 0; c < TSRI_COUNT(changes) - is_index; c++) {
                flip(*state, names[n], at, changes[c]);
                if (verify(*state) == TSR_OK)
                    fail_msg("byte %ld of %s changed unseen", (long)at, names[n]);
                if (!is_index)
                    assert_non_null(strstr(tsr_last_error(), names[n]));
                flip(*state, names[n], at, changes[c]);
            }
        }
    }
    assert_ok(verify(*state));
}

static void a_short_long_or_missing_file_is_found(void **state)
{
    save(*state, 1);
    test_path second = test_join(*state, SECOND);
    off_t length = length_of(*state, SECOND);
    assert_int_equal(truncate(second.text, length + 1), 0);
    assert_refused(load(*state, SECOND, NULL), TSR_ERR_INVALID, "1 bytes follow");
    const off_t lengths[] = {length - 1, length / 2, 100, 7, 0};
    for (size_t i = 0; i < TSRI_COUNT(lengths); i++) {
        assert_int_equal(truncate(second.text, lengths[i]), 0);
        assert_int_equal(load(*state, SECOND, "\"large\""), TSR_ERR_INVALID);
    }
    assert_int_equal(unlink(second.text), 0);
    assert_refused(load(*state, SECOND, "\"large\""), TSR_ERR_SYSTEM, "No such file");
    assert_int_equal(mkfifo(second.text, 0600), 0);
    assert_refused(load(*state, SECOND, "\"large\""), TSR_ERR_INVALID, "not a regular file");

    save(*state, 1);
    test_path extra = extra_file(*state);
    assert_int_equal(unlink(test_join(*state, extra.text).text), 0);
    assert_refused(load(*state, extra.text, "\"moment\""), TSR_ERR_SYSTEM, "the model alone");
    assert_ok(verify(test_join(*state, INDEX).text));
    assert_int_equal(unlink(test_join(*state, INDEX).text), 0);
    assert_refused(load(*state, INDEX, NULL), TSR_ERR_INVALID, "is missing");
}

static tsr_status cut_file(void *path, uint64_t done, uint64_t total)
{
    (void)total;
    return done > 100 && truncate(path, 0) != 0 ? TSR_ERR_SYSTEM : TSR_OK;
}

static void a_file_that_shrinks_while_it_is_open_is_found(void **state)
{
    static const tensor_spec longer[] = {{"w", TSR_U8, "[3000000]", .layout = ONLY("0")}, {0}};
    assert_ok(job_save(&(job){1, longer, *state, .version = 1}));
    tsr_checkpoint *checkpoint;
    assert_ok(tsr_checkpoint_open(*state, NULL, &checkpoint));
    assert_refused(
        tsr_checkpoint_verify(checkpoint, cut_file, test_join(*state, "model.safetensors").text),
        TSR_ERR_INVALID, "model.safetensors: tensor \"w\": the file is cut short");
    assert_refused(tsr_checkpoint_verify(checkpoint, NULL, NULL), TSR_ERR_INVALID,
                   "changed since the checkpoint was opened");
    tsr_checkpoint_close(checkpoint);
}

static void a_file_of_another_save_is_found(void **state)
{
    test_path other = test_join(*state, "other");
    save(*state, 1);
    save(other.text, 2);
    assert_int_equal(rename(test_join(other.text, SECOND).text, test_join(*state, SECOND).text), 0);
    assert_refused(load(*state, SECOND, "\"large\""), TSR_ERR_INVALID, "another save");
}

static void a_wrong_shape_is_refused(void **state)
{
    static const tensor_spec wrong[] = {{"large", TSR_F32, "[400, 600]", .layout = ON("3", "'S1'")},
                                        {0}};
    save(*state, 1);
    assert_refused(job_load(&(job){3, wrong, *state, 1, .blamed = {SECOND, "large"}}),
                   TSR_ERR_INVALID, "[600, 400]");
}

static void a_path_that_leaves_the_folder_is_refused(void **state)
{
    test_path inner = test_join(*state, "inner");
    test_path absolute = test_join(*state, FIRST);
    save(*state, 1);
    assert_int_equal(mkdir(inner.text, 0700), 0);
    const char *const paths[] = {"../" FIRST, "./a/../../" FIRST, absolute.text, "..", ""};
    for (size_t i = 0; i < TSRI_COUNT(paths); i++) {
        char index[1024];
        (void)snprintf(index, sizeof index, "{\"weight_map\": {\"small.a\": \"%s\"}}", paths[i]);
        write_text(inner.text, INDEX, index);
        assert_refused(load(inner.text, INDEX, "\"small.a\""), TSR_ERR_INVALID,
                       "not inside the folder");
        save(inner.text, 2); /* Nor does a save follow it. */
    }
    assert_ok(load(*state, NULL, NULL));
}

/* As the hub's cache keeps a snapshot. */
static void links_are_followed_and_never_written_through(void **state)
{
    test_path snapshot = test_join(*state, "snapshot");
    test_path extra = (save(*state, 1), extra_file(*state));
    const char *const names[] = {FIRST, SECOND, INDEX, extra.text};
    assert_int_equal(mkdir(snapshot.text, 0700), 0);
    for (size_t i = 0; i < TSRI_COUNT(names); i++)
        assert_int_equal(
            symlink(test_join("..", names[i]).text, test_join(snapshot.text, names[i]).text), 0);
    assert_ok(load(snapshot.text, NULL, NULL));
    save(snapshot.text, 2);
    assert_ok(load(*state, NULL, NULL));
}

static void write_file(const char *folder, const char *name, const char *header, size_t data_bytes)
{
    FILE *file = fopen(test_join(folder, name).text, "w");
    assert_non_null(file);
    header = requoted(header);
    assert_int_equal(fwrite(&(uint64_t){strlen(header)}, 8, 1, file), 1);
    assert_true(fprintf(file, "%s%*s", header, (int)data_bytes, "") >= 0);
    assert_int_equal(fclose(file), 0);
}

#define ENTRY(name, dtype, shape, offsets)                                                         \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"

static void bad_headers_are_refused(void **state)
{
    static const struct {
        const char *header;
        size_t data_bytes;
        const char *message;
    } cases[] = {
        {"[]", 0, "not a JSON object"},
        {"{'w':", 0, "malformed JSON"},
        {"{'w':3}", 0, "\"w\": needs dtype, shape and data_offsets"},
        {"{" ENTRY("w", "F31", "2", "0,8") "}", 8, "\"w\": unknown dtype \"F31\""},
        {"{" ENTRY("w", "F32", "3", "0,8") "}", 8, "\"w\": its shape needs 12 bytes"},
        {"{" ENTRY("w", "F32", "-2", "0,8") "}", 8, "impossible length"},
        {"{" ENTRY("w", "F32", "4294967296,4294967296", "0,0") "}", 0, "impossible length"},
        {"{" ENTRY("w", "F4", "3", "0,1") "}", 1, "whole bytes"},
        {"{" ENTRY("w", "F32", "2", "0") "}", 8, "two counts"},
        {"{" ENTRY("w", "F32", "2", "4,12") "}", 12, "leaves a gap"},
        {"{" ENTRY("v", "U8", "2", "0,2") "," ENTRY("w", "U8", "2", "1,3") "}", 3,
         "\"w\": it overlaps"},
        {"{" ENTRY("w", "U8", "2", "0,2") "," ENTRY("w", "U8", "2", "2,4") "}", 4, "name already"},
        {"{'__metadata__':[]}", 0, "not an object"},
        {"{'__metadata__':{'tessera.save':'0'}}", 0, "does not match its checksum"},
    };
    for (size_t i = 0; i < TSRI_COUNT(cases); i++) {
        write_file(*state, "w.safetensors", cases[i].header, cases[i].data_bytes);
        assert_refused(verify(*state), TSR_ERR_INVALID, cases[i].message);
        assert_non_null(strstr(tsr_last_error(), "w.safetensors"));
    }
    write_text(*state, "w.safetensors", "version https://git-lfs.github.com/spec/v1\n");
    assert_refused(verify(*state), TSR_ERR_INVALID, "Git LFS pointer");
    write_text(*state, "w.safetensors", "12345678");
    assert_refused(verify(*state), TSR_ERR_INVALID, "the limit is 100000000");
}

static void unusual_headers_are_read(void **state)
{
    write_file(*state, "a.safetensors",
               "{" ENTRY("odd", "F32", "", "3,7") "," ENTRY("six", "F6_E2M3", "4", "0,3") "," ENTRY(
                   "odd", "F32", "", "3,7") ",'__metadata__':{'head.w':'odd','title':'odd'}}  ",
               7);
    write_file(*state, "b.safetensors",
               "{'f\\u0034':{'data_offsets':[0,8],'more':{},'shape':[2,8],'dtype':'F4'}," ENTRY(
                   "deep", "U8", "1,1,1,1,1,1,1,1,2", "8,10") ",'__metadata__':null}",
               10);
    write_file(*state, "c.safetensors", "{}", 0);
    assert_ok(verify(*state));
    tsr_checkpoint *checkpoint;
    assert_ok(tsr_checkpoint_open(*state, NULL, &checkpoint));
    assert_int_equal(tsr_checkpoint_tensor_count(checkpoint), 5);
    assert_string_equal(tsr_checkpoint_find(checkpoint, "head.w")->tied_to, "odd");
    assert_int_equal(tsr_checkpoint_find(checkpoint, "f4")->info.shape[1], 4);
    assert_int_equal(tsr_checkpoint_find(checkpoint, "deep")->info.dtype, TSR_DTYPE_NONE);
    tsr_checkpoint_close(checkpoint);

    static const tensor_spec odd[] = {{"odd", TSR_F64, "[]", .layout = ON("2", "'R'")}, {0}};
    static const tensor_spec six[] = {{"six", TSR_U8, "[3]", .layout = ON("2", "'R'")}, {0}};
    static const tensor_spec cast[] = {{"f4", TSR_F32, "[2, 4]", .layout = ON("2", "'R'")}, {0}};
    assert_refused(job_load(&(job){2, odd, *state, .version = 0}), TSR_ERR_MISMATCH,
                   "not version 0");
    assert_refused(job_load(&(job){2, six, *state, .version = 0}), TSR_ERR_UNSUPPORTED, "\"six\"");
    assert_refused(job_load(&(job){2, cast, *state, .version = 0}), TSR_ERR_INVALID,
                   "b.safetensors");
}

static void numbered_files_with_no_index_must_all_be_there(void **state)
{
    assert_refused(verify(*state), TSR_ERR_INVALID, "no safetensors file");
    write_file(*state, FIRST, "{" ENTRY("a", "U8", "2", "0,2") "}", 2);
    assert_refused(verify(*state), TSR_ERR_INVALID, "1 of 2 files");
    write_file(*state, SECOND, "{" ENTRY("b", "U8", "2", "0,2") "}", 2);
    assert_ok(verify(*state));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_changed_value_is_found),
        FOLDER_TEST(blocks_that_change_places_are_found),
        FOLDER_TEST(any_changed_byte_of_a_file_or_the_index_is_found),
        FOLDER_TEST(a_short_long_or_missing_file_is_found),
        FOLDER_TEST(a_file_that_shrinks_while_it_is_open_is_found),
        FOLDER_TEST(a_file_of_another_save_is_found),
        FOLDER_TEST(a_wrong_shape_is_refused),
        FOLDER_TEST(a_path_that_leaves_the_folder_is_refused),
        FOLDER_TEST(links_are_followed_and_never_written_through),
        FOLDER_TEST(bad_headers_are_refused),
        FOLDER_TEST(unusual_headers_are_read),
        FOLDER_TEST(numbered_files_with_no_index_must_all_be_there),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
