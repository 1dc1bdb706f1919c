/* The shards of a layout, as JSON or as a picture. */
#ifndef CLI_SHARDS_H
#define CLI_SHARDS_H

#include <tessera/layout.h>

typedef struct shard {
    int rank;
    int64_t shape[TSR_MAX_DIMS];
    size_t box_count;
    const tsr_box *boxes; /* As many as the reader has room for. */
} shard;

typedef struct shard_reader {
    const tsr_layout *layout;
    int ndim;
    int positions;
    size_t capacity;
    tsr_box *boxes; /* Made at the start, so that printing cannot fail halfway. */
} shard_reader;

/* Only JSON lists every box. Call shards_close() even after a failure. */
tsr_status shards_open(const tsr_layout *layout, bool for_json, shard_reader *out);
void shards_close(shard_reader *reader);

void shards_print_json(const char *key, const shard_reader *reader);

/* One line for each rank, with the middle of a long list left out. */
void shards_print_table(const shard_reader *reader);

/* Draws the tensor cut into cells, each with its holders. Draws only the first cells of a long
 * pattern, and nothing if more than two dimensions are split or it would not fit a screen. */
void shards_draw(const shard_reader *reader);

#endif
