/* Finds maxima and quantises, with a team of threads for each tile. The team holds the tile in its
 * registers while it finds the maximum. What does not fit there it reads again. */
#ifndef TSRI_KERNELS_CUDA_TILES_CUH
#define TSRI_KERNELS_CUDA_TILES_CUH

#include "kernels/cuda/units.cuh"

namespace tsri
{

/* A tile's place along one dimension. */
struct Span {
    int64_t block;
    int64_t begin;
    int64_t length; /* Not positive for a piece that is beyond the box. */
    bool begins_block;

    TSRI_DEVICE Span(const Record &record, int dim, int64_t tile)
    {
        const int64_t size = record.tiling.size[dim];
        block = tile / record.tiling.pieces[dim];
        const int64_t start = block * record.task.block[dim] - record.lead[dim];
        const int64_t end = min(start + record.task.block[dim], record.task.extent[dim]);
        begin = max(start, int64_t{0}) + (tile - block * record.tiling.pieces[dim]) * size;
        length = min(end - begin, size);
        begins_block = begin == start;
    }
};

/* The greatest in a team. The whole CTA must call it, once. */
TSRI_DEVICE uint32_t greatest_in_team(uint32_t value, uint32_t threads)
{
    __shared__ uint32_t of_warp[TSRI_CUDA_CTA_THREADS / TSRI_CUDA_WARP];
    value = greatest_in_warp(value, min(threads, uint32_t{TSRI_CUDA_WARP}));
    if (threads <= TSRI_CUDA_WARP)
        return value;
    const uint32_t warp = threadIdx.x / TSRI_CUDA_WARP;
    if (threadIdx.x % TSRI_CUDA_WARP == 0)
        of_warp[warp] = value;
    __syncthreads();
    TSRI_NO_UNROLL
    for (uint32_t other = 1; other < threads / TSRI_CUDA_WARP; other++)
        value = max(value, of_warp[warp ^ other]);
    return value;
}

/* One thread's share of a tile. In each round it takes up to `held` units, evenly spaced down a
 * column, or along the row if the tile has only one. */
template <int Size> struct TileShare {
    static constexpr int held = TSRI_CUDA_HELD_BYTES / TSRI_CUDA_UNIT / Size;

    const Record &record;
    int64_t first[2]; /* The row and the column of its first unit. */
    int64_t end[2];   /* Of the tile. */
    int64_t at[2];    /* The first unit of this round. */
    int count;        /* Of whole units in this round. */
    WideUnit<Size> units[held];

    TSRI_DEVICE void start(int64_t down, int64_t across)
    {
        const tsri_cuda_tiling &tiling = record.tiling;
        at[0] = first[0] + down * tiling.round_step[0];
        at[1] = first[1] + across * tiling.round_step[1];
        const int64_t spare_rows = end[0] - 1 - at[0];
        const int64_t spare_columns = end[1] - TSRI_CUDA_UNIT - at[1];
        const int64_t more =
            (tiling.step[0] != 0 ? spare_rows : spare_columns) >> tiling.step_shift;
        count = record.vectors && spare_rows >= 0 && spare_columns >= 0
                    ? static_cast<int>(min(more + 1, int64_t{held}))
                    : 0;
    }

    /* Calls `visit` with the row and the column of each `stride`th element of this round that is in
     * none of those units. */
    template <class Visit> TSRI_DEVICE void visit_rest(int stride, Visit visit) const
    {
        TSRI_NO_UNROLL
        for (int k = count; k < held; k++) {
            const int64_t row = at[0] + k * record.tiling.step[0];
            const int64_t column = at[1] + k * record.tiling.step[1];
            if (row >= end[0] || column >= end[1])
                return;
            TSRI_NO_UNROLL
            for (int i = 0; i < TSRI_CUDA_UNIT && column + i < end[1]; i += stride)
                visit(row, column + i);
        }
    }

    TSRI_DEVICE void load()
    {
        const tsri_matrix &wide = record.task.wide;
        const int64_t step = record.tiling.step[0] * wide.stride[0] + record.tiling.step[1] * Size;
        const char *address = wide.data + at[0] * wide.stride[0] + at[1] * Size;
        TSRI_UNROLL
        for (int k = 0; k < held; k++, address += step) {
            units[k] = {};
            if (k < count)
                units[k].load(address);
        }
    }

    template <tsri_code Code> TSRI_DEVICE void store(const Quantizer &quantizer) const
    {
        constexpr int shift = Code == TSRI_CODE_E2M1;
        const tsri_matrix &values = record.task.values;
        const int64_t step =
            record.tiling.step[0] * values.stride[0] + (record.tiling.step[1] >> shift);
        char *address = values.data + at[0] * values.stride[0] + (at[1] >> shift);
        TSRI_UNROLL
        for (int k = 0; k < held; k++, address += step)
            if (k < count)
                store_piece(address, TSRI_CUDA_UNIT >> shift,
                            quantizer.codes<Code>(record.task.wide_dtype, units[k]));
    }

    /* Goes backward, and so leaves the first round in the registers. */
    TSRI_DEVICE uint32_t find_maximum()
    {
        const tsri_block_task &task = record.task;
        uint32_t maximum = 0;
        int64_t down = record.tiling.rounds[0] - 1;
        int64_t across = record.tiling.rounds[1] - 1;
        TSRI_NO_UNROLL
        do {
            start(down, across);
            load();
            uint32_t key = 0;
            TSRI_UNROLL
            for (const WideUnit<Size> &unit : units)
                key = max(key, unit.key());
            maximum = max(maximum, maximum_of_key(task.wide_dtype, key));
            visit_rest(1, [&](int64_t row, int64_t column) {
                maximum = max(maximum, tsri_maximum_of(tsri_element(&task, row, column)));
            });
            if (--across < 0)
                across = record.tiling.rounds[1] - 1, down--;
        } while (down >= 0);
        return maximum;
    }

    /* Follows find_maximum(). */
    TSRI_DEVICE void quantize(tsri_formula formula, tsri_scale scale)
    {
        const Quantizer quantizer(formula, scale);
        const tsri_code code = tsri_code_of(formula.kind);
        TSRI_NO_UNROLL
        for (int64_t down = 0, across = 0;;) {
            if (code == TSRI_CODE_E4M3)
                store<TSRI_CODE_E4M3>(quantizer);
            else if (code == TSRI_CODE_INT8)
                store<TSRI_CODE_INT8>(quantizer);
            else
                store<TSRI_CODE_E2M1>(quantizer);
            visit_rest(code == TSRI_CODE_E2M1 ? 2 : 1, [&](int64_t row, int64_t column) {
                tsri_quantize_entry(&record.task, row, column, formula, scale.factor);
            });
            if (++across == record.tiling.rounds[1])
                across = 0, down++;
            if (down == record.tiling.rounds[0])
                return;
            start(down, across);
            load();
        }
    }
};

template <int Size> TSRI_DEVICE void run_tile(const Record &record, int64_t thread)
{
    const tsri_block_task &task = record.task;
    const uint32_t team = 1U << record.tiling.team_shift;
    const int64_t tile = thread >> record.tiling.team_shift;
    const int64_t tile_row = tile / record.tiling.count[1];
    const Span down(record, 0, min(tile_row, record.tiling.count[0] - 1));
    const Span across(record, 1, tile - tile_row * record.tiling.count[1]);
    const bool exists = tile_row < record.tiling.count[0] && down.length > 0 && across.length > 0;
    const uint32_t member = threadIdx.x & (team - 1);
    const uint32_t row = member >> record.tiling.row_shift;
    const uint32_t column = (member - (row << record.tiling.row_shift)) * TSRI_CUDA_UNIT;
    char *entry = tsri_matrix_at(&task.maxima, down.block, across.block);
    char *stored = exists && member == 0 && down.begins_block && across.begins_block
                       ? tsri_matrix_at(&task.scales, down.block - (record.lead[0] != 0),
                                        across.block - (record.lead[1] != 0))
                       : nullptr;
    TileShare<Size> share = {record,
                             {down.begin + row, across.begin + column},
                             {exists ? down.begin + down.length : 0, across.begin + across.length},
                             {},
                             0,
                             {}};

    const uint32_t own = share.find_maximum();
    const uint32_t maximum = task.op == TSRI_QUANTIZE && task.maxima.data
                                 ? *global<uint32_t>(entry)
                                 : greatest_in_team(own, team);
    if (task.op == TSRI_FIND_MAXIMA) {
        if (exists && member == 0)
            atomicMax(global<uint32_t>(entry), maximum);
        return;
    }
    const tsri_formula formula = tsri_formula_of(&task);
    const tsri_scale scale = tsri_block_scale(formula, maximum);
    if (stored)
        tsri_bits_store(task.scale_dtype, stored, scale.stored);
    share.quantize(formula, scale);
}

} // namespace tsri

#endif
