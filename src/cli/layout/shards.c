#include "layout/shards.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/print.h"

enum {
    MAX_BOXES = 1 << 20,
    TABLE_ROWS = 32,
    TABLE_BOXES = 4
};

tsr_status shards_open(const tsr_layout *layout, bool for_json, shard_reader *out)
{
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    *out = (shard_reader){layout, tsr_layout_ndim(layout), tsr_mesh_size(mesh), TABLE_BOXES, NULL};
    for (int position = 0; for_json && position < out->positions; position++) {
        size_t count;
        const int rank = tsr_mesh_rank(mesh, position);
        const tsr_status status = tsr_layout_boxes(layout, rank, 0, NULL, &count);
        if (status != TSR_OK)
            return status;
        if (count > MAX_BOXES)
            return tsr_fail(TSR_ERR_INVALID, "rank %d holds %zu boxes; at most %d are listed", rank,
                            count, MAX_BOXES);
        if (count > out->capacity)
            out->capacity = count;
    }
    out->boxes = calloc(out->capacity, sizeof *out->boxes);
    return out->boxes ? TSR_OK : tsr_fail(TSR_ERR_NOMEM, "no memory for %zu boxes", out->capacity);
}

void shards_close(shard_reader *reader)
{
    free(reader->boxes);
}

/* Its boxes last until the next call. */
static shard shards_at(const shard_reader *reader, int position)
{
    shard held = {.rank = tsr_mesh_rank(tsr_layout_mesh(reader->layout), position),
                  .boxes = reader->boxes};
    tsr_layout_local_shape(reader->layout, held.rank, held.shape);
    tsr_layout_boxes(reader->layout, held.rank, reader->capacity, reader->boxes, &held.box_count);
    return held;
}

static void print_extents(const char *key, int ndim, const int64_t *extents)
{
    line_open(key, '[');
    for (int dim = 0; dim < ndim; dim++)
        line_count(NULL, (uint64_t)extents[dim]);
    line_close(']');
}

void shards_print_json(const char *key, const shard_reader *reader)
{
    line_open(key, '[');
    for (int position = 0; position < reader->positions; position++) {
        const shard held = shards_at(reader, position);
        line_open(NULL, '{');
        line_count("rank", (uint64_t)held.rank);
        print_extents("shape", reader->ndim, held.shape);
        line_open("boxes", '[');
        for (size_t i = 0; i < held.box_count; i++) {
            line_open(NULL, '{');
            print_extents("offset", reader->ndim, held.boxes[i].offset);
            print_extents("shape", reader->ndim, held.boxes[i].shape);
            line_close('}');
        }
        line_close(']');
        line_close('}');
    }
    line_close(']');
}

static void print_row(const shard_reader *reader, int position)
{
    const shard held = shards_at(reader, position);
    printf("  %4d  %-14s", held.rank, format_shape(reader->ndim, held.shape).text);
    if (held.box_count == 0)
        fputs(" nothing", stdout);
    for (size_t i = 0; i < held.box_count && i < TABLE_BOXES; i++) {
        const tsr_box *box = &held.boxes[i];
        fputs(" [", stdout);
        for (int dim = 0; dim < reader->ndim; dim++)
            printf("%s%lld:%lld", dim ? ", " : "", (long long)box->offset[dim],
                   (long long)box->offset[dim] + box->shape[dim]);
        putchar(']');
    }
    if (held.box_count > TABLE_BOXES)
        printf(" and %zu more", held.box_count - TABLE_BOXES);
    putchar('\n');
}

void shards_print_table(const shard_reader *reader)
{
    puts("  rank  local shape    holds");
    for (int position = 0; position < reader->positions; position++) {
        if (position == TABLE_ROWS / 2 && reader->positions > TABLE_ROWS) {
            printf("  (%d more; --json lists them all)\n", reader->positions - TABLE_ROWS);
            position = reader->positions - TABLE_ROWS / 2;
        }
        print_row(reader, position);
    }
}
