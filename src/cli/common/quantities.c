#include "common/quantities.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Letter case counts: "Gb/s" is bits, and "Ms" is not "ms". NULL ends a table. */
typedef struct unit {
    const char *name;
    double times;
    double over; /* Kept apart, so that "5 us" is exactly 5e-6. */
} unit;

static const unit time_units[] = {
    {"s", 1, 1},
    {"sec", 1, 1},
    {"seconds", 1, 1},
    {"ms", 1, 1e3},
    {"us", 1, 1e6},
    {"ns", 1, 1e9},
    {"\xc2\xb5s", 1, 1e6},
    {"\xce\xbcs", 1, 1e6},
    {"m", 60, 1},
    {"min", 60, 1},
    {"minutes", 60, 1},
    {"h", 3600, 1},
    {"hours", 3600, 1},
    {"days", 86400, 1},
    {"milliseconds", 1, 1e3},
    {"microseconds", 1, 1e6},
    {0},
};

static const unit byte_rate_units[] = {
    {"B/s", 1, 1},
    {"kB/s", 1e3, 1},
    {"KB/s", 1e3, 1},
    {"MB/s", 1e6, 1},
    {"GB/s", 1e9, 1},
    {"TB/s", 1e12, 1},
    {"KiB/s", 0x1p10, 1},
    {"MiB/s", 0x1p20, 1},
    {"GiB/s", 0x1p30, 1},
    {"TiB/s", 0x1p40, 1},
    {0},
};

static const unit flop_rate_units[] = {
    {"GFLOP/s", 1e9, 1},
    {"TFLOP/s", 1e12, 1},
    {"PFLOP/s", 1e15, 1},
    {"GFLOPS", 1e9, 1},
    {"TFLOPS", 1e12, 1},
    {"PFLOPS", 1e15, 1},
    {0},
};

static const unit fraction_units[] = {{"%", 1, 100}, {0}};

/* NAN if the unit is not in the table. */
static double scale(double value, const char *name, size_t length, const unit *units)
{
    for (; units->name; units++)
        if (strlen(units->name) == length && strncmp(name, units->name, length) == 0)
            return value * units->times / units->over;
    return NAN;
}

static bool read_quantity(const char *text, const unit *units, double *out)
{
    char *rest;
    *out = strtod(text, &rest);
    if (rest == text)
        return false;
    rest += strspn(rest, " ");
    const size_t length = strcspn(rest, " ");
    if (length > 0)
        *out = scale(*out, rest, length, units);
    return isfinite(*out) && !rest[length + strspn(rest + length, " ")];
}

/* "0:10:00". */
static bool read_clock(const char *text, double *out)
{
    *out = 0;
    for (int field = 0; field < 3; field++) {
        char *rest;
        const size_t digits = strspn(text, "0123456789");
        const double value = strtod(text, &rest);
        if (digits == 0 || (field > 0 && (digits != 2 || value >= 60)) ||
            *rest != (field < 2 ? ':' : '\0'))
            return false;
        *out = *out * 60 + value;
        text = rest + 1;
    }
    return isfinite(*out);
}

/* "days=1, seconds=600)". */
static bool read_timedelta_arguments(const char *text, double *out)
{
    *out = 0;
    for (const char *equals; (equals = strchr(text, '='));) {
        char *rest;
        *out += scale(strtod(equals + 1, &rest), text, (size_t)(equals - text), time_units);
        if (rest == equals + 1)
            return false;
        text = rest + strspn(rest, ", ");
    }
    return isfinite(*out) && strcmp(text, ")") == 0;
}

bool quantity_seconds(const char *text, double *out)
{
    static const char timedelta[] = "datetime.timedelta(";
    if (strncmp(text, timedelta, strlen(timedelta)) == 0)
        return read_timedelta_arguments(text + strlen(timedelta), out);
    return strchr(text, ':') ? read_clock(text, out) : read_quantity(text, time_units, out);
}

bool quantity_byte_rate(const char *text, double *out)
{
    return read_quantity(text, byte_rate_units, out);
}

bool quantity_flop_rate(const char *text, double *out)
{
    return read_quantity(text, flop_rate_units, out);
}

bool quantity_fraction(const char *text, double *out)
{
    return read_quantity(text, fraction_units, out);
}
