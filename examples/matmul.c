/* C = A B from any placements. Tessera says what must move, and each rank multiplies its own parts
 * with BLAS. Without placements, it shows the three classic ways on a line of ranks.
 *
 *     matmul --mesh 2x3 --a S0,S1 --b S0,S1 --c S0,S1
 *     mpirun -np 3 matmul --device cuda */
#include "matrix.h"

/* Four ranks divide none of these evenly. */
enum {
    M = 50,
    K = 70,
    N = 30
};

/* The placements that A and B have, and those wanted for C. */
typedef struct problem {
    const char *title;
    const char *a;
    const char *b;
    const char *c;
} problem;

static const problem classics[] = {
    {"Row-parallel", "S0", "R", "R"},
    {"Column-parallel", "R", "S1", "S0"},
    {"Contracted dimension", "S1", "S0", "S0"},
};

static problem asked = {.title = "As asked"};

/* Planning needs no context, so one rank can do it alone. */
static tsr_status show_move(const worker *w, const char *name, const tsr_layout *from,
                            const tsr_layout *to)
{
    if (w->rank != 0)
        return TSR_OK;
    char *text = NULL;
    if (tsr_layout_equal(from, to)) {
        TRY(tsr_layout_to_text(to, &text));
        worker_say(w, "%s stays as %s\n", name, text);
        tsr_text_free(text);
        return TSR_OK;
    }
    tsr_plan *plan;
    TRY(tsr_plan_create(1, &(tsr_move){from, to, .dtype = TSR_F32, .name = name}, NULL, &plan));
    const tsr_status status = tsr_plan_to_text(plan, &text);
    if (status == TSR_OK)
        worker_say(w, "%s", text);
    tsr_text_free(text);
    tsr_plan_destroy(plan);
    return status;
}

static tsr_status carry_out(worker *w, const tsr_strategy *strategy, const matrix given[2],
                            const tsr_layout *wanted)
{
    matrix needed[2];
    matrix product;
    matrix c;
    for (int i = 0; i < 2; i++) {
        TRY(show_move(w, i == 0 ? "A" : "B", given[i].layout, strategy->inputs[i]));
        TRY(matrix_reshard(w, &given[i], strategy->inputs[i], &needed[i]));
    }
    TRY(matrix_make(w, strategy->output, NULL, &product));
    TRY(multiply(w, 1, needed[0].local, needed[1].local, 0, product.local));
    TRY(show_move(w, "C", strategy->output, wanted));
    TRY(matrix_reshard(w, &product, wanted, &c));
    return matrix_check_product(w, &c, K);
}

static tsr_status solve(worker *w, const problem *p)
{
    matrix given[2];
    tsr_einsum einsum = {"mk,kn->mn", .dtype = TSR_F32};
    TRY(matrix_new(w, w->mesh, M, K, p->a ? p->a : "", sample_a, &given[0]));
    TRY(matrix_new(w, w->mesh, K, N, p->b ? p->b : "", sample_b, &given[1]));
    einsum.inputs[0] = given[0].layout;
    einsum.inputs[1] = given[1].layout;
    if (p->c)
        TRY(layout_make(w, w->mesh, M, N, p->c, &einsum.wanted));

    tsr_strategies *found;
    TRY(tsr_einsum_from_inputs(&einsum, NULL, &found));
    const tsr_strategy *strategy = tsr_strategies_at(found, 0);
    worker_say(w, "%s\n", p->title);
    const tsr_status status =
        carry_out(w, strategy, given, p->c ? einsum.wanted : strategy->output);
    worker_say(w, "\n");
    tsr_strategies_destroy(found);
    return status;
}

static tsr_status run(worker *w)
{
    if (asked.a || asked.b || asked.c)
        return solve(w, &asked);
    for (size_t i = 0; i < sizeof classics / sizeof *classics; i++)
        TRY(solve(w, &classics[i]));
    return TSR_OK;
}

int main(int argc, char **argv)
{
    static const option options[] = {{"--a", &asked.a}, {"--b", &asked.b}, {"--c", &asked.c}, {0}};
    static const example matmul = {
        "Usage: matmul [--device cpu|cuda] [--mesh 2x2] [--a S0,S1] [--b R,P] [--c S1,S0]\n", 0,
        options, run};
    return example_main(&matmul, argc, argv);
}
