#include <tessera/cases.h>

#include "support/layouts.h"
#include "support/table.h"

#define LAYOUTS "'src':{'mesh':[2],'placements':['P(max)']},'dst':{'mesh':[2],'placements':['S1']}"
#define GOOD "{'name':'w','shape':[8,4],'dtype':'bf16'," LAYOUTS "}"

static tsr_status try_file(const char *text, tsr_case_file **file)
{
    return tsr_case_file_from_text(requoted(text), strlen(text), "f", file);
}

static tsr_case_file *file_of(const char *text, size_t count)
{
    tsr_case_file *file;
    assert_ok(try_file(text, &file));
    assert_int_equal(tsr_case_file_count(file), count);
    assert_null(tsr_case_file_at(file, count));
    return file;
}

static void assert_good(const tsr_case *c, int line)
{
    if (c->error)
        fail_msg("%s", c->error);
    assert_string_equal(c->name, "w");
    assert_int_equal(c->line, line);
    assert_true(c->move.dtype == TSR_BF16 && c->move.to_dtype == TSR_DTYPE_NONE);
    assert_memory_equal(tsr_layout_shape(c->move.to), ((const int64_t[]){8, 4}), 16);
    assert_text("[P(max)] on 2", tsr_layout_to_text, c->move.from);
    assert_text("[S1] on 2", tsr_layout_to_text, c->move.to);
    assert_true(!c->layout && !c->input);
}

static const struct saved {
    const char *name;
    const char *text;
    size_t count;
    int last_line;
} saved_forms[] = {
    {"one object", GOOD, 1, 1},
    {"lines", GOOD "\n" GOOD "\n", 2, 2},
    {"BOM, CRLF and blank lines", "\xef\xbb\xbf" GOOD "\r\n\r\n \t\r\n" GOOD "\r\n\r\n", 2, 4},
    {"joined files", "\xef\xbb\xbf" GOOD "\n\xef\xbb\xbf" GOOD, 2, 2},
    {"array", "[\n  " GOOD ",\n  " GOOD "\n]\n", 2, 3},
    {"pretty-printed",
     "{\n 'name': 'w',\n 'shape': [\n  8,\n  4\n ],\n 'dtype': 'bf16',\n " LAYOUTS "\n}\n" GOOD, 2,
     10},
    {"other spellings",
     "{'Name':'w','SHAPE':[8.0,4],'DType':' BFloat16','Src':{'Mesh':[2],'Placements':['p ( MAX "
     ")']},"
     "'dst':{'mesh':[2],'placements':[{'Shard':-1}],'Split':'CHUNK','ranks':null}}",
     1, 1},
    {"printed forms",
     "{'name':'w','shape':'torch.Size([8, 4])','dtype':'torch.bfloat16','src':{'mesh':'(2,)',"
     "'placements':'(Partial(max),)','order':'0'},'dst':{'mesh':'2','ranks':'0-1','placements':'S1'"
     "}}",
     1, 1},
    {"answers",
     "{'name':'w','shape':[8,4],'dtype':'bf16','boxes':[],'floor':1e30,'peers':{'a':{}},'ops':[],"
     "'global':[18446744073709551615],'refuse':true,'why':'}','oracle':'jax'," LAYOUTS "}",
     1, 1},
};

static void check_saved(void **state)
{
    const struct saved *c = *state;
    tsr_case_file *file = file_of(c->text, c->count);
    assert_good(tsr_case_file_at(file, c->count - 1), c->last_line);
    assert_null(tsr_case_file_at(file, 0)->error);
    assert_null(tsr_case_file_plan_opts(file));
    tsr_case_file_destroy(file);
}

static const struct bad_case {
    const char *message;
    const char *name;
    const char *text;
} bad_cases[] = {
    {"f:2: unknown key \"shap\"", "x", "{'shap':[4],'name':'x'}"},
    {"f:2: duplicate key \"Shape\"", "x", "{'name':'x','shape':[4],'Shape':[4]}"},
    {"f:2: shape: missing", "case-2", "{'name':''," LAYOUTS "}"},
    {"f:2: name: expected a string, found 7", "case-2", "{'name':7}"},
    {"f:2: shape: expected an integer from 0", "case-2", "{'shape':[-4]}"},
    {"f:2: shape: the tensor's size overflows", "case-2", "{'shape':[1e15,1e15]}"},
    {"f:2: dst_dtype: unknown dtype \"real\"", "case-2", "{'shape':[],'dst_dtype':'real'}"},
    {"f:2: shape: \"128,256x4,096\" mixes separators", "case-2", "{'shape':'128,256x4,096'}"},
    {"f:2: malformed JSON", "case-2", "{'shape':[4,096]}"},
    {"f:2: src.mesh: \"1,024\" has a number with a leading zero", "case-2",
     "{'shape':[],'src':{'mesh':'1,024'}}"},
    {"f:2: src.ranks: a list of 2 for mesh axis 0, of size 3", "case-2",
     "{'shape':[],'src':{'mesh':[3,2],'ranks':[[0,1,2],[3,4,5]]}}"},
    {"f:2: src.ranks: expected an array", "case-2",
     "{'shape':[],'src':{'mesh':[2,1],'ranks':[[0],1]}}"},
    {"f:2: src.placements: 2 given for a mesh with 1 axis", "case-2",
     "{'shape':[],'src':{'mesh':[3],'placements':'R,R'}}"},
    {"f:2: a case needs \"src\" and \"dst\"", "case-2", "{'shape':[]}"},
    {"f:2: dst: missing", "case-2", "{'shape':[],'src':{'mesh':[1]}}"},
    {"f:2: dst.placements: mesh axis 0: cannot shard dimension 1", "case-2",
     "{'shape':[4]," LAYOUTS "}"},
    {"f:2: input: expected an array", "case-2", "{'shape':[4,4],'input':3," LAYOUTS "}"},
    {"f:2: version: this library reads versions 1 to 3, not 4", "case-2",
     "{'later':0,'version':4}"},
    {"f:2: expected an object, found 12", "case-2", "12"},
    {"f:2: malformed JSON: expected a value, found `# note`", "case-2", "# note"},
    {"f:2: malformed JSON: the value that starts here is not closed", "case-2", "{'shape':[4"},
    {"f:2: malformed JSON: the value that starts here", "case-2", "{'src':"},
    {"f:2: malformed JSON: expected a closing quote", "case-2", "{'name':'x"},
};

static void check_bad_case(void **state)
{
    const struct bad_case *c = *state;
    char text[1024];
    (void)snprintf(text, sizeof text, GOOD "\n%s\n" GOOD "\n", c->text);
    tsr_case_file *file = file_of(text, 3);
    const tsr_case *bad = tsr_case_file_at(file, 1);
    if (!bad->error || !strstr(bad->error, c->message))
        fail_msg("the error is \"%s\"", bad->error ? bad->error : "");
    assert_string_equal(bad->name, c->name);
    assert_true(!bad->move.from && !bad->move.to && !bad->layout && !bad->input);
    assert_good(tsr_case_file_at(file, 0), 1);
    assert_good(tsr_case_file_at(file, 2), 3);
    tsr_case_file_destroy(file);
}

static const struct bad_file {
    const char *message;
    const char *text;
} bad_files[] = {
    {"f has no cases", "\xef\xbb\xbf\r\n[]"},
    {"f:3: malformed JSON: expected ',' or ']'", "[\n" GOOD "\n" GOOD "\n]"},
    {"f:2: a stored plan must be alone", GOOD "\n{'moves':[]}"},
    {"f:1: a stored plan must be alone", "{'moves':[]}\n" GOOD},
    {"f:1: malformed JSON: expected a value, found `// old", "// old\n{'moves':[]}"},
    {"f:2: malformed JSON: expected a value, found `// old", "{'moves':[]}\n// old"},
    {"f:1: version: this library reads versions 1 to 2, not 3", "{'version':3,'moves':[]}"},
    {"f:1: options: unknown key \"fast\"", "{'moves':[],'options':{'fast':true}}"},
    {"options.nodes: give either", "{'moves':[],'options':{'nodes':[0],'ranks_per_node':1}}"},
    {"case-1 has no \"src\"", "{'moves':[{'shape':[],'layout':{'mesh':[1]}}]}"},
};

static void check_bad_file(void **state)
{
    const struct bad_file *c = *state;
    tsr_case_file *file;
    assert_refused(try_file(c->text, &file), TSR_ERR_INVALID, c->message);
    assert_null(file);
}

static void input_is_kept_as_written(void **state)
{
    (void)state;
    tsr_case_file *file = file_of("{'shape':[],'dst_dtype':'u64','layout':{'mesh':[2]},"
                                  "'input': [[18446744073709551615], ['nan']] }",
                                  1);
    const tsr_case *c = tsr_case_file_at(file, 0);
    assert_string_equal(c->input, "[[18446744073709551615], [\"nan\"]]");
    assert_true(c->move.dtype == TSR_F32 && c->move.to_dtype == TSR_U64);
    assert_true(c->layout && !c->move.from && !c->move.name);
    tsr_case_file_destroy(file);
}

static void ranks_may_be_nested_and_sizes_have_units(void **state)
{
    (void)state;
    tsr_case_file *file =
        file_of("{'options':{'scratch_limit':'1.5 KiB'},'moves':[{'shape':[],"
                "'src':{'mesh':[2,3],'ranks':[[5,4,3],[0,1,2]]},'dst':{'mesh':[1]}}]}",
                1);
    assert_text("[R, R] on 2x3, ranks [5, 4, 3, 0, 1, 2]", tsr_layout_to_text,
                tsr_case_file_at(file, 0)->move.from);
    assert_int_equal(tsr_case_file_plan_opts(file)->scratch_limit, 1536);
    tsr_case_file_destroy(file);
}

static void lines_lost_to_a_syntax_error_are_named(void **state)
{
    (void)state;
    tsr_case_file *file = file_of("{\n 'shape': [4]\n 'src': {}\n}\n\n" GOOD, 2);
    assert_string_equal(tsr_case_file_at(file, 0)->error,
                        "f:3: malformed JSON: expected ',' or '}', found `\"src\": {}` "
                        "(lines 1 to 4 are not read)");
    assert_good(tsr_case_file_at(file, 1), 6);
    tsr_case_file_destroy(file);
}

static void too_many_cases_are_refused(void **state)
{
    (void)state;
    size_t bytes = 2 * ((1 << 18) + 1);
    char *text = test_malloc(bytes);
    for (size_t i = 0; i < bytes; i++)
        text[i] = i % 2 ? '\n' : '0';
    tsr_case_file *file;
    assert_refused(tsr_case_file_from_text(text, bytes, "f", &file), TSR_ERR_INVALID,
                   "f:262145: more than the limit of 262144 cases");
    test_free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(input_is_kept_as_written),
        cmocka_unit_test(ranks_may_be_nested_and_sizes_have_units),
        cmocka_unit_test(lines_lost_to_a_syntax_error_are_named),
        cmocka_unit_test(too_many_cases_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(saved_forms, check_saved) +
           RUN_TABLE(bad_cases, check_bad_case) + RUN_TABLE(bad_files, check_bad_file);
}
