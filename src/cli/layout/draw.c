#include <stdio.h>
#include <string.h>

#include "layout/shards.h"

enum {
    MAX_RANKS = 256,
    MAX_CELLS = 16, /* Along one side. */
    MAX_WIDTH = 120,
    LABEL_BYTES = 48
};

/* One side of the picture: a tensor dimension, and every index at which a box starts or ends. */
typedef struct ruler {
    int dim; /* -1 if the tensor has too few dimensions. */
    int cells;
    int64_t edges[MAX_CELLS + 1];
} ruler;

static bool add_edge(ruler *side, int64_t edge)
{
    int at = 0;
    while (side->edges[at] < edge)
        at++;
    if (side->edges[at] == edge)
        return true;
    if (side->cells == MAX_CELLS)
        return false;
    memmove(&side->edges[at + 1], &side->edges[at], (size_t)(++side->cells - at) * sizeof edge);
    side->edges[at] = edge;
    return true;
}

static bool measure(const shard_reader *reader, int dim, ruler *out)
{
    *out = (ruler){dim, 1, {0, dim < 0 ? 1 : tsr_layout_shape(reader->layout)[dim]}};
    for (int position = 0; dim >= 0 && position < reader->positions; position++) {
        const shard held = shards_at(reader, position);
        for (size_t i = 0; i < held.box_count; i++)
            if (!add_edge(out, held.boxes[i].offset[dim]) ||
                !add_edge(out, held.boxes[i].offset[dim] + held.boxes[i].shape[dim]))
                return false;
    }
    return out->edges[1] > 0;
}

/* Picks the two dimensions to show: those that are split, then the last ones. */
static bool choose_rulers(const shard_reader *reader, ruler *rows, ruler *columns)
{
    ruler all[TSR_MAX_DIMS] = {0};
    int spare = 2;
    for (int dim = 0; dim < reader->ndim; dim++) {
        if (!measure(reader, dim, &all[dim]))
            return false;
        spare -= all[dim].cells > 1;
    }
    measure(reader, -1, rows);
    *columns = *rows;
    for (int dim = reader->ndim - 1; dim >= 0 && spare >= 0; dim--) {
        if (all[dim].cells == 1 && spare == 0)
            continue;
        spare -= all[dim].cells == 1;
        *(columns->dim < 0 ? columns : rows) = all[dim];
    }
    return columns->dim >= 0;
}

static bool covers(const tsr_box *box, const ruler *side, int cell)
{
    return side->dim < 0 || (box->offset[side->dim] <= side->edges[cell] &&
                             side->edges[cell] < box->offset[side->dim] + box->shape[side->dim]);
}

/* Lists the first four holders of a cell, and counts the rest. */
static void name_holders(const shard_reader *reader, const ruler *rows, int row,
                         const ruler *columns, int column, char *label)
{
    int holders = 0;
    int used = 0;
    label[0] = '\0';
    for (int position = 0; position < reader->positions; position++) {
        const shard held = shards_at(reader, position);
        for (size_t i = 0; i < held.box_count; i++)
            if (covers(&held.boxes[i], rows, row) && covers(&held.boxes[i], columns, column) &&
                ++holders <= 4)
                used += snprintf(label + used, (size_t)(LABEL_BYTES - used), "%s%d",
                                 used ? "," : "", held.rank);
    }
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

void shards_draw(const shard_reader *reader)
{
    ruler rows;
    ruler columns;
    if (reader->positions > MAX_RANKS || !choose_rulers(reader, &rows, &columns))
        return;
    char labels[MAX_CELLS][MAX_CELLS][LABEL_BYTES];
    char range[LABEL_BYTES];
    int margin = 0;
    int width = 0;
    for (int row = 0; row < rows.cells; row++) {
        margin = larger(margin, name_range(&rows, row, range));
        for (int column = 0; column < columns.cells; column++) {
            name_holders(reader, &rows, row, &columns, column, labels[row][column]);
            width = larger(width, larger((int)strlen(labels[row][column]),
                                         name_range(&columns, column, range)));
        }
    }
    if (margin + 4 + columns.cells * (width + 3) > MAX_WIDTH)
        return;

    if (reader->ndim > 2)
        printf("  Dimension %d runs down and dimension %d across.\n", rows.dim, columns.dim);
    printf("  %*s", margin, "");
    for (int column = 0; column < columns.cells; column++) {
        name_range(&columns, column, range);
        printf("   %-*s", column + 1 < columns.cells ? width : 0, range);
    }
    putchar('\n');
    for (int row = 0; row < rows.cells; row++) {
        draw_border(margin, width, columns.cells);
        name_range(&rows, row, range);
        printf("  %*s |", margin, range);
        for (int column = 0; column < columns.cells; column++)
            printf(" %-*s |", width, labels[row][column]);
        putchar('\n');
    }
    draw_border(margin, width, columns.cells);
}
