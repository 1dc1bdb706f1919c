/* How long it takes to choose a matmul's layouts, and a chain's. */
#include <stdio.h>
#include <stdlib.h>

#include <tessera/einsum.h>

#include "base/clock.h"

enum {
    ROUNDS = 11,
    LAYERS = 4
};

typedef struct problem {
    tsr_einsum matmul;
    tsr_einsum chain[3 * LAYERS];
} problem;

typedef tsr_status (*method)(const problem *p, tsr_strategies **out);

static void check(tsr_status status)
{
    if (status != TSR_OK) {
        fprintf(stderr, "%s\n", tsr_last_error());
        exit(EXIT_FAILURE);
    }
}

static tsr_layout *matrix(const tsr_mesh *mesh, int64_t rows, int64_t columns, const char *text)
{
    int count;
    tsr_placement *placements;
    tsr_layout *layout;
    check(tsr_placements_from_text(text, &count, &placements));
    check(tsr_layout_create(mesh, 2, (int64_t[]){rows, columns}, count, placements, NULL, &layout));
    tsr_placements_free(placements);
    return layout;
}

static tsr_status propagate(const problem *p, tsr_strategies **out)
{
    return tsr_einsum_from_inputs(&p->matmul, NULL, out);
}

static tsr_status search(const problem *p, tsr_strategies **out)
{
    return tsr_einsum_search(&p->matmul, NULL, out);
}

static tsr_status search_chain(const problem *p, tsr_strategies **out)
{
    return tsr_einsum_search_chain(sizeof p->chain / sizeof *p->chain, p->chain, NULL, out);
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_ms(method choose, const problem *p, int rounds, size_t *count)
{
    double times[ROUNDS];
    for (int round = 0; round < rounds; round++) {
        tsr_strategies *found;
        const int64_t start = tsri_now_ns();
        check(choose(p, &found));
        *count = tsr_strategies_count(found);
        tsr_strategies_destroy(found);
        times[round] = (double)(tsri_now_ns() - start) * 1e-6;
    }
    qsort(times, (size_t)rounds, sizeof *times, ascending);
    return times[rounds / 2];
}

static void time_mesh(const int *shape)
{
    tsr_mesh *mesh;
    check(tsr_mesh_create(3, shape, NULL, NULL, &mesh));
    /* The inputs cut k on different axes, so even propagation has to compare costs. */
    tsr_layout *layouts[] = {matrix(mesh, 8192, 4096, "S0,S1,S0"),
                             matrix(mesh, 4096, 14336, "S0,S1,S1"),
                             matrix(mesh, 8192, 14336, "S0,R,S1"), matrix(mesh, 14336, 4096, "")};
    problem p = {
        .matmul = {"mk,kn->mn", {layouts[0], layouts[1]}, .wanted = layouts[2], .dtype = TSR_BF16}};
    for (tsr_einsum *e = p.chain; e < p.chain + 3 * LAYERS; e += 3) {
        e[0] = (tsr_einsum){"bd,df->bf", {NULL, layouts[1]}, {false, true}, .dtype = TSR_BF16};
        e[1] = (tsr_einsum){"bf->bf", .dtype = TSR_BF16, .combine = TSR_COMBINE_OTHER};
        e[2] = (tsr_einsum){"bf,fd->bd", {NULL, layouts[3]}, {false, true}, .dtype = TSR_BF16};
    }
    p.chain[0].inputs[0] = p.chain[3 * LAYERS - 1].wanted = layouts[0];

    size_t count;
    const double chain_ms = median_ms(search_chain, &p, 3, &count);
    const double propagate_ms = median_ms(propagate, &p, ROUNDS, &count);
    const double search_ms = median_ms(search, &p, ROUNDS, &count);
    printf("| %dx%dx%d | %d | %zu | %.2f | %.2f | %.0f |\n", shape[0], shape[1], shape[2],
           tsr_mesh_size(mesh), count, search_ms, propagate_ms, chain_ms);
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++)
        tsr_layout_destroy(layouts[i]);
    tsr_mesh_destroy(mesh);
}

int main(void)
{
    static const int meshes[][3] = {{2, 2, 2}, {2, 3, 5}, {4, 4, 4},
                                    {4, 8, 8}, {8, 8, 8}, {16, 8, 8}};
    printf("| Mesh | Ranks | Strategies | Search, ms | Propagation, ms | Chain of %d, ms |\n"
           "|---|---:|---:|---:|---:|---:|\n",
           3 * LAYERS);
    for (size_t i = 0; i < sizeof meshes / sizeof *meshes; i++)
        time_mesh(meshes[i]);
    return EXIT_SUCCESS;
}
