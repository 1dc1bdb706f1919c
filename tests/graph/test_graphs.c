/* Graphs whose best layouts are known, and graphs that are refused. */
#include <math.h>

#include "base/status.h"
#include "base/text.h"
#include "einsum/cases.h"
#include "support/allocations.h"
#include "support/layouts.h"
#include "support/table.h"

#define TENSOR(name, shape) "'" name "': {'shape': [" shape "]}"
#define PLACED(name, shape, placements)                                                            \
    "'" name "': {'shape': [" shape "], 'placements': [" placements "]}"
#define IDS(name, shape) "'" name "': {'shape': [" shape "], 'dtype': 'i64', 'placements': []}"
#define OP(output, equation, rest)                                                                 \
    "{'output': '" output "', 'equation': '" equation "', 'inputs': " rest "}"
#define GRAPH(mesh, tensors, operators)                                                            \
    "'mesh': [" mesh "], 'tensors': {" tensors "}, 'graph': [" operators "]"
#define OTHER ", 'combine': 'other'"
#define SUM ", 'combine': 'sum'"

// clang-format off
#define MLP(tokens)                                                                                \
    GRAPH("8", PLACED("x", tokens ",8192", "'S0'") "," TENSOR("u", "8192,28672") ","               \
               TENSOR("v", "28672,8192"),                                                          \
          OP("h", "bd,df->bf", "['x','u']") "," OP("a", "bf->bf", "['h']" OTHER) ","               \
          OP("y", "bf,fd->bd", "['a','v']")) ", 'wanted': {'y': ['S0']}, 'backward': true"

/* A plan is the free inputs' placements, then the moves that communicate. A gradient has a prime. */
static const struct known {
    const char *name;
    const char *members;
    const char *plan;
} known[] = {
    {"a Partial input is reduced before a large product",
     GRAPH("8", PLACED("x", "4096,8192", "'P'") "," PLACED("w", "8192,8192", "'S1'"),
           OP("y", "bd,dn->bn", "['x','w']")) ", 'wanted': {'y': ['S1']}",
     "x:P>R"},
    {"few tokens give tensor parallelism", MLP("4096"),
     "u=S1 v=S0 x:S0>R y:P>S0 y':S0>R x':P>S0"},
    {"many tokens give data parallelism", MLP("262144"), "u=R v=R v':P>R u':P>R"},
    {"a limit gives FSDP, and the last weight stays gathered", MLP("262144") ", 'memory_limit': 18000000000",
     "u=S0 v=S0 u:S0>R v:S0>R v':P>S0 u:S0>R u':P>S0"},
    {"a copy is made once, and terms of a gradient are reduced once",
     GRAPH("4", PLACED("x", "512,4096", "'S0'") "," PLACED("q", "4096,8192", "'S1'") ","
                PLACED("k", "4096,8192", "'S1'"),
           OP("a", "bd,dn->bn", "['x','q']") "," OP("b", "bd,dn->bn", "['x','k']"))
         ", 'backward': true",
     "x:S0>R x':P>S0"},
    {"terms of a gradient pass through views to meet",
     GRAPH("4", PLACED("x", "4096,512", "") "," PLACED("q", "4096,8192", "'S1'"),
           OP("s", "db->bd", "['x']") "," OP("t", "db->bd", "['x']") ","
           OP("a", "bd,dn->bn", "['s','q']") "," OP("b", "bd,dn->bn", "['t','q']"))
         ", 'backward': true",
     "x':P>R"},
    {"terms that meet are added first",
     GRAPH("4", PLACED("a", "512,4096", "'P'") "," PLACED("b", "512,4096", "'P'"),
           OP("y", "ij,ij->ij", "['a','b']" SUM)) ", 'wanted': {'y': ['R']}",
     "y:P>R"},
    {"terms are not cast to integers",
     GRAPH("4", PLACED("a", "512,4096", "'P'"), OP("y", "ij->ij", "['a'], 'dtype': 'i8'"))
         ", 'wanted': {'y': ['S0']}",
     "a:P>S0"},
    {"a frozen weight has no gradient to reduce",
     GRAPH("4", PLACED("x", "8192,64", "'S0'") ", 'w': {'shape': [64,64], 'frozen': true}",
           OP("y", "bd,dn->bn", "['x','w']")) ", 'backward': true",
     "w=R"},
    {"a cut vocabulary gives Partial",
     GRAPH("8", IDS("i", "4096") "," PLACED("t", "128256,8192", "'S0'"),
           OP("y", "b,vd->bd", "['i','t'], 'index': 'v'")) ", 'wanted': {'y': ['R']}",
     "y:P>R"},
    {"a whole label is not cut",
     GRAPH("8", PLACED("x", "4096,8192", "'S1'"),
           OP("y", "bd->bd", "['x'], 'whole': 'd'" OTHER)) ", 'wanted': {'y': ['S1']}",
     "x:S1>S0 y:S0>S1"},
    {"heads that the ranks divide need no move",
     GRAPH("8", PLACED("x", "4096,8192", "'S1'"),
           OP("y", "b(he)->bhe", "['x'], 'sizes': {'e': 128}")) ", 'wanted': {'y': ['S1']}",
     ""},
    {"a weight is cut into whole heads",
     GRAPH("4", PLACED("x", "64,768", "") "," TENSOR("w", "768,640"),
           OP("q", "bd,dn->bn", "['x','w']") "," OP("y", "b(he)->bhe", "['q'], 'sizes': {'e': 64}"))
         ", 'wanted': {'y': ['S1']}",
     "w=S1(block=64)"},
    {"a minor label is cut in sections",
     GRAPH("4", TENSOR("x", "64,768"), OP("y", "b(he)->bhe", "['x'], 'sizes': {'h': 3}"))
         ", 'wanted': {'y': ['S2']}",
     "x=S1(split_factor=3)"},
    {"a fused weight is cut part by part",
     GRAPH("4", PLACED("x", "64,768", "") "," TENSOR("w", "768,1024"),
           OP("f", "bd,dn->bn", "['x','w']") ","
           OP("q", "b(q+k)->bq", "['f'], 'sizes': {'k': 256}") ","
           OP("k", "b(q+k)->bk", "['f'], 'sizes': {'k': 256}"))
         ", 'wanted': {'q': ['S1'], 'k': ['S1']}",
     "w=S1(sections=[768,256])"},
    {"a fused weight is cut into whole heads",
     GRAPH("4", PLACED("x", "64,768", "") "," TENSOR("w", "768,1280"),
           OP("f", "bd,dn->bn", "['x','w']") ","
           OP("q", "b(q+k)->bq", "['f'], 'sizes': {'k': 640}") ","
           OP("k", "b(q+k)->bk", "['f'], 'sizes': {'k': 640}") ","
           OP("Q", "b(he)->bhe", "['q'], 'sizes': {'e': 64}") ","
           OP("K", "b(he)->bhe", "['k'], 'sizes': {'e': 64}"))
         ", 'wanted': {'Q': ['S1'], 'K': ['S1']}",
     "w=S1(sections=[640,640],block=64)"},
    {"ranks share a KV head, and add up its gradient",
     GRAPH("8", PLACED("x", "4096,64", "") "," TENSOR("w", "64,256") ","
                PLACED("q", "4096,32,128", "'S1'"),
           OP("k", "sd,d(ge)->sge", "['x','w'], 'sizes': {'e': 128}") ","
           OP("r", "sge->s(gr)e", "['k'], 'sizes': {'r': 16}") ","
           OP("y", "she,the,the->she", "['q','r','r'], 'whole': 'te'" OTHER))
         ", 'wanted': {'y': ['S1']}, 'backward': true",
     "w=S1(block=128,repeat) x':P>R w':S1(block=128),P>S1(block=128,repeat)"},
    {"a frozen maximum is cut with the vocabulary",
     GRAPH("8", PLACED("x", "4096,128256", "'S1'"),
           OP("m", "bv->b", "['x'], 'reduction': 'max', 'frozen': true") ","
           OP("y", "bv,b->b", "['x','m']" OTHER)) ", 'wanted': {'y': []}, 'backward': true",
     "m:P(max)>R y:P>R"},
    {"a fused cut is carried back from the result",
     GRAPH("2", TENSOR("x", "4096,64"), OP("y", "sd->sd", "['x']" OTHER))
         ", 'wanted': {'y': [{'shard': 0, 'zigzag': true}]}",
     "x=S0(zigzag)"},
    {"cuts are obeyed",
     GRAPH("2,2", TENSOR("x", "8,8") "," TENSOR("w", "8,8"),
           OP("y", "bd,dn->bn", "['x','w'], 'cuts': 'd-'")) ", 'wanted': {'y': []}",
     "x=S1,R w=S0,R y:P,R>R,R"},
};

#define ONE(tensors, equation, rest) GRAPH("2", tensors, OP("y", equation, rest))
#define X(shape) TENSOR("x", shape)
#define W(shape) "," TENSOR("w", shape)

/* The lines of the manual, each with the shape of its result. */
static const struct line {
    const char *name;
    const char *members;
    int64_t shape[TSR_MAX_DIMS];
} lines[] = {
    {"split into heads", ONE(X("2,3,20"), "bs(he)->bshe", "['x'], 'sizes': {'e': 4}"), {2, 3, 5, 4}},
    {"merge heads", ONE(X("2,3,5,4"), "bshe->bs(he)", "['x']"), {2, 3, 20}},
    {"grouped heads", ONE(X("2,3,7") W("7,40"), "bsd,d(gre)->bsgre",
                          "['x','w'], 'sizes': {'r': 2, 'e': 4}"), {2, 3, 5, 2, 4}},
    {"repeat", ONE(X("2,3,5,4"), "bgse->b(gr)se", "['x'], 'sizes': {'r': 2}"), {2, 6, 5, 4}},
    {"attention", ONE(X("2,3,5,4") W("2,3,7,4"), "bhse,bhte,bhte->bhse",
                      "['x','w','w'], 'whole': 'te'" OTHER), {2, 3, 5, 4}},
    {"embedding", ONE(IDS("x", "2,3") W("9,4"), "bs,vd->bsd", "['x','w'], 'index': 'v'"), {2, 3, 4}},
    {"pick", ONE(IDS("x", "2") W("2,9"), "b,bv->b", "['x','w'], 'index': 'v'"), {2}},
    {"scatter", ONE(IDS("x", "2") W("2,4"), "b,bd->vd",
                    "['x','w'], 'index': 'v', 'sizes': {'v': 9}"), {9, 4}},
    {"concatenate", ONE(X("2,3") W("2,4"), "bm,bn->b(m+n)", "['x','w']"), {2, 7}},
    {"split", ONE(X("2,9"), "b(q+k+v)->bk", "['x'], 'sizes': {'q': 4, 'v': 2}"), {2, 3}},
    {"split in halves", ONE(X("2,8"), "b(m+m)->bm", "['x']"), {2, 4}},
    {"convolution", ONE(X("2,3,8,8") W("5,3,3,3"), "bchw,ocij->boxy",
                        "['x','w'], 'whole': 'hwijxy', 'sizes': {'x': 4, 'y': 4}, 'flops': 8640"),
     {2, 5, 4, 4}},
    {"top k", ONE(X("2,9"), "bv->bk", "['x'], 'whole': 'vk', 'sizes': {'k': 3}" OTHER), {2, 3}},
    {"one bracket gives another's length", ONE(X("12,6,2"), "(ab)(bc)c->a", "['x']"), {4}},
};

static const struct refusal {
    const char *message;
    const char *members;
} refusals[] = {
    {"has length 10, which does not factor as h x e=4",
     ONE(X("2,10"), "b(he)->bhe", "['x'], 'sizes': {'e': 4}")},
    {"does not factor as h=2 x e=4", ONE(X("2,10"), "b(he)->bhe", "['x'], 'sizes': {'e': 4, 'h': 2}")},
    {"leaves open the lengths in h x e", ONE(X("2,10"), "b(he)->bhe", "['x']")},
    {"does not split into m + n=11", ONE(X("2,10"), "b(m+n)->bm", "['x'], 'sizes': {'n': 11}")},
    {"r is in the result but in no input, and has no size", ONE(X("2"), "b->br", "['x']")},
    {"b has length 2, but its size is 3", ONE(X("2"), "b->b", "['x'], 'sizes': {'b': 3}")},
    {"sizes has z, which is not in", ONE(X("2"), "b->b", "['x'], 'sizes': {'z': 3}")},
    {"whole has z, which is not in", ONE(X("2"), "b->b", "['x'], 'whole': 'z'")},
    {"a bracket is not closed", ONE(X("2"), "(ab->a", "['x']")},
    {"a bracket has a product of labels", ONE(X("2"), "(ab+c)->a", "['x']")},
    {"a bracket has a product of labels", ONE(X("2"), "()->", "['x']")},
    {"a bracket has more than 8", ONE(X("2"), "(abcdefghi)->", "['x']")},
    {"a is in the result twice", ONE(X("2"), "a->(aa)", "['x']")},
    {"overflows 64 bits", ONE(X("4294967296"), "a->(ab)", "['x'], 'sizes': {'b': 4294967296}")},
    {"holds positions, but is f32", ONE(X("2") W("9,4"), "b,vd->bd", "['x','w'], 'index': 'v'")},
    {"cannot have that label", ONE(IDS("x", "2") W("9,4"), "b,vd->bd", "['x','w'], 'index': 'b'")},
    {"but the mesh has 1 axis", ONE(X("2"), "b->b", "['x'], 'cuts': 'bb'")},
    {"needs '-', '?' or a label", ONE(X("2"), "b->b", "['x'], 'cuts': 'z'")},
    {"cannot cut b: this reduction needs it on one rank",
     ONE(X("2"), "b->", "['x'], 'cuts': 'b', 'reduction': 'max'") ", 'backward': true"},
    {"input 0 is \"x\" [2, 3], input 1 is \"w\" [4]", ONE(X("2,3") W("4"), "bd,d->b", "['x','w']")},
    {"must stay whole", ONE(X("2"), "b->b", "['x'], 'cuts': 'b', 'whole': 'b'")},
};

static const char small[] =
    GRAPH("2", PLACED("x", "8,12", "'P'") "," TENSOR("w", "12,12"),
          OP("h", "bd,d(he)->bhe", "['x','w'], 'sizes': {'e': 4}") ","
          OP("y", "bhe,b(he)->b(he)", "['h','x']" OTHER))
    ", 'wanted': {'y': ['S1']}, 'backward': true";

static const char chain[] =
    "'mesh': [2,4], 'chain': ["
    "{'equation': 'bd,df->bf', 'shapes': [[512,4096], [4096,8192]], 'placements': [['S0'], 'any']},"
    "{'equation': 'bf->bf', 'shapes': ['previous']" OTHER "},"
    "{'equation': 'bf,fd->bd', 'shapes': ['previous', [8192,4096]], 'wanted': ['R','S1']}]";

static const char chain_as_graph[] =
    GRAPH("2,4", PLACED("x", "512,4096", "'S0'") "," TENSOR("u", "4096,8192") ","
                 TENSOR("v", "8192,4096"),
          OP("h", "bd,df->bf", "['x','u']") "," OP("a", "bf->bf", "['h']" OTHER) ","
          OP("y", "bf,fd->bd", "['a','v']")) ", 'wanted': {'y': ['R','S1']}";

static const char uneven_mean[] = ONE(X("3"), "b->", "['x'], 'reduction': 'avg', 'cuts': 'b'");
static const char into_any[] = ONE(IDS("x", "3"), "b->b", "['x']") ", 'wanted': {'y': ['P(any)']}";
// clang-format on

static tsr_status try_search(const char *members, tsr_solution **out)
{
    tsr_case_file *file = try_case("%s", members);
    const tsr_case *c = case_of(file);
    tsr_einsum_opts opts = {sizeof opts, .memory_limit = c->memory_limit};
    tsr_status status = tsr_graph_search(c->graph, &opts, out);
    tsr_case_file_destroy(file);
    return status;
}

static void add_placements(tsri_text *text, const char *before, const tsr_layout *layout)
{
    char *written;
    assert_ok(tsr_placements_to_text(tsr_mesh_axis_count(tsr_layout_mesh(layout)),
                                     tsr_layout_placements(layout), TSR_SPELLING_SHORT, &written));
    tsri_text_add(text, "%s%s", before, written);
    tsr_text_free(written);
}

static void check_known(void **state)
{
    const struct known *row = *state;
    tsr_solution *s;
    assert_ok(try_search(row->members, &s));
    tsri_text text = {0};
    for (size_t i = 0; i < s->tensor_count; i++) {
        if (s->tensors[i]->is_free) {
            tsri_text_add(&text, " %s", s->tensors[i]->value->name);
            add_placements(&text, "=", s->tensors[i]->value->layout);
        }
    }
    for (size_t i = 0; i < s->instruction_count; i++) {
        const tsr_instruction *move = s->instructions[i];
        if (tsr_plan_step_count(move->plan) == 0)
            continue;
        tsri_text_add(&text, " %s%s", move->name, move->result->is_gradient ? "'" : "");
        add_placements(&text, ":", move->operands[0]->layout);
        add_placements(&text, ">", move->result->layout);
    }
    assert_string_equal(text.data ? text.data + 1 : "", row->plan);
    assert_true(s->is_exact);
    tsr_text_free(text.data);
    tsr_solution_destroy(s);
}

static void check_line(void **state)
{
    const struct line *row = *state;
    tsr_case_file *file = try_case("%s, 'backward': true", row->members);
    int ndim;
    int64_t shape[TSR_MAX_DIMS] = {0};
    assert_ok(tsr_graph_shape(case_of(file)->graph, "y", &ndim, shape));
    assert_memory_equal(shape, row->shape, sizeof shape);
    tsr_solution *s;
    assert_ok(tsr_graph_search(case_of(file)->graph, NULL, &s));
    tsr_solution_destroy(s);
    tsr_case_file_destroy(file);
}

static void check_refusal(void **state)
{
    const struct refusal *row = *state;
    tsr_case_file *file = try_case("%s", row->members);
    const char *error = tsr_case_file_at(file, 0)->error;
    if (!error || !strstr(error, row->message) || !strstr(error, "operator \"y\""))
        fail_msg("the error is \"%s\"", error ? error : "");
    tsr_case_file_destroy(file);
}

static void gives_the_gradient_equations_and_totals(void **state)
{
    (void)state;
    tsr_solution *s;
    assert_ok(try_search(MLP("4096"), &s));
    tsri_text text = {0};
    for (size_t i = s->forward_count; i < s->instruction_count; i++)
        if (s->instructions[i]->kind == TSR_INSTRUCTION_GRADIENT)
            tsri_text_add(&text, "%s ", s->instructions[i]->equation);
    assert_string_equal(text.data, "bd,fd->bf bd,bf->fd bf,bf->bf bf,df->bd bf,bd->df ");
    assert_int_equal(s->max_recv_bytes, 4 * (UINT64_C(4096) * 8192 * 4 / 8 * 7));
    assert_true(s->flops == (12 * 8192.0 + 2) * 4096 * 28672 / 8);
    tsr_text_free(text.data);
    tsr_solution_destroy(s);
}

static void agrees_with_the_search_of_a_chain(void **state)
{
    (void)state;
    tsr_case_file *file = try_case("%s", chain);
    tsr_strategies *found;
    tsr_solution *s;
    assert_ok(tsr_einsum_search_chain(3, case_of(file)->einsums, NULL, &found));
    assert_ok(try_search(chain_as_graph, &s));
    double seconds = 0;
    for (size_t i = 0; i < 3; i++)
        seconds += tsr_strategies_at(found, i)->compute_seconds +
                   tsr_strategies_at(found, i)->move_seconds;
    assert_true(fabs(s->compute_seconds + s->move_seconds - seconds) < 1e-9 * seconds);
    tsr_solution_destroy(s);
    tsr_strategies_destroy(found);
    tsr_case_file_destroy(file);
}

static void says_why_a_search_fails(void **state)
{
    (void)state;
    tsr_solution *s;
    assert_refused(try_search(MLP("4096") ", 'memory_limit': 1000", &s), TSR_ERR_INVALID,
                   "limit of 1000 bytes; the inputs and their gradients alone need 503316480");
    assert_refused(try_search(MLP("4096") ", 'memory_limit': 503316480", &s), TSR_ERR_INVALID,
                   "nothing fits the memory limit of 503316480 bytes; the smallest layouts");
    assert_refused(try_search(uneven_mean, &s), TSR_ERR_INVALID,
                   "operator \"y\" cannot have its cuts: an average is cut only into equal parts");
    assert_refused(try_search(into_any, &s), TSR_ERR_INVALID, "tensor \"y\" cannot be moved");
    assert_null(s);
}

static void a_refused_call_leaves_the_graph_as_it_was(void **state)
{
    (void)state;
    tsr_layout *layout = layout_of("[4]", "'mesh': [2]");
    tsr_layout *longer = layout_of("[5]", "'mesh': [2]");
    tsr_graph *graph;
    tsr_solution *s;
    assert_ok(tsr_graph_create(tsr_layout_mesh(layout), NULL, &graph));
    assert_ok(tsr_graph_search(graph, NULL, &s));
    assert_int_equal(s->tensor_count + s->instruction_count + s->memory_bytes, 0);
    tsr_solution_destroy(s);

    tsr_graph_input input = {sizeof input, "x", .layout = layout};
    assert_refused(tsr_graph_add_input(graph, &input), TSR_ERR_INVALID, "\"x\": dtype 0 is not");
    input.dtype = TSR_F32;
    assert_ok(tsr_graph_add_input(graph, &input));
    assert_refused(tsr_graph_add_input(graph, &input), TSR_ERR_INVALID, "has that name");
    tsr_graph_operator op = {sizeof op, "y", "i,i->i", .inputs = {"x"}};
    assert_refused(tsr_graph_add_operator(graph, &op), TSR_ERR_INVALID, "2 inputs, but 1 is named");
    op.inputs[1] = "y";
    assert_refused(tsr_graph_add_operator(graph, &op), TSR_ERR_INVALID,
                   "operator \"y\": no tensor is named \"y\"");
    op.inputs[1] = "x";
    assert_ok(tsr_graph_add_operator(graph, &op));
    assert_refused(tsr_graph_want(graph, "y", longer), TSR_ERR_INVALID, "5 in the wanted layout");
    assert_ok(tsr_graph_want(graph, "y", layout));
    assert_refused(tsr_graph_want(graph, "y", layout), TSR_ERR_INVALID, "already has");
    assert_ok(tsr_graph_search(graph, NULL, &s));
    assert_int_equal(s->tensor_count, 2);
    tsr_solution_destroy(s);
    tsr_graph_destroy(graph);
    tsr_layout_destroy(layout);
    tsr_layout_destroy(longer);
}

static tsr_status search_under_a_limit(void *graph)
{
    tsr_solution *s;
    tsr_einsum_opts opts = {sizeof opts, .memory_limit = 2880};
    TSRI_TRY(tsr_graph_search(graph, &opts, &s));
    tsr_solution_destroy(s);
    return TSR_OK;
}

static void survives_failed_allocations(void **state)
{
    (void)state;
    tsr_case_file *file = try_case("%s", small);
    assert_survives_each_failed_allocation(search_under_a_limit, (void *)case_of(file)->graph);
    tsr_case_file_destroy(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(gives_the_gradient_equations_and_totals),
                                       cmocka_unit_test(agrees_with_the_search_of_a_chain),
                                       cmocka_unit_test(says_why_a_search_fails),
                                       cmocka_unit_test(a_refused_call_leaves_the_graph_as_it_was),
                                       cmocka_unit_test(survives_failed_allocations)};
    return RUN_TABLE(known, check_known) + RUN_TABLE(lines, check_line) +
           RUN_TABLE(refusals, check_refusal) + cmocka_run_group_tests(tests, NULL, NULL);
}
