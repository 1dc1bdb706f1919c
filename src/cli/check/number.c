#include "check/number.h"

#include <float.h>
#include <math.h>
#include <string.h>

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold any 64-bit integer");

/* Written apart from the library's table, so that a mistake in one shows against the other. */
static const number_format formats[] = {
    [TSR_BOOL] = {0, 0, false, 0, 1},
    [TSR_I8] = {0, 0, false, INT8_MIN, INT8_MAX},
    [TSR_I16] = {0, 0, false, INT16_MIN, INT16_MAX},
    [TSR_I32] = {0, 0, false, INT32_MIN, INT32_MAX},
    [TSR_I64] = {0, 0, false, INT64_MIN, INT64_MAX},
    [TSR_U8] = {0, 0, false, 0, UINT8_MAX},
    [TSR_U16] = {0, 0, false, 0, UINT16_MAX},
    [TSR_U32] = {0, 0, false, 0, UINT32_MAX},
    [TSR_U64] = {0, 0, false, 0, UINT64_MAX},
    [TSR_F8E4M3] = {4, 7, false, -448, 448},
    [TSR_F8E5M2] = {3, 15, false, -57344, 57344},
    [TSR_F16] = {11, 15, false, -65504, 65504},
    [TSR_BF16] = {8, 127, false, -0x1.fep127, 0x1.fep127},
    [TSR_F32] = {FLT_MANT_DIG, 0, false, -FLT_MAX, FLT_MAX},
    [TSR_F64] = {DBL_MANT_DIG, 0, false, -DBL_MAX, DBL_MAX},
    [TSR_C64] = {FLT_MANT_DIG, 0, true, -FLT_MAX, FLT_MAX},
    [TSR_C128] = {DBL_MANT_DIG, 0, true, -DBL_MAX, DBL_MAX},
    /* A type that can only be copied is checked as its byte. */
    [TSR_F8E8M0] = {0, 0, false, 0, UINT8_MAX},
    [TSR_F8E4M3FNUZ] = {0, 0, false, 0, UINT8_MAX},
    [TSR_F8E5M2FNUZ] = {0, 0, false, 0, UINT8_MAX},
    [TSR_F4E2M1X2] = {0, 0, false, 0, UINT8_MAX},
};

const number_format *number_format_of(tsr_dtype dtype)
{
    const bool known =
        (size_t)dtype < sizeof formats / sizeof *formats && formats[dtype].highest > 0;
    return known ? &formats[dtype] : NULL;
}

/* An element, with a member for each way to read it. Integers are little-endian. */
typedef union element_bits {
    uint64_t code;
    float f32[2];
    double f64[2];
} element_bits;

static double power_of_two(int exponent)
{
    const element_bits power = {.code = (uint64_t)(exponent + 1023) << 52};
    return power.f64[0];
}

/* The bit above the exponent field, which has 2 * (bias + 1) values. */
static uint64_t sign_bit(tsr_dtype narrow)
{
    return (uint64_t)(formats[narrow].bias + 1) << formats[narrow].precision;
}

static double decode_narrow(tsr_dtype dtype, uint64_t code)
{
    const number_format *format = &formats[dtype];
    const uint64_t sign = sign_bit(dtype);
    const int point = format->precision - 1;
    const int exponent = (int)((code & (sign - 1)) >> point);
    const int fraction = (int)(code & ((1U << point) - 1));
    double value =
        exponent ? (double)(fraction + (1 << point)) * power_of_two(exponent - format->bias - point)
                 : (double)fraction * power_of_two(1 - format->bias - point);
    if (value > format->highest)
        value = fraction ? NAN : INFINITY;
    return code & sign ? -value : value;
}

static uint64_t encode_narrow(tsr_dtype dtype, long double value)
{
    const number_format *format = &formats[dtype];
    const uint64_t sign = sign_bit(dtype);
    const int point = format->precision - 1;
    const uint64_t limit = dtype == TSR_F8E4M3 ? 0x7e : sign - (1U << point);
    if (isnan(value))
        return sign - 1;

    const long double magnitude = fabsl(value);
    uint64_t code = limit;
    if (magnitude < 2 * format->highest) {
        const element_bits near = {.f64 = {(double)magnitude}};
        int exponent = (int)(near.code >> 52) - 1023;
        if (exponent < 1 - format->bias)
            exponent = 1 - format->bias;
        /* Adding and removing this constant rounds to a whole number, ties to even. */
        const long double rounder = 1 / LDBL_EPSILON;
        const long double units = magnitude * power_of_two(point - exponent) + rounder - rounder;
        code = ((uint64_t)(exponent + format->bias - 1) << point) + (uint64_t)(double)units;
    }
    return (code < limit ? code : limit) | (signbit(value) ? sign : 0);
}

/* A whole number in range is neither subnormal nor too large, so only its fraction is cut. */
static uint64_t encode_narrow_whole(tsr_dtype dtype, int64_t value)
{
    const number_format *format = &formats[dtype];
    const int dropped = DBL_MANT_DIG - format->precision;
    const element_bits wide = {.f64 = {fabs((double)value)}};
    const uint64_t rebiased = wide.code - ((uint64_t)(1023 - format->bias) << 52);
    const uint64_t to_even = (UINT64_C(1) << (dropped - 1)) - 1 + (rebiased >> dropped & 1);
    return value == 0 ? 0 : (rebiased + to_even) >> dropped | (value < 0 ? sign_bit(dtype) : 0);
}

number number_load(tsr_dtype dtype, const void *element)
{
    const number_format *format = &formats[dtype];
    element_bits bits = {.f64 = {0, 0}};
    memcpy(&bits, element, tsr_dtype_size(dtype));
    if (format->precision == FLT_MANT_DIG)
        return (number){bits.f32[0], bits.f32[1]};
    if (format->precision == DBL_MANT_DIG)
        return (number){bits.f64[0], bits.f64[1]};
    if (format->precision)
        return (number){decode_narrow(dtype, bits.code), 0};
    const long double whole = (long double)bits.code;
    const bool negative = format->lowest < 0 && whole > format->highest;
    return (number){negative ? whole + 2 * format->lowest : whole, 0};
}

static uint64_t twos_complement(long double whole)
{
    return whole < 0 ? (uint64_t)(int64_t)whole : (uint64_t)whole;
}

static bool is_nonzero(number value)
{
    return value.re != 0 || value.im != 0;
}

void number_store(tsr_dtype dtype, tsr_dtype from, number value, void *element)
{
    const number_format *format = &formats[dtype];
    element_bits bits = {.f64 = {0, 0}};
    if (format->precision == FLT_MANT_DIG)
        bits = (element_bits){.f32 = {(float)value.re, (float)value.im}};
    else if (format->precision == DBL_MANT_DIG)
        bits = (element_bits){.f64 = {(double)value.re, (double)value.im}};
    else if (format->precision)
        bits.code = encode_narrow(dtype, value.re);
    else if (dtype == TSR_BOOL)
        bits.code = is_nonzero(value);
    else if (!formats[from].precision)
        bits.code = twos_complement(value.re);
    else if (!isnan(value.re))
        bits.code = twos_complement(fminl(fmaxl(value.re, format->lowest), format->highest));
    memcpy(element, &bits, tsr_dtype_size(dtype));
}

void number_store_whole(tsr_dtype dtype, number_whole value, void *element)
{
    if (dtype == TSR_F32)
        memcpy(element, &(float){(float)value.re}, sizeof(float));
    else if (dtype == TSR_F64)
        memcpy(element, &(double){(double)value.re}, sizeof(double));
    else if (formats[dtype].bias)
        memcpy(element, &(uint64_t){encode_narrow_whole(dtype, value.re)}, tsr_dtype_size(dtype));
    else if (dtype != TSR_BOOL && !formats[dtype].precision)
        memcpy(element, &value.re, tsr_dtype_size(dtype));
    else
        number_store(dtype, dtype, (number){value.re, value.im}, element);
}

number number_cast(tsr_dtype dtype, tsr_dtype from, number value)
{
    char element[NUMBER_MAX_BYTES];
    number_store(dtype, from, value, element);
    return number_load(dtype, element);
}

static bool part_near(long double a, long double b, long double slack)
{
    return a == b || (isnan(a) && isnan(b)) || (isfinite(slack) && fabsl(a - b) <= slack);
}

bool number_near(number a, number b, long double slack)
{
    return part_near(a.re, b.re, slack) && part_near(a.im, b.im, slack);
}

term_levels term_levels_of(const tsr_layout *layout)
{
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    const tsr_placement *placements = tsr_layout_placements(layout);
    term_levels levels = {.term_count = 1};
    for (int axis = 0; axis < tsr_mesh_axis_count(mesh); axis++) {
        if (placements[axis].kind != TSR_PARTIAL)
            continue;
        levels.at[levels.count].axis = axis;
        levels.at[levels.count].size = tsr_mesh_axis_size(mesh, axis);
        levels.at[levels.count].op = placements[axis].op;
        levels.term_count *= levels.at[levels.count++].size;
    }
    return levels;
}

/* One rounded operation in an accumulator of `precision` bits; 0 for long double. */
static long double arithmetic(char operation, long double a, long double b, int precision)
{
    if (!precision)
        return operation == '+' ? a + b : operation == '*' ? a * b : a / b;
    const double x = (double)a;
    const double y = (double)b;
    const double result = operation == '+' ? x + y : operation == '*' ? x * y : x / y;
    return precision == DBL_MANT_DIG ? result : (float)result;
}

static bool is_one(number x)
{
    return x.re == 1 && x.im == 0 && !signbit(x.im);
}

/* Skips a factor of 1 + 0i, which would turn an infinite part into NaN. */
static number multiply(number a, number b, int precision)
{
    if (is_one(a) || is_one(b))
        return is_one(a) ? b : a;
    if (a.im == 0 && b.im == 0)
        return (number){arithmetic('*', a.re, b.re, precision), 0};
    return (number){arithmetic('+', arithmetic('*', a.re, b.re, precision),
                               -arithmetic('*', a.im, b.im, precision), precision),
                    arithmetic('+', arithmetic('*', a.re, b.im, precision),
                               arithmetic('*', a.im, b.re, precision), precision)};
}

static number combine(tsr_op op, tsr_dtype dtype, int precision, number a, number b)
{
    if (op == TSR_ANY || (dtype == TSR_BOOL && op == TSR_SUM))
        return (number){is_nonzero(a) || is_nonzero(b), 0};
    if (op == TSR_ALL)
        return (number){is_nonzero(a) && is_nonzero(b), 0};
    if (op == TSR_MAX || op == TSR_MIN)
        return isnan(a.re) || (op == TSR_MAX ? a.re > b.re : a.re < b.re) ? a : b;
    if (!formats[dtype].precision) {
        const uint64_t x = twos_complement(a.re);
        const uint64_t y = twos_complement(b.re);
        const uint64_t wrapped = op == TSR_PROD ? x * y : x + y;
        return number_load(dtype, &wrapped);
    }
    if (op == TSR_PROD)
        return multiply(a, b, precision);
    return (number){arithmetic('+', a.re, b.re, precision), arithmetic('+', a.im, b.im, precision)};
}

number number_reduce(const term_levels *levels, tsr_dtype dtype, bool wide, number *terms)
{
    const int precision = wide ? 0 : formats[dtype].precision;
    int remaining = levels->term_count;
    for (int level = 0; level < levels->count; level++) {
        const tsr_op op = levels->at[level].op;
        const int size = levels->at[level].size;
        remaining /= size;
        for (int group = 0; group < remaining; group++) {
            number total = terms[group * size];
            for (int i = 1; i < size; i++)
                total = combine(op, dtype, op == TSR_AVG && !wide ? DBL_MANT_DIG : precision, total,
                                terms[group * size + i]);
            if (op == TSR_ANY || op == TSR_ALL)
                total = (number){is_nonzero(total), 0};
            if (op == TSR_AVG)
                total = (number){arithmetic('/', total.re, size, precision),
                                 arithmetic('/', total.im, size, precision)};
            terms[group] = total;
        }
    }
    return terms[0];
}
