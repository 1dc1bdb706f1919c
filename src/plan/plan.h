/* A plan: one route for each move, and what follows from them as a batch. */
#ifndef TSRI_PLAN_PLAN_H
#define TSRI_PLAN_PLAN_H

#include "base/staging.h"
#include "base/table.h"
#include "plan/move.h"
#include "plan/route.h"

/* What the planner must know of the executor's staging to divide the scratch. */
enum {
    TSRI_MIN_CHUNK_BYTES = 64, /* The shortest message into which a transfer is split. */
    TSRI_DEFAULT_STAGING_BYTES = 512 << 20
};

/* A route and how many moves share it. */
typedef struct tsri_shared_route {
    tsri_route *route;
    size_t first_move;
    size_t uses;
} tsri_shared_route;

struct tsr_plan {
    tsri_refcount references;
    tsr_plan_opts opts; /* As given, but `nodes` is the plan's own, renumbered copy. */
    tsri_topology *topology;
    size_t move_count;
    tsr_move *moves;  /* Their layouts and names are the plan's. */
    size_t *route_of; /* By move: an index into `routes`. */
    size_t route_count;
    tsri_shared_route *routes;
    tsri_table twins; /* Those that the hops share: see relay_tree.h. */
    int rank_limit;   /* One more than the highest rank. */
    int member_count;
    int *members; /* The ranks of all the meshes, ascending. */

    /* Moves run in waves of consecutive moves, whose scratch stores exist together. */
    size_t wave_count;
    size_t *wave_ends;
    uint64_t store_bytes;    /* The most that a wave's stores take on any rank. */
    uint64_t staging_budget; /* The rest of the scratch. */

    tsr_step_kind hop_kinds[TSRI_MAX_HOPS]; /* Of the moves' first, second and third hops. */
    int hop_steps[TSRI_MAX_HOPS];           /* The step that a hop belongs to or precedes. */
    int step_count;
    uint64_t options_hash;
    uint64_t hash; /* Of the moves and options. */
};

static inline const tsri_route *tsri_plan_route(const tsr_plan *plan, size_t move)
{
    return plan->routes[plan->route_of[move]].route;
}

/* Enough to stream to and from every other rank at once. */
static inline uint64_t tsri_plan_least_staging(const tsr_plan *plan)
{
    return (uint64_t)TSRI_MAX(plan->member_count - 1, 0) * 2 * TSRI_CHUNKS_IN_FLIGHT *
           TSRI_MIN_CHUNK_BYTES;
}

/* Adds a reference. Release it with tsr_plan_destroy(). */
static inline tsr_plan *tsri_plan_share(const tsr_plan *plan)
{
    tsri_retain(&plan->references);
    return (tsr_plan *)plan;
}

#endif
