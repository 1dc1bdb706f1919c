#include "sync/maxima.h"

#include <string.h>

#include "base/status.h"
#include "placement/tiling.h"

enum {
    MOST_HOLDERS = 1 << 24 /* Of one weight: a rank counts once for each of its boxes in a cell. */
};

typedef struct tsri_team {
    struct tsri_team *next;
    const char *name;
    int64_t length;
    size_t terms; /* Arrays. They are the same in a team of one. */
    size_t result;
    int size;
    int ranks[];
} team;

typedef struct shared_cell {
    const team *team;
    int64_t first; /* In the team's maxima. */
} shared_cell;

/* A rank has some of a cell. */
typedef struct holder {
    uint64_t cell;
    int rank;
    bool has_part;
} holder;

typedef struct finder {
    tsri_program *program;
    tsri_teams *teams;
    const tsri_weight *weight;
    const tsri_wide_boxes *boxes;
    tsri_cells *cells;
    bool all;
    const tsri_spans *const **spans; /* By box, dimension of its array, and position. */
    holder *holders;
    size_t holder_count;
    size_t holder_capacity;
} finder;

static int compare_indices(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static int compare_holders(const void *a, const void *b)
{
    const holder *x = a;
    const holder *y = b;
    return x->cell != y->cell ? (x->cell > y->cell) - (x->cell < y->cell) : x->rank - y->rank;
}

static const tsr_layout *layout_of(const finder *f, size_t box)
{
    return f->program->arrays[f->boxes->items[box].wide.array].layout;
}

static tsr_status list_spans(finder *f)
{
    tsri_arena *arena = &f->cells->arena;
    f->spans = tsri_arena_alloc(arena, f->boxes->count * TSR_MAX_DIMS * sizeof *f->spans);
    for (size_t box = 0; f->spans && box < f->boxes->count; box++) {
        tsri_tiling tiling;
        tsri_tiling_of_layout(layout_of(f, box), &tiling);
        for (int d = 0; d < tiling.ndim; d++)
            f->spans[box * TSR_MAX_DIMS + d] = tsri_tiling_dim_spans(&tiling, d, arena);
    }
    return arena->failed ? TSR_ERR_NOMEM : TSR_OK;
}

static tsri_box_walk walk_shard(const finder *f, size_t box, int position)
{
    tsri_spans shard[TSR_MAX_DIMS];
    for (int d = 0; d < layout_of(f, box)->ndim; d++)
        shard[d] = *f->spans[box * TSR_MAX_DIMS + d][position];
    return tsri_walk_of(&f->boxes->items[box].wide, shard);
}

/* An edge inside a block gives both of that block's edges. */
static tsr_status add_edge(finder *f, int dim, int64_t edge, size_t *capacity, bool *is_inside)
{
    tsri_cells *cells = f->cells;
    int64_t *edges =
        tsri_grow(cells->edges[dim], capacity, cells->edge_count[dim] + 2, sizeof *edges);
    if (!edges)
        return TSR_ERR_NOMEM;
    int64_t length = f->weight->shape[dim];
    int64_t below = edge == length ? edge : edge - edge % cells->blocks[dim];
    cells->edges[dim] = edges;
    edges[cells->edge_count[dim]++] = below;
    if (below < edge)
        edges[cells->edge_count[dim]++] = below + TSRI_MIN(cells->blocks[dim], length - below);
    *is_inside |= below < edge;
    return TSR_OK;
}

static tsr_status find_edges(finder *f, int dim, bool *any_inside)
{
    size_t capacity = 0;
    for (size_t box = 0; box < f->boxes->count; box++) {
        const tsri_component *wide = &f->boxes->items[box].wide;
        const tsri_spans one = tsri_spans_of(0, 1);
        const tsri_spans *last = NULL;
        for (int position = 0; position < layout_of(f, box)->mesh->size; position++) {
            const tsri_spans *held =
                wide->dim[dim] < 0 ? &one : f->spans[box * TSR_MAX_DIMS + wide->dim[dim]][position];
            for (int64_t at = 0; held != last && at < held->length;) {
                tsri_interval interval = tsri_spans_interval_at(held, at);
                at += interval.end - interval.begin;
                TSRI_TRY(
                    add_edge(f, dim, wide->first[dim] + interval.begin, &capacity, any_inside));
                TSRI_TRY(add_edge(f, dim, wide->first[dim] + interval.end, &capacity, any_inside));
            }
            last = held;
        }
    }
    int64_t *edges = f->cells->edges[dim];
    size_t count = 0;
    if (edges)
        qsort(edges, f->cells->edge_count[dim], sizeof *edges, compare_indices);
    for (size_t i = 0; edges && i < f->cells->edge_count[dim]; i++)
        if (!count || edges[i] != edges[count - 1])
            edges[count++] = edges[i];
    f->cells->edge_count[dim] = count;
    return TSR_OK;
}

void tsri_cells_bound(const tsri_cells *cells, tsri_box_walk *walk)
{
    for (int d = 0; d < cells->ndim; d++) {
        walk->edges[d] = cells->edges[d];
        walk->edge_count[d] = cells->edge_count[d];
    }
}

/* Numbers the cell at an index, and gives its box. There are no more cells than elements. */
static uint64_t cell_at(const tsri_cells *cells, const int64_t *index, tsri_range_box *box)
{
    uint64_t number = 0;
    for (int d = 0; d < cells->ndim; d++) {
        size_t edge = tsri_edge_before(cells->edge_count[d], cells->edges[d], index[d]);
        number = number * (cells->edge_count[d] - 1) + edge;
        box->begin[d] = cells->edges[d][edge];
        box->end[d] = cells->edges[d][edge + 1];
    }
    return number;
}

static int64_t blocks_in(const tsri_cells *cells, uint64_t number)
{
    int64_t count = 1;
    for (int d = cells->ndim - 1; d >= 0; number /= cells->edge_count[d--] - 1) {
        const int64_t *edge = &cells->edges[d][number % (cells->edge_count[d] - 1)];
        count *= tsri_ceil_div(edge[1] - edge[0], cells->blocks[d]);
    }
    return count;
}

static tsr_status add_holders(finder *f, size_t box, int position)
{
    tsri_box_walk walk = walk_shard(f, box, position);
    for (tsri_cells_bound(f->cells, &walk); tsri_walk_next(&walk);) {
        if (f->holder_count == MOST_HOLDERS)
            return tsri_fail(TSR_ERR_UNSUPPORTED, "its shards cut its blocks in too many places");
        holder *grown =
            tsri_grow(f->holders, &f->holder_capacity, f->holder_count + 1, sizeof *grown);
        if (!grown)
            return TSR_ERR_NOMEM;
        f->holders = grown;
        tsri_range_box cell = {0};
        uint64_t number = cell_at(f->cells, walk.box.begin, &cell);
        grown[f->holder_count++] =
            (holder){number, tsri_mesh_rank(layout_of(f, box)->mesh, position),
                     f->all || memcmp(&cell, &walk.box, sizeof cell) != 0};
    }
    return TSR_OK;
}

static bool has_ranks(const void *item, const void *key)
{
    const team *a = item;
    const team *b = key;
    return a->size == b->size && memcmp(a->ranks, b->ranks, (size_t)a->size * sizeof(int)) == 0;
}

/* The holders are those of one cell, in the order of their ranks. */
static tsr_status find_team(finder *f, const holder *first, const holder *end, team **out)
{
    tsri_program *p = f->program;
    tsri_arena_mark mark = p->arena.top;
    team *made = tsri_arena_alloc(&p->arena, sizeof *made + (size_t)(end - first) * sizeof(int));
    if (!made)
        return TSR_ERR_NOMEM;
    *made = (team){.name = f->weight->name};
    for (const holder *h = first; h < end; h++)
        if (h == first || h->rank != h[-1].rank)
            made->ranks[made->size++] = h->rank;
    uint64_t hash = tsri_hash_bytes(0, made->ranks, (size_t)made->size * sizeof(int));
    if ((*out = tsri_table_find(&f->teams->by_ranks, hash, has_ranks, made))) {
        tsri_arena_rewind(&p->arena, mark);
        return TSR_OK;
    }
    const tsr_named_tensor later = {0};
    TSRI_TRY(tsri_program_add_array(p, &later, (tsri_address){TSRI_CLEARED_AREA, 0}, &made->terms));
    made->result = made->terms;
    if (made->size > 1)
        TSRI_TRY(
            tsri_program_add_array(p, &later, (tsri_address){TSRI_RESULT_AREA, 0}, &made->result));
    *(f->teams->last ? &f->teams->last->next : &f->teams->first) = made;
    *out = f->teams->last = made;
    return tsri_table_add(&f->teams->by_ranks, hash, made);
}

static tsr_status form_teams(finder *f)
{
    qsort(f->holders, f->holder_count, sizeof *f->holders, compare_holders);
    const holder *last = f->holders + f->holder_count;
    for (const holder *first = f->holders, *end = first; first < last; first = end) {
        bool is_shared = false;
        bool is_own = false;
        for (; end < last && end->cell == first->cell; end++) {
            is_shared |= end->has_part;
            is_own |= end->rank == f->program->rank;
        }
        if (!is_shared)
            continue;
        team *found;
        TSRI_TRY(find_team(f, first, end, &found));
        if (is_own) {
            shared_cell *cell = tsri_arena_alloc(&f->cells->arena, sizeof *cell);
            if (!cell)
                return TSR_ERR_NOMEM;
            *cell = (shared_cell){found, found->length};
            TSRI_TRY(tsri_table_add(&f->cells->shared, first->cell, cell));
        }
        found->length += blocks_in(f->cells, first->cell);
    }
    return TSR_OK;
}

static tsri_address locate(const tsri_cells *cells, const int64_t *index, bool reduced,
                           tsri_matrix *matrix)
{
    tsri_range_box box = {0};
    const shared_cell *cell =
        cells->shared.count
            ? tsri_table_find(&cells->shared, cell_at(cells, index, &box), NULL, NULL)
            : NULL;
    if (!cell)
        return (tsri_address){0};
    int64_t stride = sizeof(uint32_t);
    int64_t offset = cell->first * stride;
    for (int d = cells->ndim; d-- > 0;) {
        if (matrix && d >= cells->ndim - 2)
            matrix->stride[d - (cells->ndim - 2)] = stride;
        offset += (index[d] - box.begin[d]) / cells->blocks[d] * stride;
        stride *= tsri_ceil_div(box.end[d] - box.begin[d], cells->blocks[d]);
    }
    return (tsri_address){reduced ? cell->team->result : cell->team->terms, offset};
}

tsri_address tsri_cells_maximum(const tsri_cells *cells, const int64_t *index, tsri_matrix *matrix)
{
    return locate(cells, index, true, matrix);
}

static tsr_status add_tasks(finder *f, const tsri_wide_box *box)
{
    tsri_holding wide;
    TSRI_TRY(tsri_holding_of(f->program, &box->wide, &f->cells->arena, &wide));
    tsri_box_walk walk = tsri_walk_of(&box->wide, wide.region.dim);
    walk.by_matrix = true;
    for (tsri_cells_bound(f->cells, &walk); !wide.is_empty && tsri_walk_next(&walk);) {
        tsri_sync_task t =
            tsri_weight_task(f->program, f->weight, TSRI_FIND_MAXIMA, &walk.box, f->cells->blocks);
        t.step = TSRI_MAXIMA_STEP;
        t.task.wide_dtype = f->program->arrays[box->wide.array].dtype;
        t.operands[TSRI_WIDE] = tsri_holding_at(&wide, walk.box.begin, &t.task.wide);
        t.operands[TSRI_MAXIMA] = locate(f->cells, walk.box.begin, false, &t.task.maxima);
        if (t.operands[TSRI_MAXIMA].array)
            TSRI_TRY(tsri_program_add_task(f->program, &t));
    }
    return TSR_OK;
}

static tsr_status find(finder *f)
{
    bool any_shared = f->all;
    TSRI_TRY(list_spans(f));
    for (int d = 0; d < f->cells->ndim; d++)
        TSRI_TRY(find_edges(f, d, &any_shared));
    if (!any_shared) {
        memset(f->cells->edge_count, 0, sizeof f->cells->edge_count);
        return TSR_OK;
    }
    for (size_t box = 0; box < f->boxes->count; box++)
        for (int position = 0; position < layout_of(f, box)->mesh->size; position++)
            TSRI_TRY(add_holders(f, box, position));
    if (f->holders)
        TSRI_TRY(form_teams(f));
    tsri_program_expect_tasks(f->program, TSRI_CLEAR_STEP, 0);
    tsri_program_expect_tasks(f->program, TSRI_MAXIMA_STEP, f->holder_count);
    for (size_t box = 0; box < f->boxes->count; box++)
        TSRI_TRY(add_tasks(f, &f->boxes->items[box]));
    return TSR_OK;
}

tsr_status tsri_cells_find(tsri_program *program, tsri_teams *teams, const tsri_weight *weight,
                           const int64_t *blocks, bool all, const tsri_wide_boxes *boxes,
                           tsri_cells *out)
{
    *out = (tsri_cells){.ndim = weight->ndim, .blocks = blocks};
    finder f = {program, teams, weight, boxes, out, .all = all};
    tsr_status status = find(&f);
    free(f.holders);
    return status;
}

void tsri_cells_finish(tsri_cells *cells)
{
    for (int d = 0; d < cells->ndim; d++)
        free(cells->edges[d]);
    tsri_table_free(&cells->shared, NULL);
    (void)tsri_arena_finish(&cells->arena);
}

static tsr_status lay_out(tsri_program *p, const team *t, tsr_placement placement, size_t array)
{
    tsr_mesh *mesh;
    tsr_layout *layout;
    TSRI_TRY(tsr_mesh_create(1, &t->size, t->ranks, NULL, &mesh));
    tsr_status status = tsr_layout_create(mesh, 1, &t->length, 1, &placement, NULL, &layout);
    tsr_mesh_destroy(mesh);
    p->arrays[array] = (tsr_named_tensor){.name = t->name, .dtype = TSR_U32};
    p->homes[array].offset = (int64_t)p->cleared_bytes;
    return tsri_program_adopt(p, status, layout, &p->arrays[array].layout);
}

static tsr_status add_move(tsri_program *p, const team *t)
{
    TSRI_TRY(lay_out(p, t, tsr_replicate(), t->result));
    if (t->size > 1) {
        TSRI_TRY(lay_out(p, t, tsr_partial(TSR_MAX), t->terms));
        TSRI_TRY(tsri_program_move(p, TSRI_SHARE_STEP, NULL, t->terms, t->result));
    }
    p->cleared_bytes += tsri_program_local_bytes(p, t->result);
    for (const int *rank = t->ranks; rank < t->ranks + t->size; rank++)
        p->uses[*rank].maxima = tsri_saturating_add(
            p->uses[*rank].maxima, tsri_staged_bytes((uint64_t)t->length, TSR_U32));
    return TSR_OK;
}

tsr_status tsri_teams_close(tsri_program *program, tsri_teams *teams, tsr_status status)
{
    for (const team *t = teams->first; t && status == TSR_OK; t = t->next)
        status = add_move(program, t);
    tsri_table_free(&teams->by_ranks, NULL);
    *teams = (tsri_teams){0};
    return status;
}
