/* Strategies are carried out on threads, and must give the unsharded operator's result. */
#include <math.h>

#include <tessera/dtensor.h>

#include "base/integer.h"
#include "base/status.h"
#include "base/text.h"
#include "einsum/cases.h"
#include "einsum/terms.h"
#include "reshard/random_move.h"
#include "support/effort.h"
#include "support/table.h"

enum {
    MOST_ELEMENTS = 512,
    MOST_TERMS = 4
};

typedef struct array {
    int64_t shape[TSR_MAX_DIMS];
    double values[MOST_ELEMENTS];
} array;

/* An interpreter for equations with an arrow and only lower-case letters. */
typedef struct loops {
    const tsr_einsum *einsum;
    const array *inputs;
    int input_count;
    const char *terms[MOST_TERMS];
    int64_t length[26];
    int64_t index[26];
} loops;

static int64_t offset_in(const loops *l, const char *term, const int64_t *shape)
{
    int64_t offset = 0;
    for (int dim = 0; term[dim] >= 'a'; dim++)
        offset = offset * shape[dim] + l->index[term[dim] - 'a'] % shape[dim];
    return offset;
}

static double combine(const loops *l)
{
    double value = l->inputs[0].values[offset_in(l, l->terms[0], l->inputs[0].shape)];
    for (int input = 1; input < l->input_count; input++) {
        double next =
            l->inputs[input].values[offset_in(l, l->terms[input], l->inputs[input].shape)];
        value = l->einsum->combine == TSR_COMBINE_PRODUCT    ? value * next
                : l->einsum->combine == TSR_COMBINE_QUOTIENT ? value / next
                                                             : value - next;
    }
    return l->einsum->combine == TSR_COMBINE_OTHER ? fabs(value) : value;
}

static double reduce_from(loops *l, int letter)
{
    if (letter == 26)
        return combine(l);
    if (!strchr(l->einsum->equation, 'a' + letter) ||
        strchr(l->terms[l->input_count], 'a' + letter))
        return reduce_from(l, letter + 1);
    tsr_op op = l->einsum->reduction;
    double total = op == TSR_MAX ? -INFINITY : op == TSR_PROD;
    for (l->index[letter] = 0; l->index[letter] < l->length[letter]; l->index[letter]++) {
        double value = reduce_from(l, letter + 1);
        total = op == TSR_MAX ? fmax(total, value) : op == TSR_PROD ? total * value : total + value;
    }
    return op == TSR_AVG ? total / (double)l->length[letter] : total;
}

/* `given` has the global shapes, which say what broadcasts. Returns the result's size. */
static int64_t apply(const tsr_einsum *einsum, const tsr_strategy *given, const array *inputs,
                     array *result)
{
    loops l = {.einsum = einsum, .inputs = inputs, .input_count = given->input_count};
    for (int letter = 0; letter < 26; letter++)
        l.length[letter] = 1;
    const char *at = einsum->equation;
    for (int input = 0; input < l.input_count; input++, at++) {
        l.terms[input] = at;
        for (int dim = 0; *at >= 'a'; dim++, at++)
            if (tsr_layout_shape(given->inputs[input])[dim] != 1)
                l.length[*at - 'a'] = inputs[input].shape[dim];
    }
    const char *labels = l.terms[l.input_count] = at + 1;
    int ndim = (int)strlen(labels);
    int64_t count = 1;
    for (int dim = 0; dim < ndim; dim++)
        count *= result->shape[dim] = l.length[labels[dim] - 'a'];
    for (int64_t i = 0; i < count; i++) {
        int64_t rest = i;
        for (int dim = ndim - 1; dim >= 0; rest /= result->shape[dim--])
            l.index[labels[dim] - 'a'] = rest % result->shape[dim];
        result->values[i] = reduce_from(&l, 0);
    }
    return count;
}

static tsr_status make_input(tsr_context *context, const tsr_layout *given,
                             const tsr_layout *needed, int seed, array *whole, array *local)
{
    int rank = tsr_context_rank(context);
    double *terms = local_terms(given, rank, (uint64_t)seed);
    tsr_dtensor *before = NULL;
    tsr_dtensor *after = NULL;
    tsr_status status = tsr_dtensor_from_local(context, given, TSR_F64, NULL, terms, &before);
    if (status == TSR_OK)
        status = tsr_dtensor_full(before, whole->values);
    if (status == TSR_OK)
        status = tsr_dtensor_reshard(before, needed, &after);
    if (status == TSR_OK && tsr_dtensor_local(after))
        memcpy(local->values, tsr_dtensor_local(after),
               (size_t)tsr_dtensor_local_count(after) * sizeof(double));
    memcpy(whole->shape, tsr_layout_shape(given), (size_t)tsr_layout_ndim(given) * sizeof(int64_t));
    tsr_dtensor_destroy(before);
    tsr_dtensor_destroy(after);
    free(terms);
    return status == TSR_OK ? tsr_layout_local_shape(needed, rank, local->shape) : status;
}

static tsr_status carry_out(tsr_context *context, const tsr_einsum *einsum, const tsr_strategy *s)
{
    array wholes[MOST_TERMS] = {0};
    array locals[MOST_TERMS] = {0};
    array *want = &wholes[s->input_count];
    array *got = &locals[s->input_count];
    for (int i = 0; i < s->input_count; i++)
        TSRI_TRY(make_input(context, einsum->inputs[i], s->inputs[i], i, &wholes[i], &locals[i]));
    int64_t count = apply(einsum, s, wholes, want);
    apply(einsum, s, locals, got);
    tsr_dtensor *result;
    TSRI_TRY(tsr_dtensor_from_local(context, s->output, TSR_F64, got->shape, got->values, &result));
    tsr_status status = tsr_dtensor_full(result, got->values);
    tsr_dtensor_destroy(result);
    for (int64_t i = 0; i < count && status == TSR_OK; i++)
        if (isfinite(want->values[i]) && /* Terms may add up to a denominator of zero. */
            !(fabs(got->values[i] - want->values[i]) <= 1e-11 * (1 + fabs(want->values[i]))))
            status = tsr_fail(TSR_ERR_MISMATCH, "element %d is %g, not %g", (int)i, got->values[i],
                              want->values[i]);
    return status;
}

typedef struct job {
    const tsr_einsum *einsum;
    const tsr_strategy *strategy;
} job;

typedef struct jobs {
    int ranks;
    size_t count;
    job items[512];
} jobs;

static tsr_status rank_main(tsr_context *context, void *user)
{
    const jobs *all = user;
    for (size_t i = 0; i < all->count; i++)
        if (carry_out(context, all->items[i].einsum, all->items[i].strategy) != TSR_OK)
            return tsr_fail(TSR_ERR_MISMATCH, "job %zu: %s", i, tsr_last_error());
    return TSR_OK;
}

static void add_jobs(jobs *all, const tsr_einsum *einsum, const tsr_strategies *found, size_t count)
{
    all->ranks = tsr_mesh_size(tsr_layout_mesh(einsum->inputs[0]));
    assert_in_range(count, 1, TSRI_COUNT(all->items) - all->count);
    for (size_t i = 0; i < count; i++)
        all->items[all->count++] = (job){einsum, tsr_strategies_at(found, i)};
}

static void run_jobs(jobs *all)
{
    assert_ok(tsr_launch_threads(all->ranks, NULL, rank_main, all));
}

static const struct pairs {
    const char *name;
    const char *members;
} pairs[] = {
    {"every pair of placements on 2x2", "'mesh': [2,2], 'shapes': [[5,7], [7,3]]"},
    {"every pair of placements on 2x3", "'mesh': [2,3], 'shapes': [[7,5], [5,4]]"},
};

/* Propagation's choice, and the search's on a machine that is slow to compute. */
static void check_pairs(void **state)
{
    static const char *const names[] = {"R", "S0", "S1", "P"};
    const tsr_einsum_opts slow = {.struct_size = sizeof slow, .flop_rate = 1e6};
    const struct pairs *c = *state;
    tsr_case_file *files[256];
    tsr_strategies *found[256][2];
    jobs all = {0};
    for (int i = 0; i < 256; i++) {
        files[i] =
            try_case("%s, 'equation': 'mk,kn->mn', 'dtype': 'f64', 'placements': "
                     "[['%s','%s'], ['%s','%s']]",
                     c->members, names[i & 3], names[i >> 2 & 3], names[i >> 4 & 3], names[i >> 6]);
        const tsr_einsum *einsum = case_of(files[i])->einsums;
        assert_ok(tsr_einsum_from_inputs(einsum, NULL, &found[i][0]));
        assert_ok(tsr_einsum_search(einsum, &slow, &found[i][1]));
        add_jobs(&all, einsum, found[i][0], 1);
        add_jobs(&all, einsum, found[i][1], 1);
    }
    run_jobs(&all);
    for (int i = 0; i < 256; i++) {
        tsr_strategies_destroy(found[i][0]);
        tsr_strategies_destroy(found[i][1]);
        tsr_case_file_destroy(files[i]);
    }
}

#define REPEATED(dim) "{'shard': " #dim ", 'block': 4, 'repeat': true}"

static const struct operator_case {
    const char *name;
    const char *equation;
    const char *shapes;
    const char *placements;
    const char *more;
} operators[] = {
    {"fused against ragged", "mk,kn->mn", "[5,8], [8,7]",
     "[{'shard': 1, 'sections': [5,3]}, 'S0'], ['S1', {'shard': 0, 'sizes': [1,5,2]}]", ""},
    {"explicit ranges against cyclic", "mk,kn->mn", "[5,13], [13,7]",
     "['Ranges([:,0:3+9:13],[:,2:9])', 'S0(zigzag)'], ['S1', 'S0(cyclic=2)']", ""},
    {"flat against nested", "mk,kn->mn", "[3,7], [7,2]",
     "{'placements': ['S1','S1'], 'split': 'flat'}, ['S0','S0']", ""},
    {"orders and split rules that differ", "mk,kn->mn", "[7,11], [11,5]",
     "{'placements': ['S1','S1'], 'order': [1,0], 'split': 'balanced'}, ['S0','S1']", ""},
    {"repeated blocks", "mk,kn->mn", "[3,4], [4,4]", "['S0', " REPEATED(1) "], [" REPEATED(1) "]",
     ""},
    {"batched, broadcast and transposed", "bkm,bnk->bmn", "[3,5,4], [1,2,5]",
     "['S0','P'], ['S0','S2']", ""},
    {"vectors", "k,k->", "[7], [7]", "['P','S0'], ['P(avg)','P(max)']", ""},
    {"three inputs", "ij,jk,k->i", "[3,4], [4,5], [5]", "['P'], ['S0','P'], ['R','S0']", ""},
    {"a diagonal", "iij->ji", "[3,3,4]", "['S1','P(max)']", ""},
    {"a transpose of mixed terms", "ij->ji", "[3,4]", "['P(max)','P']", ""},
    {"a difference, summed", "ij,j->i", "[5,4], [4]", "['P','P(avg)'], ['S0','P']",
     ", 'combine': 'sum'"},
    {"a difference's maximum", "ij,i->i", "[5,4], [5]", "['P','P(max)'], ['P']",
     ", 'combine': 'sum', 'reduction': 'max'"},
    {"a quotient", "ij,j->i", "[5,4], [4]", "['P'], ['R','P(prod)']", ", 'combine': 'quotient'"},
    {"not linear", "ij,ij->j", "[5,4], [5,4]", "['P','S0'], ['P']", ", 'combine': 'other'"},
    {"a maximum", "ij->i", "[5,4]", "['P','P(max)']", ", 'reduction': 'max'"},
    {"a product", "ij->j", "[2,4]", "['P(prod)','S0']", ", 'reduction': 'prod'"},
    {"an average", "ijk->i", "[3,4,9]", "['P','S1']", ", 'reduction': 'avg'"},
    {"nothing to sum", "mk,kn->mn", "[3,0], [0,4]", "['S1'], ['R','S1']", ""},
};

static void check_every_strategy(void **state)
{
    const struct operator_case *c = *state;
    tsr_case_file *file = try_case("'mesh': [2,3], 'ranks': [3,1,4,0,5,2], 'dtype': 'f64', "
                                   "'equation': '%s', 'shapes': [%s], 'placements': [%s]%s",
                                   c->equation, c->shapes, c->placements, c->more);
    const tsr_einsum *einsum = case_of(file)->einsums;
    tsr_strategies *found[2];
    jobs all = {0};
    assert_ok(tsr_einsum_from_inputs(einsum, NULL, &found[0]));
    assert_ok(tsr_einsum_search(einsum, NULL, &found[1]));
    assert_true(tsr_strategies_count(found[1]) >= 6);
    for (int i = 0; i < 2; i++)
        add_jobs(&all, einsum, found[i], tsr_strategies_count(found[i]));
    run_jobs(&all);
    tsr_strategies_destroy(found[0]);
    tsr_strategies_destroy(found[1]);
    tsr_case_file_destroy(file);
}

/* Appends a layout object for the term that starts at `labels`, which may have that length. */
static void draw_layout(uint64_t *seed, const char *labels, int first_length, tsri_text *text)
{
    static const char *const whole[] = {"R", "R", "P", "P", "P(avg)", "P(max)"};
    static const char *const cuts[] = {
        "", "", "", "(split_factor=2)", "(block=4, repeat=true)", "", "(cyclic=1)", "(zigzag)"};
    static const char *const splits[] = {"chunk", "chunk", "balanced", "flat"};
    static const char *const orders[] = {"0,1,2", "0,1,2", "2,1,0", "1,2,0"};
    int ndim = (int)strcspn(labels, ",-");
    tsri_text_add(text, "{'split': '%s'", splits[random_below(seed, 4)]);
    tsri_text_add(text, ", 'order': [%s], 'placements': [", orders[random_below(seed, 4)]);
    for (int axis = 0; axis < 3; axis++) {
        const char *cut = cuts[random_below(seed, TSRI_COUNT(cuts))];
        if (axis == 0 && ndim > 0 && random_below(seed, 6) == 0)
            tsri_text_add(text, "'Ranges([0:1], [0:%d])'", first_length);
        else if (ndim > 0 && random_below(seed, 2))
            tsri_text_add(text, "'S%d%s'", random_below(seed, ndim), cut);
        else
            tsri_text_add(text, "'%s'", whole[random_below(seed, 6)]);
        tsri_text_add(text, axis < 2 ? "," : "]}");
    }
}

static tsr_case_file *draw_case(uint64_t *seed, const struct operator_case *c)
{
    for (;;) {
        tsri_text text = {0};
        const char *labels = c->equation;
        for (; *labels != '>'; labels += strcspn(labels, ",-") + 1) {
            tsri_text_add(&text, labels == c->equation ? "'placements': [" : ", ");
            draw_layout(seed, labels, 1 + random_below(seed, 8), &text);
        }
        tsri_text_add(&text, "], 'wanted': ");
        draw_layout(seed, labels + 1, 1 + random_below(seed, 8), &text);
        tsr_case_file *file = try_case(
            "'mesh': [2,%s], 'dtype': 'f64', 'equation': '%s', 'shapes': [%s], %s%s",
            random_below(seed, 2) ? "1,3" : "3,1", c->equation, c->shapes, text.data, c->more);
        tsr_text_free(text.data);
        if (!tsr_case_file_at(file, 0)->error)
            return file;
        tsr_case_file_destroy(file); /* What was drawn does not fit the shapes. */
    }
}

static void check_random_layouts(void **state)
{
    enum {
        DRAWS = 12
    };
    const struct operator_case *c = *state;
    uint64_t seed = (uint64_t)(c - operators);
    tsr_case_file *files[DRAWS];
    tsr_strategies *found[DRAWS][3];
    jobs all = {0};
    const int draws = test_draws(DRAWS);
    for (int i = 0; i < draws; i++) {
        files[i] = draw_case(&seed, c);
        const tsr_einsum *einsum = case_of(files[i])->einsums;
        assert_ok(tsr_einsum_from_inputs(einsum, NULL, &found[i][0]));
        assert_ok(tsr_einsum_from_output(einsum, NULL, &found[i][1]));
        assert_ok(tsr_einsum_search_chain(1, einsum, NULL, &found[i][2]));
        for (int way = 0; way < 3; way++)
            add_jobs(&all, einsum, found[i][way], 1);
    }
    run_jobs(&all);
    for (int i = 0; i < draws; i++) {
        for (int way = 0; way < 3; way++)
            tsr_strategies_destroy(found[i][way]);
        tsr_case_file_destroy(files[i]);
    }
}

int main(void)
{
    return RUN_TABLE(pairs, check_pairs) + RUN_TABLE(operators, check_every_strategy) +
           RUN_TABLE(operators, check_random_layouts);
}
