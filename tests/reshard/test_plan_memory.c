/* Every allocation made for random plans, their schedules and their totals, failed in turn. */
#include "base/status.h"
#include "reshard/random_move.h"
#include "support/allocations.h"
#include "support/table.h"

enum {
    RANKS = 8,
    MOVES = 300
};

static const struct setting {
    const char *name;
    int ranks_per_node;
    size_t scratch_limit;
} settings[] = {{"no options", 0, 0}, {"nodes and a cap", 4, 2048}};

typedef struct work {
    tsr_move move;
    tsr_plan_opts opts;
    int rank;
} work;

static tsr_status plan_and_count(void *user)
{
    const work *w = user;
    tsr_plan *plan;
    tsr_traffic traffic = TSR_TRAFFIC_INIT;
    tsr_cost cost = TSR_COST_INIT;
    TSRI_TRY(tsr_plan_create(1, &w->move, &w->opts, &plan));
    tsr_status status = tsr_plan_rank_traffic(plan, w->rank, &traffic);
    if (status == TSR_OK)
        status = tsr_plan_cost(plan, &cost);
    tsr_plan_destroy(plan);
    return status;
}

static void check_setting(void **state)
{
    const struct setting *setting = *state;
    random_moves source = {.state = 3, .ranks = RANKS, .scale = 4};
    for (int i = 0; i < MOVES; i++) {
        work w = {random_move(&source),
                  {.struct_size = sizeof w.opts,
                   .scratch_limit = setting->scratch_limit,
                   .ranks_per_node = setting->ranks_per_node},
                  i % RANKS};
        assert_survives_each_failed_allocation(plan_and_count, &w);
        destroy_move(&w.move);
    }
}

int main(void)
{
    return RUN_TABLE(settings, check_setting);
}
