/* Tables in which runs of rows that repeat, as the layers of a model do, are printed once. */
#ifndef CLI_INFER_TABLE_H
#define CLI_INFER_TABLE_H

#include "infer/words.h"

enum {
    TABLE_MAX_COLUMNS = 8
};

typedef enum column_kind {
    COLUMN_NAMES, /* Rows that differ only here are repeats. The first column names the row. */
    COLUMN_TEXT,
    COLUMN_NUMBER
} column_kind;

typedef struct column {
    const char *heading; /* NULL ends a list. */
    column_kind kind;
} column;

typedef struct table {
    const char *title;
    const column *columns;
    size_t row_count;
    /* Adds to the empty cells of a row. It is called more than once for each. */
    void (*fill)(const void *source, size_t row, phrase *cells);
    const void *source;
    bool folds;
} table;

/* Prints nothing for a table without rows. */
tsr_status table_print(const table *t);

#endif
