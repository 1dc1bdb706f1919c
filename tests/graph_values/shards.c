#include "graph_values/shards.h"

#include <math.h>

#include "einsum/terms.h"
#include "placement/layout.h"
#include "support/test.h"

bool nearly_equal(double a, double b)
{
    return a == b || fabs(a - b) <= 1e-7 * (1 + fmin(fabs(a), fabs(b)));
}

/* Terms differ from their value by whole numbers, so that those of an integer are integers. */
static double term_of(double value, tsr_op op, int size, int coordinate, uint64_t seed)
{
    bool is_chosen = coordinate == (int)(seed % (uint64_t)size);
    if (op == TSR_MAX)
        return is_chosen ? value : value - 1 - (double)(tsri_hash(seed, (uint64_t)coordinate) % 3);
    double noise = (double)(tsri_hash(seed, (uint64_t)coordinate) % 4) -
                   (double)(tsri_hash(seed, (uint64_t)((coordinate + 1) % size)) % 4);
    return noise + (is_chosen || op == TSR_AVG ? value : 0);
}

void shards_add(const tsr_layout *layout, const double *whole, uint64_t seed, shards *to)
{
    const tsr_mesh *mesh = layout->mesh;
    for (int position = 0; position < mesh->size; position++) {
        int rank = tsr_mesh_rank(mesh, position);
        int64_t *indices = global_indices(layout, rank);
        for (int64_t i = tsr_layout_local_count(layout, rank); i-- > 0;) {
            double value = whole[indices[i]];
            uint64_t own = tsri_hash(seed, (uint64_t)indices[i]);
            for (int axis = mesh->axis_count; axis-- > 0;) {
                if (layout->placements[axis].kind != TSR_PARTIAL)
                    continue;
                int coordinate = tsr_mesh_coordinate(mesh, rank, axis);
                value =
                    term_of(value, layout->placements[axis].op, mesh->shape[axis], coordinate, own);
                own = tsri_hash(own, (uint64_t)coordinate + MOST_RANKS);
            }
            to->of_rank[rank][i] += value;
        }
        free(indices);
    }
}

/* Numbers the terms of an element, with the lowest Partial axis varying fastest. */
static int term_number(const tsr_layout *layout, int rank)
{
    int number = 0;
    for (int axis = layout->mesh->axis_count; axis-- > 0;)
        if (layout->placements[axis].kind == TSR_PARTIAL)
            number =
                number * layout->mesh->shape[axis] + tsr_mesh_coordinate(layout->mesh, rank, axis);
    return number;
}

/* The lowest axis is reduced first. */
static double reduce_terms(const tsr_layout *layout, double *terms)
{
    int count = MOST_RANKS;
    for (int axis = 0; axis < layout->mesh->axis_count; axis++) {
        if (layout->placements[axis].kind != TSR_PARTIAL)
            continue;
        tsr_op op = layout->placements[axis].op;
        int size = layout->mesh->shape[axis];
        count /= size;
        for (int i = 0; i < count; i++) {
            double total = terms[i * size];
            for (int k = 1; k < size; k++)
                total =
                    op == TSR_MAX ? fmax(total, terms[i * size + k]) : total + terms[i * size + k];
            terms[i] = op == TSR_AVG ? total / size : total;
        }
    }
    return terms[0];
}

tsr_status shards_gather(const tsr_layout *layout, const shards *from, double *whole)
{
    double terms[MOST_ELEMENTS][MOST_RANKS];
    for (int64_t i = 0; i < layout->element_count; i++)
        for (int k = 0; k < MOST_RANKS; k++)
            terms[i][k] = NAN;
    bool agree = true;
    for (int position = 0; position < layout->mesh->size; position++) {
        int rank = tsr_mesh_rank(layout->mesh, position);
        int number = term_number(layout, rank);
        int64_t *indices = global_indices(layout, rank);
        for (int64_t i = tsr_layout_local_count(layout, rank); i-- > 0;) {
            double value = from->of_rank[rank][i];
            double *known = &terms[indices[i]][number];
            agree &= nearly_equal(value, isnan(*known) ? value : *known);
            *known = value;
        }
        free(indices);
    }
    for (int64_t i = 0; i < layout->element_count; i++)
        whole[i] = reduce_terms(layout, terms[i]);
    return agree ? TSR_OK : tsr_fail(TSR_ERR_MISMATCH, "copies of an element differ, or are NaN");
}

uint64_t shards_held(const tsr_layout *layout, int rank, int dim)
{
    tsr_range ranges[MOST_LENGTH];
    size_t count = 0;
    assert_ok(tsr_layout_ranges(layout, rank, dim, MOST_LENGTH, ranges, &count));
    uint64_t held = 0;
    for (size_t i = 0; i < count; i++)
        held |= ((uint64_t)1 << ranges[i].end) - ((uint64_t)1 << ranges[i].begin);
    return held;
}
