/* Generated test values. Each element gets a whole number, which is then taken apart into the
 * terms of the source's Partial axes so that every grouping of them is exact in the source type. */
#ifndef CHECK_TERMS_H
#define CHECK_TERMS_H

#include <tessera/plan.h>

#include "check/number.h"

typedef struct terms_range {
    int64_t low;
    int64_t high;
} terms_range;

typedef struct terms_recipe {
    uint64_t seed;
    bool is_complex;
    term_levels levels;
    /* The values that enter each level; the last entry is for the tensor itself. */
    terms_range ranges[TSR_MAX_AXES + 1];
} terms_recipe;

static inline uint64_t terms_scramble(uint64_t key, uint64_t index)
{
    uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

/* The move's `to_dtype` is filled in. */
terms_recipe terms_recipe_for(const tsr_move *move, uint64_t seed);

/* The value of the element at a row-major global position. */
number_whole terms_total(const terms_recipe *recipe, int64_t element);

/* Its term at a coordinate of the source mesh. */
number_whole terms_term(const terms_recipe *recipe, int64_t element, const int *coordinate);

#endif
