#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "layout/shards.h"

enum {
    MAX_RANKS = 1024,
    MAX_CELLS = 16,   /* Along one side. */
    CORNER_CELLS = 8, /* Shown of a side that has more. */
    MAX_WIDTH = 120,
    LABEL_BYTES = 48
};

/* The first ranges that a rank holds in one dimension; none if its shard is empty. */
typedef struct first_ranges {
    size_t count;
    tsr_range ranges[MAX_CELLS + 1];
} first_ranges;

/* One side of the picture: a tensor dimension, and the first indices at which a range starts or
 * ends. */
typedef struct ruler {
    int dim; /* -1 if the tensor has too few dimensions. */
    int cells;
    int64_t edges[MAX_CELLS + 2];
    bool is_cut_short;
    const first_ranges *held; /* By position. */
} ruler;

static void add_edge(ruler *side, int64_t edge)
{
    int at = 0;
    while (at <= side->cells && side->edges[at] < edge)
        at++;
    if (at > side->cells || side->edges[at] == edge)
        return;
    memmove(&side->edges[at + 1], &side->edges[at], (size_t)(side->cells + 1 - at) * sizeof edge);
    side->edges[at] = edge;
    side->is_cut_short |= side->cells == MAX_CELLS;
    side->cells += side->cells < MAX_CELLS;
}

/* A side with too many cells is cut short, if ranks hold several ranges of it, since its start then
 * shows the pattern. Returns false if the side cannot be drawn. */
static bool measure(const shard_reader *reader, int dim, first_ranges *held, ruler *out)
{
    *out = (ruler){dim, 1, {0, tsr_layout_shape(reader->layout)[dim]}, .held = held};
    bool interleaves = false;
    for (int position = 0; position < reader->positions; position++, held++) {
        const int rank = tsr_mesh_rank(tsr_layout_mesh(reader->layout), position);
        if (tsr_layout_local_count(reader->layout, rank) > 0 &&
            tsr_layout_ranges(reader->layout, rank, dim, MAX_CELLS + 1, held->ranges,
                              &held->count) != TSR_OK)
            return false;
        interleaves |= held->count > 1;
        held->count = held->count > MAX_CELLS ? MAX_CELLS + 1 : held->count;
        for (size_t i = 0; i < held->count; i++) {
            add_edge(out, held->ranges[i].begin);
            add_edge(out, held->ranges[i].end);
        }
    }
    if (out->is_cut_short)
        out->cells = CORNER_CELLS;
    return out->edges[1] > 0 && (interleaves || !out->is_cut_short);
}

/* Picks the two dimensions to show: those that are split, then the last ones. */
static bool choose_rulers(const shard_reader *reader, first_ranges *held, ruler *rows,
                          ruler *columns)
{
    ruler all[TSR_MAX_DIMS] = {0};
    int spare = 2;
    for (int dim = 0; dim < reader->ndim; dim++, held += reader->positions) {
        if (!measure(reader, dim, held, &all[dim]))
            return false;
        spare -= all[dim].cells > 1;
    }
    *rows = *columns = (ruler){.dim = -1, .cells = 1};
    for (int dim = reader->ndim - 1; dim >= 0 && spare >= 0; dim--) {
        if (all[dim].cells == 1 && spare == 0)
            continue;
        spare -= all[dim].cells == 1;
        *(columns->dim < 0 ? columns : rows) = all[dim];
    }
    return columns->dim >= 0;
}

static bool covers(const ruler *side, int position, int cell)
{
    bool found = side->dim < 0;
    for (size_t i = 0; !found && i < side->held[position].count; i++) {
        const tsr_range *range = &side->held[position].ranges[i];
        found = range->begin <= side->edges[cell] && side->edges[cell] < range->end;
    }
    return found;
}

/* Lists the first four holders of a cell, and counts the rest. */
static void name_holders(const shard_reader *reader, const ruler *rows, int row,
                         const ruler *columns, int column, char *label)
{
    int holders = 0;
    int used = 0;
    label[0] = '\0';
    for (int position = 0; position < reader->positions; position++)
        if (covers(rows, position, row) && covers(columns, position, column) && ++holders <= 4)
            used += snprintf(label + used, (size_t)(LABEL_BYTES - used), "%s%d", used ? "," : "",
                             tsr_mesh_rank(tsr_layout_mesh(reader->layout), position));
    if (holders > 4)
        snprintf(label + used, (size_t)(LABEL_BYTES - used), " +%d", holders - 4);
}

static int name_range(const ruler *side, int cell, char *label)
{
    label[0] = '\0';
    return side->dim < 0 ? 0
                         : snprintf(label, LABEL_BYTES, "%lld:%lld", (long long)side->edges[cell],
                                    (long long)side->edges[cell + 1]);
}

static void draw_border(int margin, int width, int columns)
{
    printf("  %*s +", margin, "");
    for (int at = 1; at <= columns * (width + 3); at++)
        putchar(at % (width + 3) ? '-' : '+');
    putchar('\n');
}

static int larger(int a, int b)
{
    return a > b ? a : b;
}

static void draw(const shard_reader *reader, const ruler *rows, const ruler *columns)
{
    char labels[MAX_CELLS][MAX_CELLS][LABEL_BYTES];
    char range[LABEL_BYTES];
    int margin = 0;
    int width = 0;
    for (int row = 0; row < rows->cells; row++) {
        margin = larger(margin, name_range(rows, row, range));
        for (int column = 0; column < columns->cells; column++) {
            name_holders(reader, rows, row, columns, column, labels[row][column]);
            width = larger(width, larger((int)strlen(labels[row][column]),
                                         name_range(columns, column, range)));
        }
    }
    if (margin + 4 + columns->cells * (width + 3) > MAX_WIDTH)
        return;

    if (reader->ndim > 2)
        printf("  Dimension %d runs down and dimension %d across.\n", rows->dim, columns->dim);
    printf("  %*s", margin, "");
    for (int column = 0; column < columns->cells; column++) {
        name_range(columns, column, range);
        printf("   %-*s", column + 1 < columns->cells ? width : 0, range);
    }
    putchar('\n');
    for (int row = 0; row < rows->cells; row++) {
        draw_border(margin, width, columns->cells);
        name_range(rows, row, range);
        printf("  %*s |", margin, range);
        for (int column = 0; column < columns->cells; column++)
            printf(" %-*s |", width, labels[row][column]);
        putchar('\n');
    }
    draw_border(margin, width, columns->cells);
    if (rows->is_cut_short || columns->is_cut_short)
        puts("  This is only the start of the tensor.");
}

void shards_draw(const shard_reader *reader)
{
    ruler rows;
    ruler columns;
    first_ranges *held = reader->positions <= MAX_RANKS
                             ? calloc((size_t)reader->positions * TSR_MAX_DIMS, sizeof *held)
                             : NULL;
    if (held && choose_rulers(reader, held, &rows, &columns))
        draw(reader, &rows, &columns);
    free(held);
}
