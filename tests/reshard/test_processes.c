/* The conformance suite with ranks as processes. */
#include "base/integer.h"
#include "reshard/team.h"

int main(void)
{
    static const team_setup setups[] = {
        {.name = "peer memory from an all-gather callback", .gather_only = true},
        {.name = "MPI", .opts.no_peer_memory = 1},
        {.name = "peer memory within nodes, short MPI messages between them",
         .opts = {.ranks_per_node = 3, .max_message_bytes = 5000}},
    };
    return team_run_suite(TSRI_COUNT(setups), setups);
}
