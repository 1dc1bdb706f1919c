/* Reading graphs from case files. */
#include <tessera/cases.h>

#include "base/text.h"
#include "graph/graph.h"
#include "support/allocations.h"
#include "support/layouts.h"
#include "support/table.h"

#define START "{'mesh':[2],'tensors':{'x':{'shape':[4,6]}},"
#define COPY(output, input) "{'output':'" output "','equation':'ij->ij','inputs':['" input "']}"
#define ADD(output, a, b)                                                                          \
    "{'output':'" output "','equation':'ij,ij->ij','inputs':['" a "','" b "']}"
#define WITH_OPERATOR(keys) START "'graph':[\n{'output':'y','inputs':['x']," keys "}]}"
#define WITH_TENSOR(keys) "{'mesh':[2],'graph':[],'tensors':{\n'x':{" keys "}}}"

static const char every_key[] =
    "{'version':3,'name':'all','mesh':[2,2],'names':['dp','tp'],'ranks':[7,6,5,4],'order':[1,0],"
    "'split':'balanced','dtype':'bf16','backward':true,'memory_limit':2.1e10,'why':0,'oracle':{},"
    "'refuse':false,'tensors':{'ids':{'shape':[5],'dtype':'i64','placements':'S0'},"
    "'table':{'shape':'9x6','frozen':true,'placements':{'mesh':[3],'placements':['S1']}},"
    "'W':{'shape':[2,3],'placements':'any'},'w':{'shape':[],'placements':null}},'graph':["
    "{'output':'top','equation':'bhe,he->b','inputs':['heads','W'],'reduction':'max',"
    "'combine':'sum','whole':'b','flops':1e3,'dtype':'f32'},"
    "{'output':'heads','equation':'b(he)->bhe','inputs':['r\\u00e9'],'sizes':{'e':3},'cuts':'-h'},"
    "{'output':'r\\u00e9','equation':'b,vd->bd','inputs':['ids','table'],'index':'v'}],"
    "'wanted':{'top':['R','S0'],'heads':{'placements':['S0'],'split':'chunk'},'W':null}}";

static tsr_case_file *file_of(const char *text)
{
    tsr_case_file *file;
    assert_ok(tsr_case_file_from_text(requoted(text), strlen(text), "f", &file));
    return file;
}

static const tsr_graph *graph_of(const tsr_case_file *file)
{
    const tsr_case *c = tsr_case_file_at(file, 0);
    if (c->error)
        fail_msg("%s", c->error);
    assert_true(!c->move.from && !c->layout && !c->einsums);
    return c->graph;
}

static void reads_every_key(void **state)
{
    (void)state;
    tsr_case_file *file = file_of(every_key);
    const tsr_graph *graph = graph_of(file);
    assert_int_equal(tsr_case_file_at(file, 0)->memory_limit, 21000000000);
    assert_true(graph->backward && graph->split == TSR_SPLIT_BALANCED && graph->order[0] == 1);
    assert_string_equal(tsr_mesh_axis_name(graph->mesh, 1), "tp");
    assert_int_equal(tsr_mesh_rank(graph->mesh, 0), 7);

    assert_int_equal(graph->count, 7);
    tsri_node *const *nodes = graph->nodes;
    const tsri_node *ids = nodes[0];
    const tsri_node *table = nodes[1];
    assert_true(ids->dtype == TSR_I64 && table->dtype == TSR_BF16);
    assert_true(tsr_mesh_equal(tsr_layout_mesh(ids->given), graph->mesh));
    assert_int_equal(tsr_layout_split(ids->given), TSR_SPLIT_BALANCED);
    assert_text("[S1] on 3", tsr_layout_to_text, table->given);
    assert_true(!table->is_differentiable && nodes[2]->is_differentiable);
    assert_true(!nodes[2]->given && !nodes[2]->wanted && !nodes[3]->given);

    const tsri_node *heads = nodes[5];
    const tsri_node *top = nodes[6];
    assert_string_equal(nodes[4]->name, "r\xc3\xa9");
    assert_int_equal(nodes[4]->op.equation.index, tsri_label_of_letter('v'));
    assert_memory_equal(tsr_layout_shape(heads->shape), ((const int64_t[]){5, 2, 3}), 24);
    assert_true(heads->cuts[0] == TSRI_UNLABELLED && heads->cuts[1] == tsri_label_of_letter('h'));
    assert_int_equal(tsr_layout_split(heads->wanted), TSR_SPLIT_CHUNK);
    assert_true(top->dtype == TSR_F32 && top->flops == 1000);
    assert_true(top->op.einsum.reduction == TSR_MAX && top->op.einsum.combine == TSR_COMBINE_SUM);
    assert_false(tsri_labels_have(top->op.equation.cuttable, tsri_label_of_letter('b')));
    assert_int_equal(tsr_layout_placements(top->wanted)[1].kind, TSR_SHARD);
    tsr_case_file_destroy(file);
}

static void has_defaults(void **state)
{
    (void)state;
    tsr_case_file *file = file_of(START "'graph':[]}\n" START "'graph':[],'memory_limit':'2 GiB'}");
    const tsr_graph *graph = graph_of(file);
    assert_true(!graph->backward && graph->nodes[0]->dtype == TSR_F32);
    assert_int_equal(tsr_case_file_at(file, 0)->memory_limit, 0);
    assert_int_equal(tsr_case_file_at(file, 1)->memory_limit, 1ULL << 31);
    tsr_case_file_destroy(file);
}

static const struct ordering {
    const char *name;
    const char *operators;
    const char *want; /* The results, whose names are one letter. */
} orderings[] = {
    {"a valid order is kept",
     COPY("c", "x") "," COPY("d", "c") "," COPY("a", "x") "," ADD("b", "a", "d"), "cdab"},
    {"reversed", COPY("c", "b") "," COPY("b", "a") "," COPY("a", "x"), "abc"},
    {"a late one comes just before its first use",
     COPY("a", "x") "," ADD("b", "a", "d") "," COPY("c", "d") "," COPY("d", "x"), "adbc"},
    {"a diamond is no cycle",
     ADD("d", "b", "c") "," ADD("c", "a", "a") "," COPY("b", "a") "," COPY("a", "x"), "abcd"},
};

static void check_ordering(void **state)
{
    const struct ordering *row = *state;
    char text[512];
    (void)snprintf(text, sizeof text, START "'graph':[%s]}", row->operators);
    tsr_case_file *file = file_of(text);
    const tsr_graph *graph = graph_of(file);
    char names[8] = "";
    for (int i = 1; i < graph->count; i++)
        names[i - 1] = graph->nodes[i]->name[0];
    assert_string_equal(names, row->want);
    tsr_case_file_destroy(file);
}

static const struct refusal {
    const char *message;
    const char *text;
} refusals[] = {
    {"f:3: graph: operator \"b\": a cycle: it needs its own result, through \"d\", \"c\"", START
     "'graph':[\n" COPY("a", "b") ",\n" ADD("b", "x", "d") ",\n" COPY("c", "b") "," COPY("d",
                                                                                         "c") "]}"},
    {"f:1: graph: operator \"a\": a cycle: it needs its own result",
     START "'graph':[" COPY("a", "a") "]}"},
    {"f:2: graph: operator \"a\": no tensor is named \"X\"",
     START "'graph':[" COPY("b", "a") ",\n" COPY("a", "X") "]}"},
    {"f:1: graph.output: two tensors are named \"x\"", START "'graph':[" COPY("x", "x") "]}"},
    {"f:2: graph.output: two tensors are named \"a\"",
     START "'graph':[" COPY("a", "x") ",\n" COPY("a", "a") "]}"},
    {"f:1: tensors: two tensors are named \"x\"",
     "{'mesh':[2],'graph':[],'tensors':{'x':{'shape':[]},'x':{'shape':[]}}}"},
    {"f:1: graph: operator \"\": its name is empty", START "'graph':[" COPY("", "x") "]}"},
    {"graph.output: missing; expected a string (operator 2 of the list)",
     START "'graph':[" COPY("a", "x") ",{}]}"},
    {"graph: expected an object, found 3 (operator 1 of the list)", START "'graph':[3]}"},
    {"f:2: graph.equation: missing; expected a string (operator \"y\")",
     WITH_OPERATOR("'whole':'i'")},
    {"f:2: graph: unknown key \"size\"", WITH_OPERATOR("'size':{}")},
    {"f:2: graph: operator \"y\": \"i,j\" has 2 inputs, but 1 is named",
     WITH_OPERATOR("'equation':'i,j'")},
    {"operator \"y\": \"i(he)->ihe\": dimension 1 of input 0 has length 6",
     WITH_OPERATOR("'equation':'i(he)->ihe','sizes':{'e':4}")},
    {"graph.sizes: a label is one letter, not \"he\"",
     WITH_OPERATOR("'equation':'ij','sizes':{'he':6}")},
    {"graph.sizes: duplicate key \"j\"", WITH_OPERATOR("'equation':'ij','sizes':{'j':6,'j':6}")},
    {"graph.sizes: expected an integer from 0", WITH_OPERATOR("'equation':'ij','sizes':{'j':-6}")},
    {"graph.whole: expected a string, found an array",
     WITH_OPERATOR("'equation':'ij','whole':['j']")},
    {"operator \"y\": flops is -1", WITH_OPERATOR("'equation':'ij','flops':-1")},
    {"quotient or other (operator \"y\")", WITH_OPERATOR("'equation':'ij','combine':'relu'")},
    {"graph.inputs: 9 names; the limit is 8",
     START "'graph':[{'output':'y','equation':'','inputs':[1,2,3,4,5,6,7,8,9]}]}"},
    {"f:2: tensors.shape: missing; expected an array (tensor \"x\")", WITH_TENSOR("")},
    {"f:2: tensors: unknown key \"placement\"", WITH_TENSOR("'shape':[4],'placement':['S0']")},
    {"f:2: tensors.placements: mesh axis 0: cannot shard dimension 1",
     WITH_TENSOR("'shape':[4],'placements':['S1']")},
    {"f:2: tensors.frozen: expected true or false", WITH_TENSOR("'shape':[4],'frozen':'yes'")},
    {"f:2: wanted: no tensor is named \"y\"", START "'graph':[],'wanted':{\n'y':['R']}}"},
    {"wanted: tensor \"x\" already has", START "'graph':[],'wanted':{'x':['R'],'x':['S0']}}"},
    {"(tensor \"x\")", START "'graph':[],'wanted':{'x':['S2']}}"},
    {"wanted: expected an object, found an array", START "'graph':[],'wanted':['R']}"},
    {"memory_limit: expected an integer, found 1.5", START "'graph':[],'memory_limit':1.5}"},
    {"memory_limit: expected an integer that is not negative",
     START "'graph':[],'memory_limit':-1}"},
    {"f:1: graph: missing; expected an array", START "'name':'n'}"},
    {"f:1: tensors: missing; expected an object", "{'mesh':[2],'graph':[]}"},
    {"f:1: tensors: a graph needs at least one input", "{'mesh':[2],'graph':[],'tensors':{}}"},
    {"f:1: mesh: missing", "{'graph':[],'tensors':{'x':{'shape':[]}}}"},
    {"f:1: unknown key \"equation\"", START "'graph':[],'equation':'i'}"},
    {"f:1: version: this library reads versions 1 to 3, not 4", START "'version':4}"},
};

static void assert_refusal(const tsr_case_file *file, const char *message)
{
    const tsr_case *c = tsr_case_file_at(file, 0);
    assert_true(c->error && !c->graph && !c->memory_limit);
    if (!strstr(c->error, message))
        fail_msg("\"%s\" lacks \"%s\"", c->error, message);
}

static void check_refusal(void **state)
{
    const struct refusal *row = *state;
    char text[512];
    (void)snprintf(text, sizeof text, "%s\n" START "'graph':[]}", row->text);
    tsr_case_file *file = file_of(text);
    assert_refusal(file, row->message);
    assert_non_null(tsr_case_file_at(file, 1)->graph);
    tsr_case_file_destroy(file);
}

/* A chain from t0 to t`length`, listed from its end. t1 is made from t`start`. */
static tsr_case_file *reversed_chain(int length, int start)
{
    tsri_text text = {0};
    tsri_text_add(&text, "{\"mesh\":[2],\"tensors\":{\"t0\":{\"shape\":[4]}},\"graph\":[");
    for (int i = length; i > 0; i--)
        tsri_text_add(&text, "{\"output\":\"t%d\",\"equation\":\"i\",\"inputs\":[\"t%d\"]}%s", i,
                      i > 1 ? i - 1 : start, i > 1 ? "," : "]}");
    tsr_case_file *file;
    assert_ok(tsr_case_file_from_text(text.data, strlen(text.data), "f", &file));
    tsr_text_free(text.data);
    return file;
}

static void reads_the_largest_graph_and_no_more(void **state)
{
    (void)state;
    const int longest = TSR_MAX_GRAPH_TENSORS - 1;
    tsr_case_file *file = reversed_chain(longest, 0);
    assert_string_equal(graph_of(file)->nodes[longest]->name, "t32767");
    tsr_case_file_destroy(file);
    file = reversed_chain(longest + 1, 0);
    assert_refusal(file, "graph: 32769 inputs and operators; the limit is 32768");
    tsr_case_file_destroy(file);
    file = reversed_chain(longest, longest);
    assert_refusal(file, "\"t32762\", \"t32761\" and 32760 more");
    tsr_case_file_destroy(file);
}

static tsr_status read_text(void *text)
{
    tsr_case_file *file;
    tsr_status status = tsr_case_file_from_text(requoted(text), strlen(text), NULL, &file);
    if (status == TSR_OK)
        assert_int_equal(!tsr_case_file_at(file, 0)->error, text == every_key);
    tsr_case_file_destroy(file);
    return status;
}

static void survives_failed_allocations(void **state)
{
    (void)state;
    assert_survives_each_failed_allocation(read_text, (char *)every_key);
    assert_survives_each_failed_allocation(read_text, (char *)refusals[0].text);
    assert_survives_each_failed_allocation(read_text, START "'graph':[{'output':'\\u00e9'}]}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(reads_every_key),
                                       cmocka_unit_test(has_defaults),
                                       cmocka_unit_test(reads_the_largest_graph_and_no_more),
                                       cmocka_unit_test(survives_failed_allocations)};
    return RUN_TABLE(orderings, check_ordering) + RUN_TABLE(refusals, check_refusal) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
