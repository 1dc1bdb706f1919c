/* Cuts block tasks into the panels that an instruction set takes. */
#include "kernels/blocks.h"

#include "base/integer.h"
#include "kernels/host.h"

enum {
    PANEL_BYTES = 128 << 10, /* A panel and the next stay in the second-level cache. */
    LEAST_AHEAD_BYTES = 4096,
    TILE_BYTES = 32 << 10,
    TILE_ROWS = 128
};

static void rescale(const tsri_block_task *task)
{
    const float ratio = tsri_rescale_ratio(task);
    if (ratio == 1)
        return;
    uint8_t table[256];
    for (uint32_t code = 0; code < sizeof table; code++)
        table[code] = (uint8_t)tsri_rescale(code, ratio);
    const tsri_matrix values = task->values;
    const int64_t columns = task->extent[1];
    for (int64_t row = 0; row < task->extent[0]; row++) {
        for (int64_t column = 0; column < columns; column++) {
            uint8_t *code =
                (uint8_t *)values.data + row * values.stride[0] + column * values.stride[1];
            *code = table[*code];
        }
    }
}

/* A box within the task's, as a task. */
static tsri_block_task part_of(const tsri_block_task *task, int64_t row, int64_t column,
                               int64_t rows, int64_t columns)
{
    const int64_t corner[2] = {row, column};
    const int64_t i = tsri_block_index(task, 0, row);
    const int64_t j = tsri_block_index(task, 1, column);
    int64_t scale[2] = {i, j};
    tsri_block_task part = *task;
    for (int dim = 0; dim < 2; dim++) {
        part.extent[dim] = TSRI_MIN(dim == 0 ? rows : columns, task->extent[dim] - corner[dim]);
        part.origin[dim] += corner[dim];
        if (task->op == TSRI_QUANTIZE)
            scale[dim] += (part.origin[dim] % task->block[dim] != 0) -
                          (task->origin[dim] % task->block[dim] != 0);
    }
    part.wide.data = tsri_matrix_at(&task->wide, row, column);
    part.values.data = tsri_values_at(task, row, column);
    part.scales.data = tsri_matrix_at(&task->scales, scale[0], scale[1]);
    part.maxima.data = tsri_matrix_at(&task->maxima, i, j);
    part.zero_points.data =
        tsri_matrix_at(&task->zero_points, tsri_entry_index(task, 0, 3, row), j);
    return part;
}

/* How many blocks a panel of `rows` rows may hold. */
static int64_t blocks_in_panel(const tsri_block_task *task, int64_t rows)
{
    const int64_t width = task->block[1];
    if (width < TSRI_PANEL_WIDTH || (width & (width - 1)) != 0)
        return 1;
    if (task->op != TSRI_QUANTIZE || task->maxima.data)
        return TSRI_PANEL_BLOCKS;
    const int64_t fit = PANEL_BYTES / tsri_dtype_size(task->wide_dtype) / rows / width;
    return TSRI_MAX(1, TSRI_MIN(fit, TSRI_PANEL_BLOCKS));
}

/* While one panel is converted, the next is fetched, so memory never waits for arithmetic. */
static int64_t distance_ahead(const tsri_block_task *task, const tsri_panel *panel, int64_t column)
{
    const int64_t end = column + panel->blocks * panel->width;
    if (task->maxima.data)
        return LEAST_AHEAD_BYTES;
    if (end < task->extent[1] && panel->rows > 1)
        return (end - column) * task->wide.stride[1];
    return panel->rows * task->wide.stride[0] -
           (panel->rows > 1 ? column : 0) * task->wide.stride[1];
}

/* Runs the blocks of row `i` of blocks, whose first row is `row`. */
static void run_band(const tsri_host_kernels *kernels, const tsri_block_task *task,
                     tsri_panel *panel, int64_t i, int64_t row)
{
    const int64_t most = blocks_in_panel(task, panel->rows);
    const int shift = tsri_entry_shift(task->scheme.kind, 1) != 0;
    char *values = tsri_matrix_at(&task->values, row, 0);
    if (task->scheme.kind == TSR_SCHEME_INT4 && values)
        values += task->origin[1] % 8 / 2;
    panel->row = (uint32_t)(task->origin[0] + row);
    for (int64_t j = 0, column = 0; column < task->extent[1]; j += panel->blocks) {
        panel->width = tsri_block_end(task, 1, column) - column;
        panel->blocks = panel->width < task->block[1]
                            ? 1
                            : TSRI_MIN(most, (task->extent[1] - column) / panel->width);
        panel->wide.data = tsri_matrix_at(&task->wide, row, column);
        panel->values.data = values ? values + (column >> shift) : NULL;
        panel->scales.data = task->op == TSRI_QUANTIZE ? tsri_scale_out(task, i, j)
                                                       : tsri_matrix_at(&task->scales, i, j);
        panel->maxima.data = tsri_matrix_at(&task->maxima, i, j);
        panel->zero_points.data =
            tsri_matrix_at(&task->zero_points, tsri_entry_index(task, 0, 3, row), j);
        panel->ahead = distance_ahead(task, panel, column);
        kernels->run_panel(panel);
        column += panel->blocks * panel->width;
    }
}

static void run_panels(const tsri_host_kernels *kernels, const tsri_block_task *task)
{
    tsri_panel panel = {.op = task->op,
                        .formula = tsri_formula_of(task),
                        .wide_dtype = task->wide_dtype,
                        .wide = task->wide,
                        .values = task->values,
                        .scales = task->scales,
                        .maxima = task->maxima,
                        .zero_points = task->zero_points};
    for (int64_t i = 0, row = 0; row < task->extent[0]; i++, row += panel.rows) {
        panel.rows = tsri_block_end(task, 0, row) - row;
        run_band(kernels, task, &panel, i, row);
    }
}

/* A matrix whose rows are not contiguous passes through a buffer, one tile at a time. */

static void copy_tile(const tsri_host_kernels *kernels, const tsri_block_task *tile,
                      const tsri_matrix *out, const tsri_matrix *in)
{
    const int inner = out->stride[1] != tsri_dtype_size(tile->wide_dtype);
    const tsri_plane plane = {.out = out->data,
                              .in = in->data,
                              .size = tsri_dtype_size(tile->wide_dtype),
                              .extent = {tile->extent[!inner], tile->extent[inner]},
                              .out_stride = {out->stride[!inner], out->stride[inner]},
                              .in_stride = {in->stride[!inner], in->stride[inner]}};
    kernels->copy_plane(&plane);
}

/* Each tile must be a valid task: it cuts no block whose maximum it has to find. */
static __attribute__((noinline)) void run_tiles(const tsri_host_kernels *kernels,
                                                const tsri_block_task *task, const int64_t shape[2])
{
    _Alignas(TSRI_CACHE_LINE) char buffer[TILE_BYTES];
    const int64_t size = tsri_dtype_size(task->wide_dtype);
    for (int64_t column = 0; column < task->extent[1]; column += shape[1]) {
        for (int64_t row = 0; row < task->extent[0]; row += shape[0]) {
            tsri_block_task tile = part_of(task, row, column, shape[0], shape[1]);
            const tsri_matrix wide = tile.wide;
            tile.wide = (tsri_matrix){buffer, {shape[1] * size, size}};
            if (task->op != TSRI_DEQUANTIZE)
                copy_tile(kernels, &tile, &tile.wide, &wide);
            run_panels(kernels, &tile);
            if (task->op == TSRI_DEQUANTIZE)
                copy_tile(kernels, &tile, &wide, &tile.wide);
        }
    }
}

/* Blocks that no tile holds are read twice, a column of them at a time. */
static void quantize_in_two_passes(const tsri_host_kernels *kernels, const tsri_block_task *task,
                                   const int64_t shape[2])
{
    const int64_t rows =
        task->block[0] < TILE_ROWS ? TILE_ROWS - TILE_ROWS % task->block[0] : task->block[0];
    for (int64_t column = 0; column < task->extent[1]; column += task->block[1]) {
        for (int64_t row = 0; row < task->extent[0]; row += rows) {
            uint32_t maxima[TILE_ROWS] = {0};
            tsri_block_task part = part_of(task, row, column, rows, task->block[1]);
            part.maxima = (tsri_matrix){(char *)maxima, {sizeof *maxima, 0}};
            part.op = TSRI_FIND_MAXIMA;
            run_tiles(kernels, &part, shape);
            part.op = TSRI_QUANTIZE;
            run_tiles(kernels, &part, shape);
        }
    }
}

static void run_strided(const tsri_host_kernels *kernels, const tsri_block_task *task)
{
    /* Blocks of one row want long rows. A tile still takes whole cache lines of a transposed
     * matrix. */
    const int64_t size = tsri_dtype_size(task->wide_dtype);
    const int64_t rows = task->block[0] == 1 ? TSRI_CACHE_LINE / size : TILE_ROWS;
    const int64_t shape[2] = {rows, TILE_BYTES / size / rows};
    bool cuts_blocks = false;
    for (int dim = 0; dim < 2; dim++)
        cuts_blocks |= task->extent[dim] > shape[dim] && shape[dim] % task->block[dim] != 0;
    if (task->op == TSRI_QUANTIZE && !task->maxima.data && cuts_blocks)
        quantize_in_two_passes(kernels, task, shape);
    else
        run_tiles(kernels, task, shape);
}

/* Whether each block's values are contiguous in each row, and begin on a byte. */
static bool suits_panels(const tsri_block_task *task)
{
    const tsr_scheme_kind kind = task->scheme.kind;
    if (task->op == TSRI_FIND_MAXIMA)
        return true;
    if (kind == TSR_SCHEME_GPTQ || kind == TSR_SCHEME_AWQ ||
        task->values.stride[1] != (kind == TSR_SCHEME_INT4 ? 4 : 1))
        return false;
    return tsri_entry_shift(kind, 1) == 0 ||
           (task->origin[1] % 2 == 0 &&
            (task->block[1] % 2 == 0 || tsri_block_end(task, 1, 0) == task->extent[1]));
}

void tsri_host_run_blocks(const tsri_host_kernels *kernels, const tsri_block_task *task)
{
    if (task->op == TSRI_RESCALE)
        rescale(task);
    else if (!kernels->run_panel || !suits_panels(task))
        tsri_reference_run_blocks(task);
    else if (task->wide.stride[1] == tsri_dtype_size(task->wide_dtype))
        run_panels(kernels, task);
    else
        run_strided(kernels, task);
    tsri_write_global_scale(task);
}
