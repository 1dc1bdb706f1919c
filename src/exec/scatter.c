#include "exec/scatter.h"

#include "comm/shm/attach.h"

typedef struct walk {
    const tsri_index_map *maps;
    int64_t first[TSR_MAX_DIMS]; /* Where the slice begins in its box. */
    const int64_t *extent;
    tsri_strided_box_visit *visit;
    void *user;
    tsri_strided_box box;
} walk;

/* The part of one map that is to be visited; with no map, the dimension is finished. */
typedef struct stretch {
    const tsri_index_map *map;
    int64_t from;
    int64_t to;
} stretch;

static tsr_status walk_stretch(walk *w, int dim, stretch s);

static void advance(walk *w, int dim, const int64_t *step, int64_t times)
{
    for (int side = 0; side < 3; side++)
        w->box.offset[side][dim] += step[side] * times;
}

/* Dimensions are taken from the innermost, so that those get the task's loops. */
static tsr_status walk_dim(walk *w, int dim)
{
    if (dim < 0)
        return w->visit(w->user, &w->box);
    for (int side = 0; side < 3; side++)
        w->box.offset[side][dim] = -w->first[dim];
    return walk_stretch(w, dim,
                        (stretch){&w->maps[dim], w->first[dim], w->first[dim] + w->extent[dim]});
}

/* Puts a loop inside the others of its dimension, which are the last. Returns its place. */
static int insert_loop(tsri_strided_box *box, tsri_loop loop)
{
    int at = box->loop_count++;
    for (; at > 0 && box->loops[at - 1].dim == loop.dim; at--)
        box->loops[at] = box->loops[at - 1];
    box->loops[at] = loop;
    return at;
}

static void remove_loop(tsri_strided_box *box, int at)
{
    for (box->loop_count--; at < box->loop_count; at++)
        box->loops[at] = box->loops[at + 1];
}

/* Visits `body` for rounds `first` up to `end`: as a loop of the task, if it has one left. */
static inline tsr_status walk_loop(walk *w, int dim, const int64_t *step, int64_t first,
                                   int64_t end, stretch body)
{
    bool in_task = end - first > 1 && w->box.loop_count < TSR_MAX_DIMS;
    int at = in_task ? insert_loop(&w->box, (tsri_loop){dim, end - first, step}) : 0;
    for (int64_t round = first; round < (in_task ? first + 1 : end); round++) {
        advance(w, dim, step, round);
        TSRI_TRY(body.map ? walk_stretch(w, dim, body) : walk_dim(w, dim - 1));
        advance(w, dim, step, -round);
    }
    if (in_task)
        remove_loop(&w->box, at);
    return TSR_OK;
}

/* `from` and `to` count from the entry's start. */
static tsr_status walk_entry(walk *w, int dim, const tsri_map_entry *entry, int64_t from,
                             int64_t to)
{
    static const int64_t one_by_one[] = {1, 1, 1};
    if (!entry->inner.count)
        return walk_loop(w, dim, one_by_one, from, to, (stretch){0});
    int64_t period = entry->step[TSRI_PACKED];
    while (from < to) {
        int64_t round = from / period;
        stretch body = {&entry->inner, from % period, TSRI_MIN(to - round * period, period)};
        int64_t rounds = body.to - body.from == period ? (to - from) / period : 1;
        TSRI_TRY(walk_loop(w, dim, entry->step, round, round + rounds, body));
        from += rounds * (body.to - body.from);
    }
    return TSR_OK;
}

static tsr_status walk_stretch(walk *w, int dim, stretch s)
{
    const tsri_map_entry *entry = s.map->entries;
    for (size_t count = s.map->count; count > 1;) {
        bool reached = entry[count / 2].start[TSRI_PACKED] <= s.from;
        entry += reached ? count / 2 : 0;
        count = reached ? count - count / 2 : count / 2;
    }
    for (; s.from < s.to; entry++) {
        int64_t start = entry->start[TSRI_PACKED];
        int64_t end = TSRI_MIN(s.to, start + entry->length);
        advance(w, dim, entry->start, 1);
        TSRI_TRY(walk_entry(w, dim, entry, s.from - start, end - start));
        advance(w, dim, entry->start, -1);
        s.from = end;
    }
    return TSR_OK;
}

tsr_status tsri_slice_scatter(const tsri_part *part, const tsri_slice *slice,
                              tsri_strided_box_visit *visit, void *user)
{
    walk w; /* Zeroing it would cost as much as a small copy. */
    w.maps = tsri_box_maps(part, slice->box);
    w.extent = slice->extent;
    w.visit = visit;
    w.user = user;
    w.box.ndim = part->ndim;
    w.box.loop_count = 0;
    for (int d = 0; d < part->ndim; d++)
        w.first[d] = slice->from[d] - tsri_box_extent(part, slice->box)[part->ndim + d];
    return walk_dim(&w, part->ndim - 1);
}

int64_t tsri_part_contiguous_bytes(const tsri_part *part, uint32_t index, const int64_t *stride)
{
    const int64_t *extent = tsri_box_extent(part, index);
    int64_t typical[TSR_MAX_DIMS];
    for (int d = 0; tsri_part_is_scattered(part) && d < part->ndim; d++)
        typical[d] = tsri_box_maps(part, index)[d].mean_interval;
    int outer;
    return tsri_contiguous_bytes(part->ndim, tsri_part_is_scattered(part) ? typical : extent,
                                 stride, tsr_dtype_size(part->from_dtype), &outer);
}
