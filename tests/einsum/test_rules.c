/* Propagation: which layouts come out, and what is refused. */
#include "einsum/cases.h"
#include "support/table.h"

typedef struct rule_case {
    const char *name;
    const char *operator; /* Members of a case, on a 2x3 mesh unless they name another. */
    const char *given;    /* Its placements; backward, the wanted ones. */
    const char *want;
} rule_case;

#define OPERATOR(equation, shapes) "'equation': '" equation "', 'shapes': [" shapes "]"
#define MATMUL OPERATOR("mk,kn->mn", "[64,32], [32,48]")
#define UNEVEN OPERATOR("mk,kn->mn", "[70,10], [10,7]")
#define BATCHED OPERATOR("...mk,...kn->...mn", "[512,48,64,32], [32,48]")
#define X_TRANSPOSED OPERATOR("...km,...kn->...mn", "[512,48,32,64], [32,48]")
#define Y_TRANSPOSED OPERATOR("...mk,...nk->...mn", "[512,48,64,32], [48,32]")
#define BOTH_TRANSPOSED OPERATOR("...km,...nk->...mn", "[512,48,32,64], [48,32]")
#define PAIRWISE(combine) OPERATOR("ij,ij->ij", "[6,12], [6,12]") ", 'combine': '" combine "'"
#define ROWS(shape, reduction) OPERATOR("ij->i", shape) ", 'reduction': '" reduction "'"
#define QKV "{'shard': 1, 'sections': [24,12,12]}"

/* The cases of Paddle's test of its matmul rule, with dims mappings written as placements. */
static const rule_case paddle[] = {
    {"1,0 x 0,-1", MATMUL, "['S1','S0'], ['S0','R']", "S1,S0 S0,R -> P,S0"},
    {"1,-1 x -1,-1", MATMUL, "['R','S0'], []", "R,S0 R,R -> R,S0"},
    {"-1,-1 x -1,0", MATMUL, "[], ['S1']", "R,R S1,R -> S1,R"},
    {"1,0 x -1,-1", MATMUL, "['S1','S0'], []", "S1,S0 S0,R -> P,S0"},
    {"-1,-1 x 1,0", MATMUL, "[], ['S1','S0']", "R,S1 S1,S0 -> S1,P"},
    {"0,1,-1,-1 x -1,-1", BATCHED, "['S0','S1'], []", "S0,S1 R,R -> S0,S1"},
    {"1,-1,-1,0 x -1,-1", BATCHED, "['S3','S0'], []", "S3,S0 S0,R -> P,S0"},
    {"1,-1,-1,0 transposed x -1,-1", X_TRANSPOSED, "['S3','S0'], []", "S3,S0 R,R -> S2,S0"},
    {"-1,-1,-1,-1 x 1,0 transposed", Y_TRANSPOSED, "[], ['S1','S0']", "S3,R S1,S0 -> P,S3"},
    {"-1,-1,0,1 x 1,0, both transposed", BOTH_TRANSPOSED, "['S2','S3'], ['S1','S0']",
     "S2,S3 S1,R -> P,S2"},
    /* Paddle refuses this one. The large input stays, and the small one fetches least. */
    {"-1,-1,1,-1 x -1,0, both transposed", BOTH_TRANSPOSED, "['R','S2'], ['S1','R']",
     "R,S2 S0,S1 -> S3,P"},
};

static const rule_case forward[] = {
    {"in a conflict a larger first input is only sliced", OPERATOR("mk,kn->mn", "[600,6], [6,1]"),
     "['S1','R'], ['R','S0']", "S1,S1 S0,S0 -> P,P"},
    {"in a conflict a larger second input stays", OPERATOR("mk,kn->mn", "[1,6], [6,600]"),
     "['S1','R'], ['R','S0']", "R,S1 R,S0 -> R,P"},
    {"vector times matrix", OPERATOR("k,kn->n", "[32], [32,48]"), "['S0'], ['R','S1']",
     "S0,R S0,S1 -> P,S0"},
    {"dot product", OPERATOR("k,k", "[32], [32]"), "['S0'], []", "S0,R S0,R -> P,R"},
    {"an implied result is in ASCII order", OPERATOR("b A", "[4,6]"), "['S0','S1']",
     "S0,S1 -> S1,S0"},
    {"a batch of 1 broadcasts", OPERATOR("bmk,bkn->bmn", "[4,6,8], [1,8,6]"), "['S0'], []",
     "S0,R R,R -> S0,R"},
    {"a dimension of 1 is gathered", OPERATOR("bmk,bkn->bmn", "[4,6,8], [1,8,6]"), "[], ['S0']",
     "R,R R,R -> R,R"},
    {"batch dimensions align on the right", OPERATOR("...k,...k->...", "[4,6,8], [6,8]"),
     "[], ['S0']", "S1,R S0,R -> S1,R"},
    {"a kept dimension", OPERATOR("ij->1i", "[4,6]"), "['S0','S1']", "S0,S1 -> S1,P"},
    {"a diagonal is not cut", OPERATOR("iij->ij", "[4,4,6]"), "['S0','S2']", "R,S2 -> R,S1"},
    {"three inputs", OPERATOR("ij,jk,kl->il", "[4,6], [6,8], [8,4]"), "['S1'], [], ['R','S0']",
     "S1,R S0,S1 R,S0 -> P,P"},
    {"an unplaced input claims nothing", MATMUL, "'any', ['S0','S1']", "S1,R S0,S1 -> P,S1"},
    {"an input on another mesh comes over", MATMUL,
     "['S1'], {'mesh': [2], 'ranks': [6,7], 'placements': ['S1']}", "S1,R S0,R -> P,R"},

    {"terms pass through a product", MATMUL, "['P'], ['R','S1']", "P,R R,S1 -> P,S1"},
    {"terms of each input, on different axes", MATMUL, "['P'], ['R','P(avg)']",
     "P,R R,P(avg) -> P,P(avg)"},
    {"terms of both on one axis: the smaller is reduced", OPERATOR("mk,kn->mn", "[600,6], [6,2]"),
     "['P'], ['P']", "P,R R,R -> P,R"},
    {"a maximum does not pass through a product", MATMUL, "['P(max)'], []", "S0,R R,R -> S0,R"},
    {"a maximum passes through a transpose", OPERATOR("ij->ji", "[4,6]"), "['P(max)','S0']",
     "P(max),S0 -> P(max),S1"},
    {"a maximum passes through a maximum", ROWS("[4,6]", "max"), "['P(max)','S1']",
     "P(max),S1 -> P(max),P(max)"},
    {"a sum does not pass through a maximum", ROWS("[4,6]", "max"), "['P']", "S0,R -> S0,R"},
    {"a sum does not pass through relu", OPERATOR("i->i", "[8]") ", 'combine': 'other'", "['P']",
     "S0,R -> S0,R"},
    {"terms add to terms", PAIRWISE("sum"), "['P'], ['P']", "P,R P,R -> P,R"},
    {"a bias is added to one term", PAIRWISE("sum"), "['P'], []", "P,R P,R -> P,R"},
    {"a numerator keeps its terms", PAIRWISE("quotient"), "['P'], []", "P,R R,R -> P,R"},
    {"a denominator does not", PAIRWISE("quotient"), "[], ['P']", "S0,R S0,R -> S0,R"},
    {"nor does an integer numerator", PAIRWISE("quotient") ", 'dtype': 'i32'", "['P'], []",
     "S0,R S0,R -> S0,R"},
    {"an average of even parts", ROWS("[4,6]", "avg"), "['R','S1']", "R,S1 -> R,P(avg)"},
    {"an average of uneven parts is resharded", ROWS("[6,7]", "avg"), "['R','S1']", "R,S0 -> R,S0"},

    {"a fused cut reaches the result", MATMUL, "[], [" QKV "]",
     "R,R S1(sections=[24,12,12]),R -> S1(sections=[24,12,12]),R"},
    {"a ragged cut is matched", UNEVEN, "[{'shard': 1, 'sizes': [3,7]}], ['S0']",
     "S1(sizes=[3,7]),R S0(sizes=[3,7]),R -> P,R"},
    {"the split rule is matched", UNEVEN,
     "{'placements': ['R','S1'], 'split': 'balanced'}, ['R','S0']", "R,S1/b R,S0/b -> R,P/b"},
    {"rules that give the same parts move nothing", MATMUL,
     "['S0'], {'placements': ['R','S1'], 'split': 'balanced'}", "S0,R R,S1/b -> S0,S1"},
    {"the order of axes is matched", UNEVEN,
     "{'placements': ['S1','S1'], 'order': [1,0]}, ['S0','S0']", "S1,S1/10 S0,S0/10 -> P,P"},
    {"repeated blocks are not summed twice", ROWS("[1,4]", "sum"),
     "['R', {'shard': 1, 'block': 4, 'repeat': true}]", "R,S1 -> R,P"},
};

static const rule_case backward[] = {
    {"Paddle's: 1,0", MATMUL, "'S1','S0'", "R,S0 S1,R -> S1,S0"},
    {"batched", BATCHED, "'S0','S3'", "S0,R R,S1 -> S0,S3"},
    {"a sum's terms come from cutting k", MATMUL, "'P','S0'", "S1,S0 S0,R -> P,S0"},
    {"or from the input, where nothing is contracted", OPERATOR("ij->ji", "[4,6]"), "'P(min)','S0'",
     "P(min),S1 -> P(min),S0"},
    {"terms that it cannot give are left to a move", MATMUL, "'P(max)','S1'", "R,R R,S1 -> R,S1"},
    {"an uneven average falls back on one axis only", ROWS("[6,4]", "avg") ", 'combine': 'other'",
     "'P(avg)','P(avg)'", "S1,R -> P(avg),R"},
    {"a fused cut", MATMUL, QKV, "R,R S1(sections=[24,12,12]),R -> S1(sections=[24,12,12]),R"},
};

static void check_rule(const rule_case *c, bool is_forward)
{
    tsr_case_file *file = try_case("%s, 'mesh': [2,3], '%s': [%s]", c->operator,
                                   is_forward ? "placements" : "wanted", c->given);
    tsr_strategies *found;
    assert_ok((is_forward ? tsr_einsum_from_inputs : tsr_einsum_from_output)(case_of(file)->einsums,
                                                                             NULL, &found));
    tsr_case_file_destroy(file);
    assert_int_equal(tsr_strategies_count(found), 1);
    assert_null(tsr_strategies_at(found, 1));
    assert_strategy(tsr_strategies_at(found, 0), c->want);
    tsr_strategies_destroy(found);
}

static void check_forward(void **state)
{
    check_rule(*state, true);
}

static void check_backward(void **state)
{
    check_rule(*state, false);
}

static const struct refusal {
    const char *message;
    const char *members;
} refusals[] = {
    {"k has length 32 in input 0, but 31 in dimension 0 of input 1",
     OPERATOR("mk,kn->mn", "[64,32], [31,48]")},
    {"i has length 1 in input 0, but 4", OPERATOR("ii->i", "[1,4]")},
    {"... has length 2 in input 0, but 3", OPERATOR("...,...", "[2], [5,3]")},
    {"input 1 has 1 dimension but 2 labels", OPERATOR("mk,kn->mn", "[64,32], [32]")},
    {"dimension 1 of input 0 has length 6, not 1", OPERATOR("i1->i", "[4,6]")},
    {"x is in the result but in no input", OPERATOR("ij->ix", "[4,6]")},
    {"i is in the result twice", OPERATOR("ij->ii", "[4,6]")},
    {"'-' is out of place", OPERATOR("ij-i", "[4,6]")},
    {"'-' is out of place", OPERATOR("ij->i->j", "[4,6]")},
    {"'.' is out of place", OPERATOR("...i...", "[4,6]")},
    {"byte 0xe2 is out of place", OPERATOR("ij\xe2\x86\x92i", "[4,6]")},
    {"more than 8 labels", OPERATOR("abcdefghi", "[4]")},
    {"the result has more than 8", OPERATOR("abcde,fghi", "[2,2,2,2,2], [2,2,2,2]")},
    {"the result has more than 8", OPERATOR("...,abcd->...abcd", "[2,2,2,2,2], [2,2,2,2]")},
    {"overflows 64 bits", OPERATOR("i,j->ij", "[4294967296], [4294967296]")},
    {"it has 9 inputs", OPERATOR(",,,,,,,,", "")},
    {"case:1: shapes: 1 given for an equation with 2 inputs", OPERATOR("i,i", "[4]")},
    {"placements: 1 given for an equation with 2", MATMUL ", 'placements': [['S0']]"},
    {"a list of placements for each input, not \"S0\"", MATMUL ", 'placements': ['S0', 'S1']"},
    {"wanted: mesh axis 0: cannot shard dimension 2", MATMUL ", 'wanted': ['S2']"},
    {"unknown key \"placement\"", MATMUL ", 'placement': []"},
    {"equation: missing", "'shapes': [[4]]"},
    {"\"relu\" is not product", MATMUL ", 'combine': 'relu'"},
    {"i32", ROWS("[4,6]", "avg") ", 'dtype': 'i32'"},
    {"it takes 1 to 4096 operators, not 0", "'chain': []"},
    {"shapes: expected an array", "'chain': [{" OPERATOR("i", "'previous'") "}]"},
    {"expected \"previous\", like its shape",
     "'chain': [{" MATMUL "}, {" OPERATOR("ij", "'previous'") ", 'placements': ['any']}]"},
    {"input 0 has 2 dimensions but 1 label",
     "'chain': [{" MATMUL "}, {" OPERATOR("i", "'previous'") "}]"},
};

static void check_refusal(void **state)
{
    const struct refusal *c = *state;
    tsr_case_file *file = try_case("%s, 'mesh': [2,3]", c->members);
    const tsr_case *read = tsr_case_file_at(file, 0);
    if (!read->error || !strstr(read->error, c->message))
        fail_msg("got \"%s\"", read->error ? read->error : "no error");
    assert_int_equal(read->einsum_count, 0);
    tsr_case_file_destroy(file);
}

int main(void)
{
    return RUN_TABLE(paddle, check_forward) + RUN_TABLE(forward, check_forward) +
           RUN_TABLE(backward, check_backward) + RUN_TABLE(refusals, check_refusal);
}
