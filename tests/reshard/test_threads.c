/* The conformance suite with ranks as threads. */
#include "reshard/team.h"

int main(void)
{
    static const team_setup setup = {.name = "threads", .opts.ranks_per_node = 4};
    return team_run_suite(1, &setup);
}
