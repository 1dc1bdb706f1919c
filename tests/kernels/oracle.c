#include "kernels/oracle.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/dtype.h"

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold every 64-bit integer");

static const struct format {
    int bytes; /* Of one part. */
    int fraction;
    int bias;
    double largest;
    uint64_t infinity; /* Or what stands in for it. */
    uint64_t nan;
} formats[TSRI_DTYPE_END] = {
    [TSR_F8E4M3] = {1, 3, 7, 448, 0x7e, 0x7f},
    [TSR_F8E5M2] = {1, 2, 15, 57344, 0x7c, 0x7e},
    [TSR_F16] = {2, 10, 15, 65504, 0x7c00, 0x7e00},
    [TSR_BF16] = {2, 7, 127, 0x1.fep127, 0x7f80, 0x7fc0},
    [TSR_F32] = {4, 23, 127, FLT_MAX, 0x7f800000, 0x7fc00000},
    [TSR_C64] = {4, 23, 127, FLT_MAX, 0x7f800000, 0x7fc00000},
    [TSR_F64] = {8, 52, 1023, DBL_MAX, 0x7ff0000000000000, 0x7ff8000000000000},
    [TSR_C128] = {8, 52, 1023, DBL_MAX, 0x7ff0000000000000, 0x7ff8000000000000},
};

static long double read_real(const struct format *format, const char *address)
{
    uint64_t code = 0;
    memcpy(&code, address, (size_t)format->bytes);
    const uint64_t sign = UINT64_C(1) << (8 * format->bytes - 1);
    const uint64_t unit = UINT64_C(1) << format->fraction;
    const int exponent = (int)(code % sign / unit);
    long double value = ldexpl((long double)(code % unit + (exponent > 0 ? unit : 0)),
                               (exponent > 0 ? exponent : 1) - format->bias - format->fraction);
    if (value > format->largest)
        value = code % sign == format->infinity ? INFINITY : NAN;
    return code & sign ? -value : value;
}

static void write_real(const struct format *format, char *address, long double value)
{
    uint64_t code = isnan(value) ? format->nan : format->infinity;
    if (isfinite(value)) {
        const int least = 1 - format->bias;
        const int exponent = value != 0 && ilogbl(value) > least ? ilogbl(value) : least;
        const long double steps = rintl(ldexpl(fabsl(value), format->fraction - exponent));
        if (ldexpl(steps, exponent - format->fraction) <= format->largest)
            code = ((uint64_t)(exponent - least) << format->fraction) + (uint64_t)steps;
    }
    if (!isnan(value) && signbit(value))
        code |= UINT64_C(1) << (8 * format->bytes - 1);
    memcpy(address, &code, (size_t)format->bytes);
}

/* One more than the largest value of an integer type, and its smallest value. */
static long double integer_end(tsr_dtype dtype)
{
    const bool is_signed = tsri_dtype_is_signed(dtype);
    return ldexpl(1, 8 * (int)tsr_dtype_size(dtype) - (is_signed ? 1 : 0));
}

static long double integer_start(tsr_dtype dtype)
{
    return tsri_dtype_is_signed(dtype) ? -integer_end(dtype) : 0;
}

static uint64_t twos_complement(long double value)
{
    return value < 0 ? 0 - (uint64_t)-value : (uint64_t)value;
}

static bool is_true(number value)
{
    return value.re != 0 || value.im != 0;
}

number oracle_read(tsr_dtype dtype, const char *address)
{
    const struct format *format = &formats[dtype];
    if (tsri_dtype_is_inexact(dtype))
        return (number){read_real(format, address), tsri_dtype_is_complex(dtype)
                                                        ? read_real(format, address + format->bytes)
                                                        : 0};
    uint64_t code = 0;
    memcpy(&code, address, tsr_dtype_size(dtype));
    if (dtype == TSR_BOOL)
        return (number){code != 0, 0};
    const long double value = (long double)code;
    return (number){value < integer_end(dtype) ? value : value + 2 * integer_start(dtype), 0};
}

void oracle_write(tsr_dtype dtype, char *address, number value)
{
    if (tsri_dtype_is_inexact(dtype)) {
        write_real(&formats[dtype], address, value.re);
        if (tsri_dtype_is_complex(dtype))
            write_real(&formats[dtype], address + formats[dtype].bytes, value.im);
        return;
    }
    uint64_t code = 0;
    if (dtype == TSR_BOOL)
        code = is_true(value);
    else if (!isnan(value.re))
        code = twos_complement(
            fminl(fmaxl(truncl(value.re), integer_start(dtype)), integer_end(dtype) - 1));
    memcpy(address, &code, tsr_dtype_size(dtype));
}

static void cast(tsr_dtype to, char *out, tsr_dtype from, const char *in)
{
    if (to == from) {
        memmove(out, in, tsr_dtype_size(to));
    } else if (to != TSR_BOOL && !tsri_dtype_is_inexact(to) && !tsri_dtype_is_inexact(from)) {
        const uint64_t code = twos_complement(oracle_read(from, in).re);
        memcpy(out, &code, tsr_dtype_size(to));
    } else {
        oracle_write(to, out, oracle_read(from, in));
    }
}

/* One operation of the accumulator type. A double holds enough digits that rounding its result
 * again to float is the same as working in float. */
static long double rounded(tsr_dtype dtype, double value)
{
    return dtype == TSR_F64 || dtype == TSR_C128 ? value : (float)value;
}

static number multiply(tsr_dtype dtype, number x, number y)
{
    const long double ac = rounded(dtype, (double)x.re * (double)y.re);
    if (!tsri_dtype_is_complex(dtype))
        return (number){ac, 0};
    if (x.re == 1 && x.im == 0 && !signbit(x.im))
        return y;
    if (y.re == 1 && y.im == 0 && !signbit(y.im))
        return x;
    const long double bd = rounded(dtype, (double)x.im * (double)y.im);
    const long double ad = rounded(dtype, (double)x.re * (double)y.im);
    const long double bc = rounded(dtype, (double)x.im * (double)y.re);
    return (number){rounded(dtype, (double)ac - (double)bd),
                    rounded(dtype, (double)ad + (double)bc)};
}

static number combine(tsr_op op, tsr_dtype dtype, number x, number y)
{
    if (op == TSR_ANY || (op == TSR_SUM && dtype == TSR_BOOL))
        return (number){is_true(x) || is_true(y), 0};
    if (op == TSR_ALL)
        return (number){is_true(x) && is_true(y), 0};
    if (op == TSR_MAX || op == TSR_MIN) {
        if (isnan(x.re) || isnan(y.re))
            return (number){NAN, 0};
        const bool less = x.re < y.re || (x.re == y.re && signbit(x.re));
        return less == (op == TSR_MIN) ? x : y;
    }
    if (!tsri_dtype_is_inexact(dtype)) {
        const uint64_t a = twos_complement(x.re);
        const uint64_t b = twos_complement(y.re);
        const uint64_t code = op == TSR_PROD ? a * b : a + b;
        return oracle_read(dtype, (const char *)&code);
    }
    if (op == TSR_PROD)
        return multiply(dtype, x, y);
    if (op == TSR_AVG)
        return (number){(double)x.re + (double)y.re, (double)x.im + (double)y.im};
    return (number){rounded(dtype, (double)x.re + (double)y.re),
                    rounded(dtype, (double)x.im + (double)y.im)};
}

static number identity(tsr_op op, tsr_dtype dtype)
{
    if (op == TSR_MAX)
        return (number){dtype == TSR_BOOL ? 0 : -INFINITY, 0};
    if (op == TSR_MIN)
        return (number){INFINITY, 0};
    return op == TSR_SUM ? (number){-0.0, -0.0} : (number){op != TSR_ANY, 0};
}

static char *element(const tsri_task *task, const tsri_view *view, const int64_t *index)
{
    char *address = view->data;
    for (int dim = 0; dim < task->ndim; dim++)
        address += index[dim] * view->stride[dim];
    return address;
}

/* The value of `level`, taking inputs from `*next` on. Level -1 is an input. */
static number reduce(const tsri_task *task, const int64_t *index, int level, int *next)
{
    if (level < 0)
        return oracle_read(task->in_dtype, element(task, &task->inputs[(*next)++], index));
    const tsr_op op = task->reduction->levels[level].op;
    const int count = task->reduction->levels[level].count;
    number total = reduce(task, index, level - 1, next);
    for (int i = 1; i < count; i++)
        total = combine(op, task->in_dtype, total, reduce(task, index, level - 1, next));
    if (op == TSR_AVG)
        return (number){rounded(task->in_dtype, (double)total.re / count),
                        rounded(task->in_dtype, (double)total.im / count)};
    return op == TSR_ANY || op == TSR_ALL ? (number){is_true(total), 0} : total;
}

static void run_element(const tsri_task *task, const int64_t *index)
{
    char *out = element(task, &task->out, index);
    if (task->input_count == 0) {
        oracle_write(task->out_dtype, out, identity(task->fill, task->out_dtype));
    } else if (!task->reduction) {
        cast(task->out_dtype, out, task->in_dtype, element(task, task->inputs, index));
    } else {
        char result[TSRI_MAX_ELEMENT_BYTES];
        int next = 0;
        oracle_write(task->result_dtype, result,
                     reduce(task, index, task->reduction->level_count - 1, &next));
        cast(task->out_dtype, out, task->result_dtype, result);
    }
}

void oracle_run(const tsri_task *task)
{
    int64_t index[TSR_MAX_DIMS] = {0};
    for (int dim = 0; dim >= 0;) {
        run_element(task, index);
        for (dim = task->ndim - 1; dim >= 0 && ++index[dim] == task->extent[dim]; dim--)
            index[dim] = 0;
    }
}
