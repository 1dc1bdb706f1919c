/* tsr_launch_threads() reports the cause, even if a rank that heard of it returns first. */
#include <stdatomic.h>
#include <unistd.h>

#include <tessera/tessera.h>

#include "support/layouts.h"
#include "support/table.h"

static const struct way {
    const char *name;
    bool by_vote;
} ways[] = {{"by an abort", false}, {"by a vote", true}};

static tsr_move move;
static atomic_int echoed; /* Rank 0's status, once it has one. */

static tsr_status fail_slowly(tsr_context *context, void *user)
{
    const struct way *way = user;
    if (tsr_context_rank(context) == 0) {
        int32_t values[2] = {0};
        tsr_buffers buffers = {&values[0], &values[1]};
        tsr_status echo = way->by_vote ? tsr_reshard(context, 1, &move, &buffers, NULL)
                                       : tsr_context_barrier(context);
        echoed = (int)echo;
        return echo;
    }
    if (way->by_vote)
        (void)tsr_reshard_decline(context, 1, &move, tsr_fail(TSR_ERR_INVALID, "an echo"));
    else
        tsr_context_abort(context, "an echo");
    while (echoed < 0)
        usleep(1000);
    usleep(50000);
    return tsr_fail(TSR_ERR_INVALID, "the cause");
}

static void check_way(void **state)
{
    echoed = -1;
    tsr_layout *layout = layout_of("[1]", "'mesh': [2], 'placements': 'R'");
    move = (tsr_move){layout, layout, .dtype = TSR_I32};
    assert_refused(tsr_launch_threads(2, NULL, fail_slowly, *state), TSR_ERR_INVALID, "the cause");
    assert_int_equal(echoed, TSR_ERR_PEER);
    tsr_layout_destroy(layout);
}

int main(void)
{
    return RUN_TABLE(ways, check_way);
}
