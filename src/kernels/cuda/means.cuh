/* The vector path for two levels of which one or both are averages that add in f64. Its vectors are
 * short, so that it needs no more registers than a sum does. */
#ifndef TSRI_KERNELS_CUDA_MEANS_CUH
#define TSRI_KERNELS_CUDA_MEANS_CUH

#include "kernels/cuda/vectors.cuh"

namespace tsri
{

/* The running totals of a level. Any level but an average keeps values of f32 in them. */
template <class Values> struct Totals {
    double at[Values::count];

    TSRI_DEVICE void round(Values &values) const
    {
        TSRI_UNROLL
        for (int i = 0; i < Values::count; i++)
            values.at[i] = static_cast<float>(at[i]);
    }

    TSRI_DEVICE void take(uint32_t op, bool first, const Values &term)
    {
        Values values = term;
        if (!first && op != TSR_AVG) {
            round(values);
            combine(op, TSR_F32, values, term);
        }
        TSRI_UNROLL
        for (int i = 0; i < Values::count; i++) {
            const double value = static_cast<double>(values.at[i]);
            at[i] = !first && op == TSR_AVG ? at[i] + value : value;
        }
    }

    TSRI_DEVICE Values finish(const tsri_cuda_level &level)
    {
        if (level.op == TSR_AVG) {
            TSRI_UNROLL
            for (double &total : at)
                total /= static_cast<double>(level.count);
        }
        Values values;
        round(values);
        return values;
    }
};

/* Level 0 over the inputs from `first`. Two are loaded before either is used, to hide latency. */
template <class Values>
TSRI_DEVICE Values average_inputs(const Box &box, Vectors &units, uint32_t first)
{
    const tsr_dtype dtype = static_cast<tsr_dtype>(box.header().in_dtype);
    const tsri_cuda_level &level = box.level(0);
    Totals<Values> totals = {};
    TSRI_NO_UNROLL
    for (uint32_t done = 0; done < level.count; done += 2) {
        const bool paired = done + 1 < level.count;
        const Term left = load_term<Values::vector_words>(box, units, first + done);
        const Term right =
            paired ? load_term<Values::vector_words>(box, units, first + done + 1) : Term{};
        Values term;
        term.unpack(dtype, left);
        totals.take(level.op, done == 0, term);
        if (paired) {
            term.unpack(dtype, right);
            totals.take(level.op, false, term);
        }
    }
    return totals.finish(level);
}

template <int Size> TSRI_DEVICE void average_levels(const Box &box, Vectors &units)
{
    using Values = Floats<Size, TSRI_CUDA_MEAN_LANES>;
    Totals<Values> totals = {};
    TSRI_NO_UNROLL
    for (uint32_t first = 0; first < box.header().input_count; first += box.level(0).count)
        totals.take(box.level(1).op, first == 0, average_inputs<Values>(box, units, first));
    Values result = totals.finish(box.level(1));
    units.locate(box, box.operand(0));
    result.store(box, units);
}

TSRI_DEVICE void compute_means(const Box &box)
{
    Vectors units(box);
    if (!units.exists(0))
        return;
    const uint32_t dtype = box.header().in_dtype;
    if (dtype == TSR_BF16 || dtype == TSR_F16)
        average_levels<2>(box, units);
    else if (dtype == TSR_F32 || dtype == TSR_C64)
        average_levels<4>(box, units);
    else
        average_levels<1>(box, units);
}

} // namespace tsri

#endif
