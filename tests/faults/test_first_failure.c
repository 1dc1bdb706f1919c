/* tsr_launch_threads() reports the cause, even if a rank that heard of it returns first. */
#include <stdatomic.h>
#include <unistd.h>

#include <tessera/tessera.h>

#include "support/table.h"

static const struct way {
    const char *name;
    bool by_vote;
} ways[] = {{"by an abort", false}, {"by a vote", true}};

static atomic_bool echo_has_returned;

static tsr_status fail_slowly(tsr_context *context, void *user)
{
    const struct way *way = user;
    if (tsr_context_rank(context) == 0) {
        tsr_status echo =
            way->by_vote ? tsr_reshard(context, 0, NULL, NULL, NULL) : tsr_context_barrier(context);
        echo_has_returned = true;
        return echo;
    }
    if (way->by_vote)
        (void)tsr_reshard(context, 1, NULL, NULL, NULL);
    else
        tsr_context_abort(context, "an echo");
    while (!echo_has_returned)
        usleep(1000);
    usleep(50000);
    return tsr_fail(TSR_ERR_INVALID, "the cause");
}

static void check_way(void **state)
{
    echo_has_returned = false;
    assert_refused(tsr_launch_threads(2, NULL, fail_slowly, *state), TSR_ERR_INVALID, "the cause");
}

int main(void)
{
    return RUN_TABLE(ways, check_way);
}
