/* Copies and fills. */
#ifndef TSRI_KERNELS_CUDA_COPY_CUH
#define TSRI_KERNELS_CUDA_COPY_CUH

#include "kernels/cuda/box.cuh"

namespace tsri
{

/* Every load is issued before the first store waits for one. */
template <class Unit> TSRI_DEVICE void copy_units(const Box &box)
{
    constexpr int count = TSRI_CUDA_COPIES_PER_THREAD;
    Units<count> units(box);
    if (!units.exists(0))
        return;
    Unit values[count];
    units.locate(box, box.operand(1));
    TSRI_UNROLL
    for (int i = 0; i < count; i++)
        values[i] = *global<Unit>(box.operand(1).data + units.offset[i]);
    units.locate(box, box.operand(0));
    TSRI_UNROLL
    for (int i = 0; i < count; i++)
        if (units.exists(i))
            *global<Unit>(box.operand(0).data + units.offset[i]) = values[i];
}

TSRI_DEVICE void copy(const Box &box)
{
    const uint32_t width = box.header().unit_bytes;
    if (width == 16)
        copy_units<uint4>(box);
    else if (width == 8)
        copy_units<uint64_t>(box);
    else if (width == 4)
        copy_units<uint32_t>(box);
    else if (width == 2)
        copy_units<uint16_t>(box);
    else
        copy_units<uint8_t>(box);
}

TSRI_DEVICE void fill(const Box &box)
{
    constexpr int count = TSRI_CUDA_COPIES_PER_THREAD;
    Units<count> pattern(box);
    Units<count> units(box);
    if (!units.exists(0))
        return;
    const uint32_t width = box.header().unit_bytes;
    const uint64_t low = box.item<uint64_t>(box.header().extra_at, 0);
    const uint64_t high = box.item<uint64_t>(box.header().extra_at, 1);
    pattern.locate(box, box.operand(1));
    units.locate(box, box.operand(0));
    TSRI_UNROLL
    for (int i = 0; i < count; i++) {
        if (!units.exists(i))
            continue;
        char *out = box.operand(0).data + units.offset[i];
        const uint32_t pattern_at =
            reinterpret_cast<uintptr_t>(box.operand(1).data) + pattern.offset[i];
        if (width == 16)
            *global<uint4>(out) = {static_cast<uint32_t>(low), static_cast<uint32_t>(low >> 32),
                                   static_cast<uint32_t>(high), static_cast<uint32_t>(high >> 32)};
        else
            store_piece(out, width, (pattern_at & 8 ? high : low) >> (8 * (pattern_at & 7)));
    }
}

} // namespace tsri

#endif
