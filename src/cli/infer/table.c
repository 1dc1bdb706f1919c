#include "infer/table.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    LONGEST_PERIOD = 2048, /* Rows. It bounds the time taken to look for repeats. */
    FEWEST_HIDDEN = 8,     /* A shorter run is quicker to read than a note about it. */
    WIDEST_COLUMN = 64     /* A wider cell moves only the rest of its own row. */
};

typedef struct row {
    uint64_t hash; /* Of its cells, but for the names. */
    size_t period; /* If this is the first of some hidden rows: how many rows they repeat. */
    size_t hidden; /* And how many they are. */
} row;

static void fill(const table *t, size_t index, phrase *cells)
{
    for (int c = 0; t->columns[c].heading; c++)
        cells[c] = (phrase){0};
    t->fill(t->source, index, cells);
}

/* FNV-1a. */
static uint64_t hash_row(const table *t, size_t index)
{
    phrase cells[TABLE_MAX_COLUMNS];
    fill(t, index, cells);
    uint64_t hash = 0xcbf29ce484222325;
    for (int c = 0; t->columns[c].heading; c++)
        for (size_t i = 0; t->columns[c].kind != COLUMN_NAMES && i <= cells[c].bytes; i++)
            hash = (hash ^ (unsigned char)cells[c].text[i]) * 0x100000001b3;
    return hash;
}

/* Hides the longest run of whole repeats of the first rows, if it is worth it. Returns the number
 * of rows that are settled. */
static size_t fold_start(row *rows, size_t count)
{
    size_t best_period = 0;
    size_t most = FEWEST_HIDDEN - 1;
    for (size_t period = 1; period <= LONGEST_PERIOD && period + most < count; period++) {
        size_t same = 0;
        while (period + same < count && rows[same].hash == rows[period + same].hash)
            same++;
        if (same - same % period > most) {
            most = same - same % period;
            best_period = period;
        }
    }
    if (!best_period)
        return 1;
    rows[best_period].period = best_period;
    rows[best_period].hidden = most;
    return best_period + most;
}

static size_t next_row(const row *rows, size_t index)
{
    return index + (rows[index].hidden ? rows[index].hidden : 1);
}

static void widen(const table *t, const phrase *cells, int *widths)
{
    for (int c = 0; t->columns[c].heading; c++)
        if (cells[c].width > widths[c] && cells[c].width <= WIDEST_COLUMN)
            widths[c] = cells[c].width;
}

static void print_cells(const table *t, const phrase *cells, const int *widths)
{
    int spaces = 0; /* Held back, so that no line ends in them. */
    for (int c = 0; t->columns[c].heading; c++) {
        const int slack = widths[c] > cells[c].width ? widths[c] - cells[c].width : 0;
        const bool is_number = t->columns[c].kind == COLUMN_NUMBER;
        spaces += 2 + (is_number ? slack : 0);
        if (cells[c].bytes) {
            printf("%*s%s", spaces, "", cells[c].text);
            spaces = 0;
        }
        spaces += is_number ? 0 : slack;
    }
    putchar('\n');
}

static void print_fold(const table *t, const row *rows, size_t first)
{
    phrase cells[TABLE_MAX_COLUMNS];
    const size_t times = rows[first].hidden / rows[first].period;
    if (rows[first].period == 1)
        fputs("  ... the last row", stdout);
    else
        printf("  ... the last %zu rows", rows[first].period);
    fill(t, first, cells);
    printf(", %zu more time%s, from %s", times, times == 1 ? "" : "s", cells[0].text);
    fill(t, next_row(rows, first) - 1, cells);
    printf(" to %s\n", cells[0].text);
}

static void print_rows(const table *t, const row *rows)
{
    phrase headings[TABLE_MAX_COLUMNS] = {0};
    phrase cells[TABLE_MAX_COLUMNS];
    int widths[TABLE_MAX_COLUMNS] = {0};
    for (int c = 0; t->columns[c].heading; c++)
        phrase_add(&headings[c], t->columns[c].heading);
    widen(t, headings, widths);
    for (size_t i = 0; i < t->row_count; i = next_row(rows, i)) {
        if (!rows[i].hidden) {
            fill(t, i, cells);
            widen(t, cells, widths);
        }
    }
    puts(t->title);
    print_cells(t, headings, widths);
    for (size_t i = 0; i < t->row_count; i = next_row(rows, i)) {
        if (rows[i].hidden) {
            print_fold(t, rows, i);
        } else {
            fill(t, i, cells);
            print_cells(t, cells, widths);
        }
    }
}

tsr_status table_print(const table *t)
{
    if (t->row_count == 0)
        return TSR_OK;
    row *rows = calloc(t->row_count, sizeof *rows);
    if (!rows)
        return tsr_fail(TSR_ERR_NOMEM, "no memory to print the result");
    for (size_t i = 0; t->folds && i < t->row_count; i++)
        rows[i].hash = hash_row(t, i);
    for (size_t i = 0; t->folds && i < t->row_count;)
        i += fold_start(rows + i, t->row_count - i);
    print_rows(t, rows);
    free(rows);
    return TSR_OK;
}
