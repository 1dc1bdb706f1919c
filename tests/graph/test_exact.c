/* The search on small random graphs, against the cost of every combination of decisions. */
#include <math.h>
#include <stdlib.h>

#include "graph/flow.h"
#include "graph/search.h"
#include "reshard/random_move.h"
#include "support/test.h"

enum {
    SIDE = 60,
    MOST_NODES = 8,
    MOST_CHOICES = 128,
    MOST_COMBINATIONS = 40000
};

typedef struct brute_force {
    tsri_model model;
    tsri_flow flow;
    int counts[MOST_NODES];
    tsri_decision options[MOST_NODES][2 * MOST_CHOICES];
    int count;
    tsri_totals totals[MOST_COMBINATIONS];
} brute_force;

static const char *const names[MOST_NODES] = {"a", "b", "c", "d", "e", "f", "g", "h"};

static tsr_layout *random_layout(uint64_t *seed, const tsr_mesh *mesh, int kinds)
{
    const tsr_placement all[] = {tsr_replicate(), tsr_shard(0), tsr_shard(1), tsr_partial(TSR_SUM)};
    tsr_placement placements[] = {all[random_below(seed, kinds)], all[random_below(seed, kinds)]};
    tsr_layout *layout;
    assert_ok(tsr_layout_create(mesh, 2, (int64_t[]){SIDE, SIDE}, tsr_mesh_axis_count(mesh),
                                placements, NULL, &layout));
    return layout;
}

/* Every tensor is a square matrix, so that any operator may use any of them. */
static void add_random_operator(uint64_t *seed, int node, tsr_graph *graph)
{
    static const tsr_graph_operator kinds[] = {
        {.equation = "ik,kj->ij"},
        {.equation = "ik,jk->ij"},
        {.equation = "ij,ij->ij", .combine = TSR_COMBINE_SUM},
        {.equation = "ij,ij->ij", .combine = TSR_COMBINE_OTHER},
        {.equation = "ij->ij", .combine = TSR_COMBINE_OTHER, .whole = "j"},
        {.equation = "ij->ji"}};
    tsr_graph_operator op = kinds[random_below(seed, (int)TSRI_COUNT(kinds))];
    op.struct_size = sizeof op;
    op.output = names[node];
    op.inputs[0] = names[random_below(seed, 3) ? node - 1 : random_below(seed, node)];
    if (strchr(op.equation, ','))
        op.inputs[1] = names[random_below(seed, node)];
    assert_ok(tsr_graph_add_operator(graph, &op));
}

static tsr_graph *random_graph(uint64_t *seed, int axis_count, int inputs, int operators)
{
    tsr_mesh *mesh;
    tsr_graph *graph;
    int shape[] = {2 + random_below(seed, 6), 2};
    assert_ok(tsr_mesh_create(axis_count, shape, NULL, NULL, &mesh));
    tsr_graph_opts opts = {sizeof opts, .backward = random_below(seed, 3) > 0};
    assert_ok(tsr_graph_create(mesh, &opts, &graph));
    int count = inputs + operators;
    for (int node = 0; node < inputs; node++) {
        tsr_layout *layout = random_below(seed, 2) ? random_layout(seed, mesh, 4) : NULL;
        tsr_graph_input input = {sizeof input,    names[node], layout, (int64_t[]){SIDE, SIDE}, 2,
                                 .dtype = TSR_F32};
        assert_ok(tsr_graph_add_input(graph, &input));
        tsr_layout_destroy(layout);
    }
    for (int node = inputs; node < count; node++)
        add_random_operator(seed, node, graph);
    tsr_layout *wanted = random_layout(seed, mesh, 3);
    assert_ok(tsr_graph_want(graph, names[count - 1], wanted));
    tsr_layout_destroy(wanted);
    tsr_mesh_destroy(mesh);
    return graph;
}

static tsr_einsum_opts random_rates(uint64_t *seed)
{
    tsr_einsum_opts opts = TSR_EINSUM_OPTS_INIT;
    opts.flop_rate = pow(10, 11 + random_below(seed, 3));
    opts.latency = pow(10, -7 - random_below(seed, 3));
    return opts;
}

/* Returns the number of combinations. */
static double list_options(brute_force *b)
{
    double combinations = 1;
    for (int n = 0; n < b->model.graph->count; n++) {
        const tsri_tensor *tensor = &b->model.tensors[n];
        int roles = tensor->signature->role_count;
        int settings = b->model.graph->mesh->axis_count == 1 ? roles : roles * roles;
        assert_true(settings <= MOST_CHOICES);
        b->counts[n] = 0;
        for (int i = 0; i < settings; i++) {
            const tsri_choice *choice;
            assert_ok(tsri_model_choice(&b->model, tensor->signature,
                                        tsri_with_role((tsri_roles)(i % roles), 1, i / roles),
                                        &choice));
            for (int again = 0; choice && again <= tensor->is_read_again; again++)
                b->options[n][b->counts[n]++] = (tsri_decision){choice, again};
        }
        combinations *= b->counts[n];
    }
    return combinations;
}

static void try_all(brute_force *b)
{
    int count = b->model.graph->count;
    int picked[MOST_NODES] = {0};
    b->count = 0;
    for (int n = 0; n < count;) {
        tsri_decision decisions[MOST_NODES];
        for (int i = 0; i < count; i++)
            decisions[i] = b->options[i][picked[i]];
        assert_ok(tsri_flow_totals(&b->model, decisions, &b->flow, &b->totals[b->count++]));
        for (n = 0; n < count && ++picked[n] == b->counts[n]; n++)
            picked[n] = 0;
    }
}

/* Returns the peak of the solution, or 0 if nothing fits. */
static uint64_t check_limit(const brute_force *b, tsr_einsum_opts opts, uint64_t limit)
{
    double least = INFINITY;
    for (int i = 0; i < b->count; i++)
        if (!limit || b->totals[i].peak_bytes <= (double)limit)
            least = fmin(least, b->totals[i].seconds);
    tsr_solution *s;
    opts.memory_limit = limit;
    if (least == INFINITY) {
        assert_refused(tsr_graph_search(b->model.graph, &opts, &s), TSR_ERR_INVALID,
                       "nothing fits the memory limit");
        return 0;
    }
    assert_ok(tsr_graph_search(b->model.graph, &opts, &s));
    assert_true(s->is_exact);
    assert_true(fabs(s->compute_seconds + s->move_seconds - least) <= 1e-9 * least);
    uint64_t peak = s->memory_bytes;
    assert_true(!limit || peak <= limit);
    tsr_solution_destroy(s);
    return peak;
}

/* Each limit is one byte below the last solution's peak, so every trade of time for memory is met.
 */
static void matches_brute_force(void **state)
{
    (void)state;
    static brute_force b;
    uint64_t seed = 17;
    int limits = 0;
    for (int tried = 0; tried < 80;) {
        int axis_count = 1 + tried % 2;
        int inputs = 1 + random_below(&seed, 4 - axis_count);
        int operators = axis_count == 1 ? 3 + random_below(&seed, 3) : 2;
        tsr_graph *graph = random_graph(&seed, axis_count, inputs, operators);
        tsr_einsum_opts opts = random_rates(&seed);
        assert_ok(tsri_model_open(graph, &opts, &b.model));
        assert_ok(tsri_flow_open(&b.model, &b.flow));
        if (list_options(&b) <= MOST_COMBINATIONS) {
            try_all(&b);
            for (uint64_t peak = check_limit(&b, opts, 0); peak; limits++)
                peak = check_limit(&b, opts, peak - 1);
            tried++;
        }
        tsri_model_close(&b.model);
        tsr_graph_destroy(graph);
    }
    assert_true(limits > 160);
}

typedef struct gaps {
    int count;
    int optimal;
    int unsolved;
    double sum;
    double worst;
} gaps;

/* Returns the peak of the exact solution, or 0 if there is none. */
static uint64_t add_gap(const tsr_graph *graph, const tsr_einsum_opts *opts, gaps *g)
{
    tsr_solution *exact;
    tsr_solution *found = NULL;
    if (tsr_graph_search(graph, opts, &exact) != TSR_OK)
        return 0;
    if (exact->is_exact && tsri_graph_search(graph, opts, false, &found) == TSR_OK) {
        double gap = (found->compute_seconds + found->move_seconds) /
                         (exact->compute_seconds + exact->move_seconds) -
                     1;
        assert_false(found->is_exact);
        assert_true(gap > -1e-9);
        g->count++;
        g->optimal += gap < 1e-9;
        g->sum += gap;
        g->worst = fmax(g->worst, gap);
    }
    g->unsolved += exact->is_exact && !found;
    uint64_t peak = exact->memory_bytes;
    tsr_solution_destroy(exact);
    tsr_solution_destroy(found);
    return peak;
}

/* TESSERA_GRAPHS sets the number of graphs. */
static void the_search_of_large_graphs_comes_near(void **state)
{
    (void)state;
    const char *asked = getenv("TESSERA_GRAPHS");
    int rounds = asked ? (int)strtol(asked, NULL, 10) : 24;
    uint64_t seed = 5;
    gaps all[2] = {0};
    for (int round = 0; round < rounds; round++) {
        tsr_graph *graph = random_graph(&seed, 2, 3, 4);
        tsr_einsum_opts opts = random_rates(&seed);
        opts.memory_limit = add_gap(graph, &opts, &all[0]) * 4 / 5;
        add_gap(graph, &opts, &all[1]);
        tsr_graph_destroy(graph);
    }
    for (const gaps *g = all; g < all + 2; g++) {
        print_message("%s: %d of %d optimal, %.2f%% slower in the mean and %.1f%% at worst; %d "
                      "unsolved\n",
                      g == all ? "no limit" : "limited", g->optimal, g->count,
                      100 * g->sum / g->count, 100 * g->worst, g->unsolved);
        assert_true(g->count >= rounds / 3 && g->sum / g->count < 0.03);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(matches_brute_force),
                                       cmocka_unit_test(the_search_of_large_graphs_comes_near)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
