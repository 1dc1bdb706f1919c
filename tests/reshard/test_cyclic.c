/* The schedules of cyclic layouts do not grow with their blocks. */
#include <inttypes.h>

#include "reshard/lowering.h"
#include "reshard/random_move.h"
#include "support/layouts.h"
#include "support/table.h"

#define ON(mesh, placements) "'mesh':[" mesh "],'placements':'" placements "'"
#define GRID(mesh, block) ON(mesh, "S0(cyclic=" block "),S1(cyclic=" block ")")

enum {
    /* A multiple of the period of each move below, and then a ragged tail. */
    PERIOD = 6144 * 15,
    TAIL = 1001
};

static const struct growth_case {
    const char *name, *from, *to;
    int ranks_per_node;
} growths[] = {
    {"64 to 96 on 32x32", GRID("32,32", "64"), GRID("32,32", "96"), 0},
    {"to another grid, in nodes", GRID("2,3", "64"), GRID("5,1", "96"), 2},
    {"single rows to blocks", ON("4", "S0(cyclic=1)"), ON("4", "S0"), 0},
    {"nested", ON("2,2", "S0(cyclic=96),S0(cyclic=4)"), ON("2,2", "S0,S0(cyclic=5)"), 0},
    {"replicas and relays", ON("2,4", "R,S1(cyclic=64)"), ON("3,2", "S1(cyclic=5),R"), 4},
    {"from Partial", ON("4,2", "P,S0(cyclic=64)"), ON("2,4", "S0(cyclic=96),R"), 2},
    {"into Partial", ON("4", "S0(cyclic=64)"), ON("2,2", "P,S0(cyclic=96)"), 0},
};

static size_t count_entries(const tsri_index_map *map)
{
    size_t count = map->count;
    for (size_t i = 0; i < map->count; i++)
        count += count_entries(&map->entries[i].inner);
    return count;
}

/* The boxes of a list of channels, and the entries of their maps. */
static size_t size_of_channels(const tsri_channel *channel)
{
    size_t size = 0;
    for (; channel; channel = channel->next) {
        for (const tsri_part *part = channel->first; part; part = part->next) {
            size += part->box_count;
            for (uint32_t i = 0; tsri_part_is_scattered(part) && i < part->box_count * part->ndim;
                 i++)
                size += count_entries(tsri_box_maps(part, 0) + i);
        }
    }
    return size;
}

static size_t size_of_schedule(const struct growth_case *c, int64_t order)
{
    char shape[64];
    (void)snprintf(shape, sizeof shape, "[%" PRId64 ",%" PRId64 "]", order, order);
    tsr_move move = {layout_of(shape, c->from), layout_of(shape, c->to), .dtype = TSR_I8};
    tsr_plan *plan;
    tsr_cost cost = TSR_COST_INIT;
    assert_ok(tsr_plan_create(
        1, &move, &(tsr_plan_opts){sizeof(tsr_plan_opts), .ranks_per_node = c->ranks_per_node},
        &plan));
    assert_ok(tsr_plan_cost(plan, &cost));
    if (!strchr(c->from, 'P') && !strchr(c->to, 'P'))
        assert_int_equal(cost.max_recv_bytes, cost.floor_bytes);
    tsri_schedule schedule;
    size_t size = 0;
    assert_ok(tsri_lower_plan(&(tsri_lowering){.plan = plan, .rank = 1}, &schedule));
    for (const tsri_stage *stage = schedule.stages; stage; stage = stage->next)
        for (const tsri_phase *phase = stage->phases; phase; phase = phase->next)
            size += size_of_channels(phase->inbound) + size_of_channels(phase->outbound);
    tsri_schedule_finish(&schedule);
    tsr_plan_destroy(plan);
    destroy_move(&move);
    return size;
}

static void check_growth(void **state)
{
    size_t size = size_of_schedule(*state, 8 * PERIOD + TAIL);
    assert_in_range(size, 1, 500);
    assert_int_equal(size_of_schedule(*state, INT64_C(8000) * PERIOD + TAIL), size);
}

static void periods_that_hardly_ever_meet_are_refused(void **state)
{
    (void)state;
    static const char shape[] = "[4611686018427387904]";
    tsr_move move = {layout_of(shape, ON("2", "S0(cyclic=1000000000)")),
                     layout_of(shape, ON("2", "S0(cyclic=1000000001)")), .dtype = TSR_I8};
    tsr_plan *plan;
    assert_refused(tsr_plan_create(1, &move, NULL, &plan), TSR_ERR_INVALID,
                   "repeat together only after 1000000000 blocks; the limit is 1048576");
    destroy_move(&move);
    tsr_layout *nested;
    assert_refused(
        try_layout(shape, ON("2,2", "S0(cyclic=1000000000),S0(cyclic=1000000001)"), &nested),
        TSR_ERR_INVALID, "repeat together only after");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(periods_that_hardly_ever_meet_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(growths, check_growth);
}
