/* Recognises the hops that are named collectives. */
#ifndef TSRI_PLAN_PATTERN_H
#define TSRI_PLAN_PATTERN_H

#include <tessera/plan.h>

#include "placement/tiling.h"

/* The axes along which a collective runs, outermost first. */
typedef struct tsri_axis_set {
    int count;
    int stride[TSRI_TILING_AXES];
    int size[TSRI_TILING_AXES];
} tsri_axis_set;

typedef struct tsri_pattern {
    tsr_step_kind kind;
    bool sliced;         /* Replicas of the source take different parts, at no cost. */
    tsri_axis_set group; /* Of the source's mesh; set if `kind` is a collective. */
} tsri_pattern;

/* Which collective takes `from` to `to`, if any does; else TSR_STEP_EXCHANGE. */
tsri_pattern tsri_pattern_of(const tsri_tiling *from, const tsri_tiling *to);

int tsri_axis_set_size(const tsri_axis_set *set);

/* The position of member `index` of the group that includes `position`. */
int tsri_axis_set_member(const tsri_axis_set *set, int position, int index);

#endif
