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

/* The greatest key in a team. The whole CTA must call it, once. */
TSRI_DEVICE uint32_t greatest_in_team(uint32_t key, uint32_t threads)
{
    __shared__ uint32_t of_warp[TSRI_CUDA_CTA_THREADS / TSRI_CUDA_WARP];
    key = greatest_in_warp(key, min(threads, uint32_t{TSRI_CUDA_WARP}));
    if (threads <= TSRI_CUDA_WARP)
        return key;
    const uint32_t warp = threadIdx.x / TSRI_CUDA_WARP;
    if (threadIdx.x % TSRI_CUDA_WARP == 0)
        of_warp[warp] = key;
    __syncthreads();
    TSRI_NO_UNROLL
    for (uint32_t other = 1; other < threads / TSRI_CUDA_WARP; other++)
        key = max(key, of_warp[warp ^ other]);
    return key;
}

/* One thread's share of a tile. */
template <int Size> struct TileShare {
    static constexpr int held = TSRI_CUDA_HELD_BYTES / TSRI_CUDA_UNIT / Size;

    const Record &record;
    const char *wide;
    int64_t rows;
    int64_t columns;
    uint32_t member; /* Of the team. */
    WideUnit<Size> units[held];

    /* Finds a unit in the tile. Returns how many of its columns exist. */
    TSRI_DEVICE int locate(int64_t round, int k, int64_t &row, int64_t &column) const
    {
        const int64_t unit = ((round * held + k) << record.tiling.team_shift) + member;
        row = unit >> record.tiling.row_shift;
        column = (unit - (row << record.tiling.row_shift)) * TSRI_CUDA_UNIT;
        return row < rows && column < columns
                   ? static_cast<int>(min(columns - column, int64_t{TSRI_CUDA_UNIT}))
                   : 0;
    }

    TSRI_DEVICE void load(int64_t round)
    {
        const int64_t *stride = record.task.wide.stride;
        TSRI_UNROLL
        for (int k = 0; k < held; k++) {
            int64_t row, column;
            const int count = locate(round, k, row, column);
            const char *address = wide + row * stride[0] + column * stride[1];
            units[k] = {};
            if (record.vectors && count == TSRI_CUDA_UNIT)
                units[k].load_vector(address);
            else
                units[k].load_elements(address, stride[1], count);
        }
    }

    TSRI_DEVICE void store(int64_t round, const Scaler &scaler, char *values) const
    {
        const int64_t *stride = record.task.values.stride;
        const int shift = tsri_entry_shift(record.task.scheme.kind, 1);
        TSRI_UNROLL
        for (int k = 0; k < held; k++) {
            int64_t row, column;
            const int count = locate(round, k, row, column);
            if (count == 0)
                continue;
            const uint64_t codes = quantize_unit(record.task, scaler, units[k]);
            char *address = values + row * stride[0] + (column >> shift) * stride[1];
            if (record.vectors && count == TSRI_CUDA_UNIT) {
                store_codes(address, shift, codes);
                continue;
            }
            TSRI_NO_UNROLL
            for (int i = 0; i < count >> shift; i++)
                address[i * stride[1]] = static_cast<char>(codes >> 8 * i);
        }
    }

    /* Leaves the first round in the registers. */
    TSRI_DEVICE uint32_t find_key()
    {
        uint32_t key = 0;
        int64_t round = record.tiling.rounds;
        TSRI_NO_UNROLL
        do {
            load(--round);
            TSRI_UNROLL
            for (const WideUnit<Size> &unit : units)
                key = max(key, unit.key());
        } while (round > 0);
        return key;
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
    char *entry = tsri_matrix_at(&task.maxima, down.block, across.block);
    char *values = tsri_values_at(&task, down.begin, across.begin);
    char *stored = exists && down.begins_block && across.begins_block
                       ? tsri_matrix_at(&task.scales, down.block - (record.lead[0] != 0),
                                        across.block - (record.lead[1] != 0))
                       : nullptr;
    TileShare<Size> share = {record,
                             tsri_matrix_at(&task.wide, down.begin, across.begin),
                             exists ? down.length : 0,
                             across.length,
                             threadIdx.x & (team - 1),
                             {}};

    const uint32_t key = share.find_key();
    const uint32_t maximum = task.op == TSRI_QUANTIZE && task.maxima.data
                                 ? *global<uint32_t>(entry)
                                 : maximum_of_key(task.wide_dtype, greatest_in_team(key, team));
    if (task.op == TSRI_FIND_MAXIMA) {
        if (exists && share.member == 0)
            atomicMax(global<uint32_t>(entry), maximum);
        return;
    }
    const tsri_formula formula = tsri_formula_of(&task);
    const tsri_scale scale = tsri_block_scale(formula, maximum);
    if (stored && share.member == 0)
        tsri_bits_store(task.scale_dtype, stored, scale.stored);
    const Scaler scaler(formula, scale);
    TSRI_NO_UNROLL
    for (int64_t round = 0; round < record.tiling.rounds; round++) {
        if (round > 0)
            share.load(round);
        share.store(round, scaler, values);
    }
}

} // namespace tsri

#endif
