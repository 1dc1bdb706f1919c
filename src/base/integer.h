/* Small integer helpers: checked and saturating arithmetic, rounding and hashing. */
#ifndef TSRI_BASE_INTEGER_H
#define TSRI_BASE_INTEGER_H

#include <stdbool.h>
#include <stdint.h>

#define TSRI_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TSRI_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TSRI_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Checked arithmetic returns false on overflow. */
static inline bool tsri_checked_mul(int64_t a, int64_t b, int64_t *product)
{
    return !__builtin_mul_overflow(a, b, product);
}

static inline bool tsri_checked_add(int64_t a, int64_t b, int64_t *sum)
{
    return !__builtin_add_overflow(a, b, sum);
}

static inline uint64_t tsri_saturating_mul(uint64_t a, uint64_t b)
{
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

static inline uint64_t tsri_saturating_add(uint64_t a, uint64_t b)
{
    return a + b < a ? UINT64_MAX : a + b;
}

/* For a >= 0 and b > 0. */
static inline int64_t tsri_ceil_div(int64_t a, int64_t b)
{
    return a / b + (a % b != 0);
}

/* For a, b >= 0. */
static inline int64_t tsri_gcd(int64_t a, int64_t b)
{
    return b ? tsri_gcd(b, a % b) : a;
}

/* For a, b > 0. Saturates. */
static inline uint64_t tsri_lcm(uint64_t a, uint64_t b)
{
    if (a > INT64_MAX || b > INT64_MAX)
        return UINT64_MAX;
    return tsri_saturating_mul(a / (uint64_t)tsri_gcd((int64_t)a, (int64_t)b), b);
}

/* `alignment` is a power of two. */
static inline uint64_t tsri_round_up(uint64_t value, uint64_t alignment)
{
    return (value + alignment - 1) & ~(alignment - 1);
}

/* Folds a value into a running hash, which may start at 0. The same in every process. */
static inline uint64_t tsri_hash(uint64_t hash, uint64_t value)
{
    uint64_t x = (hash ^ value) + 0x9e3779b97f4a7c15U + (hash << 7);
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
}

static inline uint64_t tsri_hash_real(uint64_t hash, double value)
{
    uint64_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return tsri_hash(hash, bits);
}

#endif
