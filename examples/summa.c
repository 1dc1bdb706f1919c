/* SUMMA: C = A B with all three cut into blocks on a grid of ranks. No rank ever holds more of A or
 * B than its own block and one thin panel.
 *
 * A panel of A's columns is a tensor whose ragged shard says which ranks have it. Moving that to
 * Replicate broadcasts it along each row of the grid. B's panel goes down the columns. */
#include "matrix.h"

enum {
    M = 50,
    K = 70,
    N = 30,
    PANEL = 16,
    LONGEST_AXIS = 256
};

/* One input. Mesh axis `dim` cuts its dimension `dim`, which is the contracted one. */
typedef struct input {
    int dim;
    matrix blocks;
    matrix panel; /* With room for the widest. */
} input;

static int64_t clamp(int64_t value, int64_t least, int64_t most)
{
    return value < least ? least : value > most ? most : value;
}

/* Describes the panel's move. It is read in place, as a view of the block. */
static tsr_status describe_panel(const worker *w, const input *in, int first, int width,
                                 tsr_layout *layouts[2], tsr_buffers *buffers)
{
    const int parts = tsr_mesh_axis_size(w->mesh, in->dim);
    const int64_t part_length = (K + parts - 1) / parts;
    int64_t held[LONGEST_AXIS];
    for (int part = 0; part < parts; part++)
        held[part] = clamp((part + 1) * part_length, first, first + width) -
                     clamp(part * part_length, first, first + width);

    const int own = tsr_mesh_coordinate(w->mesh, w->rank, in->dim);
    const block *local = &in->blocks.local;
    const int64_t skipped = clamp(first - own * part_length, 0, K) * (in->dim ? 1 : local->columns);
    *buffers = (tsr_buffers){held[own] && local->data ? local->data + skipped : NULL,
                             in->panel.local.data};

    const int64_t shape[] = {in->dim ? M : width, in->dim ? width : N};
    tsr_placement placements[] = {tsr_shard(0), tsr_shard(1)};
    placements[in->dim].sizes = held;
    placements[in->dim].size_count = parts;
    TRY(tsr_layout_create(w->mesh, 2, shape, 2, placements, NULL, &layouts[0]));
    placements[in->dim] = tsr_replicate();
    return tsr_layout_create(w->mesh, 2, shape, 2, placements, NULL, &layouts[1]);
}

/* Both panels travel in one batch. */
static tsr_status share_panels(const worker *w, const input *a, const input *b, int first,
                               int width)
{
    tsr_layout *layouts[4] = {0};
    tsr_buffers buffers[2];
    tsr_status status = describe_panel(w, a, first, width, layouts, &buffers[0]);
    if (status == TSR_OK)
        status = describe_panel(w, b, first, width, layouts + 2, &buffers[1]);
    const tsr_move moves[] = {{layouts[0], layouts[1], .dtype = TSR_F32, .name = "A"},
                              {layouts[2], layouts[3], .dtype = TSR_F32, .name = "B"}};
    const tsr_strides strides[] = {{.source = (int64_t[]){a->blocks.local.columns, 1}}, {0}};
    tsr_reshard_opts opts = TSR_RESHARD_OPTS_INIT;
    opts.strides = strides;
    opts.memory = w->device.memory;
    opts.stream = w->device.stream;
    if (status == TSR_OK)
        status = tsr_reshard(w->context, 2, moves, buffers, &opts);
    for (int i = 0; i < 4; i++)
        tsr_layout_destroy(layouts[i]);
    return status;
}

static tsr_status run(worker *w)
{
    input a = {.dim = 1};
    input b = {.dim = 0};
    matrix c;
    if (tsr_mesh_axis_size(w->mesh, 1) > LONGEST_AXIS)
        return tsr_fail(TSR_ERR_INVALID, "a row of the grid has over %d ranks", LONGEST_AXIS);
    TRY(matrix_new(w, w->mesh, M, K, "S0,S1", sample_a, &a.blocks));
    TRY(matrix_new(w, w->mesh, K, N, "S0,S1", sample_b, &b.blocks));
    TRY(matrix_new(w, w->mesh, M, N, "S0,S1", NULL, &c));
    TRY(matrix_new(w, w->mesh, M, PANEL, "S0,R", NULL, &a.panel));
    TRY(matrix_new(w, w->mesh, PANEL, N, "R,S1", NULL, &b.panel));

    worker_say(w, "%dx%d times %dx%d on a %dx%d grid, in panels of %d\n", M, K, K, N,
               tsr_mesh_axis_size(w->mesh, 0), tsr_mesh_axis_size(w->mesh, 1), PANEL);
    for (int first = 0; first < K; first += PANEL) {
        const int width = (int)clamp(K - first, 0, PANEL);
        a.panel.local.columns = b.panel.local.rows = width;
        TRY(share_panels(w, &a, &b, first, width));
        TRY(multiply(w, 1, a.panel.local, b.panel.local, 1, c.local));
    }
    return matrix_check_product(w, &c, K);
}

int main(int argc, char **argv)
{
    static const example summa = {"Usage: summa [--device cpu|cuda] [--mesh 2x2]\n", 2, NULL, run};
    return example_main(&summa, argc, argv);
}
