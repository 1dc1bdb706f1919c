/* From recorders, through files, to the sentences that name a rank. */
#include "support/test.h"

#include <sys/stat.h>

#include <tessera/trace.h>

#include "base/integer.h"
#include "base/json.h"
#include "support/directory.h"
#include "trace/dump.h"
#include "trace/scenarios.h"

static test_path directory;

static int make_directory(void **state)
{
    (void)state;
    directory = test_make_directory();
    return 0;
}

static int remove_directory(void **state)
{
    (void)state;
    test_remove_directory(directory.text);
    return 0;
}

static void assert_says(const char *report, const char *fragment)
{
    if (fragment && !strstr(report, fragment))
        fail_msg("no \"%s\" in:\n%s", fragment, report);
}

static void assert_report(const char *culprits, const char *first, const char *second)
{
    tsr_trace *trace;
    char *text;
    char *json;
    assert_ok(tsr_trace_load(directory.text, &trace));
    assert_ok(tsr_trace_to_text(trace, &text));
    assert_ok(tsr_trace_to_json(trace, &json));
    assert_says(text, first);
    assert_says(text, second);
    char expected[64];
    (void)snprintf(expected, sizeof expected, "\"culprits\": %s,", culprits ? culprits : "[]");
    assert_says(json, expected);
    assert_int_equal(tsr_trace_finding_count(trace) > 0, culprits != NULL);
    tsr_text_free(text);
    tsr_text_free(json);
    tsr_trace_destroy(trace);
}

/* The smallest ring is shorter than an exchange. */
static void check_scenario(void **state)
{
    const scenario *played = *state;
    static const int rings[] = {0, 11, 6};
    for (size_t i = 0; i < TSRI_COUNT(rings); i++) {
        assert_ok(scenario_dump(played, rings[i], directory.text));
        assert_report(played->culprits, played->sentences[0], played->sentences[1]);
    }
}

static const scenario *named(const char *name)
{
    const scenario *at = scenarios;
    while (strcmp(at->name, name) != 0)
        at++;
    return at;
}

static void an_earlier_jobs_dump_is_set_aside(void **state)
{
    (void)state;
    assert_ok(scenario_dump(named("healthy"), 0, directory.text));
    assert_ok(scenario_dump(named("chain_to_killed_rank"), 0, directory.text));
    assert_report("[3]", "rank 3 held up", "ranks 1, 3 left a dump in an earlier job");
}

static struct edit {
    const char *name;
    const char *old;
    const char *new;       /* NULL cuts the file short there. */
    const char *complaint; /* NULL if it must read as before. */
} edits[] = {
    {"byte-order mark", "{\"trace_version", "\xef\xbb\xbf{\"trace_version", NULL},
    {"CRLF and blank lines", "\n", "\r\n\r\n", NULL},
    {"pretty-printed", ", \"", ",\n\t\"", NULL},
    {"a key in capitals", "\"collective_seq_id\"", "\"Collective_Seq_ID\"", NULL},
    {"a value in capitals", "tessera:all_reduce", "TESSERA:ALL_REDUCE", NULL},
    {"another name for a dtype", "\"Float\"", "\"float32\"", NULL},
    {"a status as a number", "\"10\"", "10", NULL},
    {"cut short", "\"op_id\": 3", NULL, "rank_1.json:1: malformed JSON"},
    {"empty", "{", NULL, "rank_1.json:1: there is no JSON value"},
    {"unknown key", "\"op_id\"", "\"opid\"", "rank_1.json:7: entries: unknown key \"opid\""},
    {"unknown operation", ":all_gather", ":gossip",
     ":8: entries.profiling_name: unknown operation"},
    {"unknown group", "[\"0\",", "[\"f00\",", "entries.process_group: pg_config has no such group"},
    {"no such peer", "\"peer\": 0", "\"peer\": 4", "entries.peer: expected an integer from 0 to 3"},
    {"state against times", "\"completed\"", "\"started\"", "but the entry's times say"},
    {"later version", "\"trace_version\": 1", "\"trace_version\": 2", "reads version 1, not 2"},
    {"another rank's", "\"rank\": 1, \"world", "\"rank\": 3, \"world", "holds the dump of rank 3"},
    {"deep nesting", "[[", "[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "nested deeper"},
};

/* Damage to a bystander's dump is reported, and the culprit is still found. */
static void check_edit(void **state)
{
    const struct edit *edit = *state;
    assert_ok(scenario_dump(named("skipped_collective"), 0, directory.text));
    test_path path = test_join(directory.text, "rank_1.json");
    char *text;
    size_t length;
    assert_ok(tsri_json_read_file(path.text, &text, &length));
    size_t old = strlen(edit->old);
    assert_non_null(memmem(text, length, edit->old, old));
    FILE *file = fopen(path.text, "w");
    assert_non_null(file);
    for (size_t i = 0; i < length;) {
        bool found = length - i >= old && memcmp(text + i, edit->old, old) == 0;
        if (found && !edit->new)
            break;
        assert_true((found ? fputs(edit->new, file) : fputc(text[i], file)) >= 0);
        i += found ? old : 1;
    }
    assert_int_equal(fclose(file), 0);
    free(text);
    if (edit->complaint)
        assert_report("[2]", "rank 1 left a dump that cannot be read", edit->complaint);
    else
        assert_report("[2]", "Dumps from 4 of 4 ranks", "ranks 0, 1, 3 waited for rank 2");
}

static void any_message_survives(void **state)
{
    (void)state;
    tsri_recorder recorder;
    assert_ok(tsri_recorder_init(&recorder, 0, 1, 0, 1));
    tsri_record_failure(&recorder, TSR_ERR_SYSTEM, "\"w\\1\"\n\xc3\xa9 \xc3", 0, NULL);
    assert_ok(tsri_recorder_dump(&recorder, directory.text));
    assert_report("[0]", "\"w\\1\" \xc3\xa9 \xef\xbf\xbd", NULL);
    tsri_recorder_finish(&recorder);
}

static void bad_paths_are_refused(void **state)
{
    (void)state;
    tsr_trace *trace;
    test_path nested = test_join(directory.text, "a/b/");
    assert_refused(tsr_trace_load(nested.text, &trace), TSR_ERR_SYSTEM, "a/b/: No such file");
    assert_refused(tsr_trace_load(directory.text, &trace), TSR_ERR_INVALID, "no file named");
    assert_int_equal(mkfifo(test_join(directory.text, "rank_0.json").text, 0600), 0);
    assert_refused(tsr_trace_load(directory.text, &trace), TSR_ERR_INVALID, "not a regular file");
    assert_null(trace);

    assert_ok(scenario_dump(scenarios, 0, nested.text));
    assert_refused(scenario_dump(scenarios, 0, test_join(nested.text, "rank_0.json").text),
                   TSR_ERR_SYSTEM, "Not a directory");
    assert_ok(tsr_trace_load(nested.text, &trace));
    assert_refused(tsr_trace_write_timeline(trace, nested.text), TSR_ERR_SYSTEM, "Is a directory");
    tsr_trace_destroy(trace);
}

int main(void)
{
    struct CMUnitTest tests[64] = {
        cmocka_unit_test(an_earlier_jobs_dump_is_set_aside),
        cmocka_unit_test(any_message_survives),
        cmocka_unit_test(bad_paths_are_refused),
    };
    size_t count = 3;
    for (size_t i = 0; i < scenario_count; i++)
        tests[count++] = (struct CMUnitTest){scenarios[i].name, check_scenario, NULL, NULL,
                                             (void *)&scenarios[i]};
    for (size_t i = 0; i < TSRI_COUNT(edits); i++)
        tests[count++] = (struct CMUnitTest){edits[i].name, check_edit, NULL, NULL, &edits[i]};
    for (size_t i = 0; i < count; i++) {
        tests[i].setup_func = make_directory;
        tests[i].teardown_func = remove_directory;
    }
    return _cmocka_run_group_tests("analyser", tests, count, NULL, NULL);
}
