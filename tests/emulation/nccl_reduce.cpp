/* NCCL's arithmetic, which is not Tessera's: narrow floats round at every step, maxima drop a NaN,
 * and an average scales each term by 1/n rounded to the element type. */
#include <cmath>
#include <cstring>

#include "nccl_comm.h"

namespace emu
{
namespace
{

template <class T> T combine(ncclRedOp_t op, T a, T b)
{
    if constexpr (std::is_integral_v<T>) {
        auto x = static_cast<uint64_t>(a);
        auto y = static_cast<uint64_t>(b);
        if (op == ncclMax || op == ncclMin)
            return (a < b) == (op == ncclMax) ? b : a;
        return static_cast<T>(op == ncclProd ? x * y : x + y);
    } else {
        using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
        auto x = static_cast<Wide>(a);
        auto y = static_cast<Wide>(b);
        if (op == ncclMax || op == ncclMin)
            return static_cast<T>(op == ncclMax ? std::fmax(x, y) : std::fmin(x, y));
        return static_cast<T>(op == ncclProd ? x * y : x + y);
    }
}

template <class T>
void reduce(const Signature &signature, const char *terms, int ranks, int first, char *out)
{
    for (size_t i = 0; i < signature.count; i++) {
        T total = {};
        for (int step = 0; step < ranks; step++) {
            T term =
                reinterpret_cast<const T *>(terms)[(first + step) % ranks * signature.count + i];
            if (!std::is_integral_v<T> && signature.op == ncclAvg)
                term = combine(ncclProd, term, static_cast<T>(1.0 / ranks));
            total = step == 0 ? term : combine(signature.op, total, term);
        }
        if constexpr (std::is_integral_v<T>)
            if (signature.op == ncclAvg)
                total = static_cast<T>(total / ranks);
        reinterpret_cast<T *>(out)[i] = total;
    }
}

struct Type {
    size_t size;
    decltype(&reduce<int>) function;
};

template <class... T> constexpr Type table_of[] = {{sizeof(T), reduce<T>}...};

/* In the order of ncclDataType_t. */
constexpr auto &types = table_of<int8_t, uint8_t, int32_t, uint32_t, int64_t, uint64_t, __half,
                                 float, double, __nv_bfloat16, __nv_fp8_e4m3, __nv_fp8_e5m2>;

} // namespace

size_t type_size(ncclDataType_t type)
{
    return types[type].size;
}

void reduce_as_nccl(const Signature &signature, const char *terms, int ranks, int first, char *out)
{
    types[signature.type].function(signature, terms, ranks, first, out);
}

} // namespace emu
