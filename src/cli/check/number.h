/* The verifier's own arithmetic: one wide number that holds any element exactly. */
#ifndef CHECK_NUMBER_H
#define CHECK_NUMBER_H

#include <tessera/layout.h>

enum {
    NUMBER_MAX_BYTES = 16
};

typedef struct number {
    long double re;
    long double im;
} number;

typedef struct number_whole {
    int64_t re;
    int64_t im;
} number_whole;

typedef struct number_format {
    int precision; /* Significant bits of a floating-point type; 0 for integers and bool. */
    int bias;      /* Of the exponent, in formats narrower than f32. */
    bool is_complex;
    long double lowest; /* The finite range. */
    long double highest;
} number_format;

/* NULL for a type that the verifier does not know. */
const number_format *number_format_of(tsr_dtype dtype);

number number_load(tsr_dtype dtype, const void *element);

/* Casts a value of type `from` by the rules of docs/arithmetic.md. */
void number_store(tsr_dtype dtype, tsr_dtype from, number value, void *element);

/* The same for small whole numbers that are in the type's range, several times faster. */
void number_store_whole(tsr_dtype dtype, number_whole value, void *element);

/* The value after a cast. */
number number_cast(tsr_dtype dtype, tsr_dtype from, number value);

/* Neither part differs by more than `slack`. NaN equals NaN. */
bool number_near(number a, number b, long double slack);

/* The Partial axes of a layout, lowest first. Terms are numbered with the first level fastest. */
typedef struct term_levels {
    int count;
    int term_count;
    struct {
        int axis;
        int size;
        tsr_op op;
    } at[TSR_MAX_AXES];
} term_levels;

term_levels term_levels_of(const tsr_layout *layout);

/* Reduces terms of `dtype` in coordinate order, overwriting them. Unless `wide`, each step rounds
 * to the type's accumulator, or to f64 within an average. The result is not yet rounded to `dtype`.
 */
number number_reduce(const term_levels *levels, tsr_dtype dtype, bool wide, number *terms);

#endif
