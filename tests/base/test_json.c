#include <locale.h>
#include <unistd.h>

#include "base/json.h"
#include "base/json_write.h"
#include "support/layouts.h"
#include "support/table.h"

static tsr_status try_parse(const char *text, tsri_json *value)
{
    return tsri_json_parse(requoted(text), strlen(text), "f", value);
}

static tsri_json parse(const char *text)
{
    tsri_json value;
    assert_ok(try_parse(text, &value));
    return value;
}

static const struct refusal {
    const char *message;
    const char *text;
} malformed[] = {
    {"f:1: there is no JSON value", " "},
    {"f:1: malformed JSON: expected a key in double quotes, found `}`", "{'a': 1,}"},
    {"expected ':', found `1}`", "{'a' 1}"},
    {"f:3: malformed JSON: expected ',' or ']', found `3]`", "[1,\r\n2\r\n3]"},
    {"f:3: malformed JSON: expected a value", "[1,\r2,\rx]"},
    {"f:2: malformed JSON: the value that starts here is not closed", "\n{'a': [1,\n2"},
    {"f:1: malformed JSON: expected a closing quote before the line ends", "['a\n']"},
    {"not closed", "['a\\"},
    {"found `1]`", "[01]"},
    {"expected a digit", "[1.]"},
    {"expected a digit", "[1e+]"},
    {"found `NaN]`", "[NaN]"},
    {"found `tru]`", "[tru]"},
    {"found byte 0xe2", "[\xe2\x80\x9cx]"},
    {"f:2: more text follows", "{}\n{}"},
    {"UTF-16", "\xff\xfe{"},
    {"limit of 32 levels", "[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[["},
};

static void check_malformed(void **state)
{
    const struct refusal *c = *state;
    tsri_json value;
    assert_refused(try_parse(c->text, &value), TSR_ERR_INVALID, c->message);
}

static const struct integer_case {
    const char *text;
    int64_t want;
    const char *message;
} integers[] = {
    {"9223372036854775807", INT64_MAX, NULL},
    {"-9223372036854775808", INT64_MIN, NULL},
    {"4096.0", 4096, NULL},
    {"-1E+6", -1000000, NULL},
    {"9223372036854775808", 0, "found 9223372036854775808"},
    {"18446744073709551616", 0, "fits 64 bits"},
    {"9007199254740993.0", 0, "expected an integer"},
    {"1.5", 0, "found 1.5"},
    {"1e999", 0, "overflow"},
    {"'12'", 0, "found \"12\""},
    {"null", 0, "found null"},
    {"[1]", 0, "found an array"},
};

static void check_integer(void **state)
{
    const struct integer_case *c = *state;
    tsri_json value = parse(c->text);
    int64_t got = 0;
    tsr_status status = tsri_json_integer(&value, INT64_MIN, INT64_MAX, &got);
    if (c->message)
        assert_refused(status, TSR_ERR_INVALID, c->message);
    else
        assert_ok(status);
    assert_true(got == c->want);
}

static void unsigned_integers_reach_64_bits(void **state)
{
    (void)state;
    uint64_t got = 0;
    tsri_json value = parse("18446744073709551615");
    assert_ok(tsri_json_unsigned(&value, &got));
    assert_true(got == UINT64_MAX);
    value = parse("-1");
    assert_refused(tsri_json_unsigned(&value, &got), TSR_ERR_INVALID, "found -1");
}

static void members_know_their_line_and_path(void **state)
{
    (void)state;
    static const char *const keys[] = {"outer", "other"};
    tsri_json members[2];
    tsri_json object = parse("\xef\xbb\xbf\r\n{'OU\\u0054er ':\r\n{'inner':\n\n['],{', 2]}}");
    assert_ok(tsri_json_members(&object, 2, keys, members));
    assert_refused(tsri_json_expect(&members[1], TSRI_JSON_ARRAY), TSR_ERR_INVALID,
                   "f:2: other: missing; expected an array");
    tsri_json inner = tsri_json_find(&members[0], "inner");
    assert_int_equal(tsri_json_length(&inner), 2);
    assert_refused(tsri_json_expect(&inner, TSRI_JSON_STRING), TSR_ERR_INVALID,
                   "f:5: outer.inner: expected a string");

    object = parse("{'outer': null,\n'Outer': 2}");
    assert_refused(tsri_json_members(&object, 2, keys, members), TSR_ERR_INVALID,
                   "f:2: duplicate key \"Outer\"");
    object = parse("{'outer': 1,\n\n'otter': 2}");
    assert_refused(tsri_json_members(&object, 2, keys, members), TSR_ERR_INVALID,
                   "f:3: unknown key \"otter\"; the keys are outer, other");
}

static void strings_are_written_so_that_they_read_back(void **state)
{
    (void)state;
    tsri_text text = {0};
    tsri_json value;
    char *read;
    json_t *string = tsri_json_new_string("a\"\\\n\xc3\xa9\xf0\x9f\x98\x80 \xff \xc0\x80 \xe2");
    tsri_json_print(&text, "", string, JSON_ENCODE_ANY);
    assert_ok(tsri_json_parse(text.data, text.length, "f", &value));
    assert_ok(tsri_json_string(&value, &read));
    assert_string_equal(read, "a\"\\\n\xc3\xa9\xf0\x9f\x98\x80 \ufffd \ufffd\ufffd \ufffd");
    free(read);
    free(text.data);

    value = parse("'a\\u0000b'");
    assert_refused(tsri_json_string(&value, &read), TSR_ERR_INVALID, "cannot hold \\u0000");
    value = parse("'caf\xe9'");
    assert_refused(tsri_json_string(&value, &read), TSR_ERR_INVALID, "0xe9");
}

/* Run it with LC_ALL=de_DE.UTF-8, or another locale with a decimal comma, too. */
static void reals_are_written_with_a_point(void **state)
{
    (void)state;
    tsri_text text = {0};
    (void)setlocale(LC_NUMERIC, "");
    json_t *object = json_object();
    tsri_json_set(&object, "a", tsri_json_new_number(-2.5));
    tsri_json_set(&object, "b", tsri_json_new_number(1024));
    tsri_json_set(&object, "c", tsri_json_new_number(1.5e22));
    tsri_json_print(&text, "{", object, JSON_COMPACT | JSON_EMBED);
    (void)setlocale(LC_NUMERIC, "C");
    assert_string_equal(text.data, "{\"a\":-2.5,\"b\":1024,\"c\":1.5e22");
    free(text.data);
}

static void a_file_that_cannot_be_read_is_named(void **state)
{
    (void)state;
    char path[] = "/tmp/tessera-json-XXXXXX";
    char *text;
    size_t bytes;
    int descriptor = mkstemp(path);
    assert_int_equal(ftruncate(descriptor, TSRI_JSON_MAX_BYTES + 1), 0);
    close(descriptor);
    tsr_status status = tsri_json_read_file(path, &text, &bytes);
    unlink(path);
    assert_refused(status, TSR_ERR_INVALID, "limit of 256 MiB");
    assert_refused(tsri_json_read_file(path, &text, &bytes), TSR_ERR_SYSTEM, path);
    assert_refused(tsri_json_read_file("/tmp", &text, &bytes), TSR_ERR_SYSTEM, "directory");
    assert_null(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unsigned_integers_reach_64_bits),
        cmocka_unit_test(members_know_their_line_and_path),
        cmocka_unit_test(strings_are_written_so_that_they_read_back),
        cmocka_unit_test(reals_are_written_with_a_point),
        cmocka_unit_test(a_file_that_cannot_be_read_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(malformed, check_malformed) +
           RUN_TABLE(integers, check_integer);
}
