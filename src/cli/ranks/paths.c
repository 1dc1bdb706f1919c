#include "ranks/paths.h"

#include <stdio.h>
#include <string.h>

static tsr_path path_to(const team *ranks, tsr_memory memory, int rank)
{
    tsr_path path = {.struct_size = sizeof path, .name = "none"};
    if (tsr_context_path(ranks->context, memory, rank, &path) != TSR_OK)
        snprintf(path.reason, sizeof path.reason, "%s", tsr_last_error());
    return path;
}

static bool same_path(tsr_path a, tsr_path b)
{
    return !strcmp(a.name, b.name) && !strcmp(a.reason, b.reason);
}

void paths_print(const team *ranks, tsr_memory memory)
{
    for (int first = 1, last; ranks->rank == 0 && first < ranks->size; first = last + 1) {
        const tsr_path path = path_to(ranks, memory, first);
        for (last = first; last + 1 < ranks->size; last++)
            if (!same_path(path, path_to(ranks, memory, last + 1)))
                break;
        if (last > first)
            fprintf(stderr, "rank 0 to ranks %d-%d: %s (%s)\n", first, last, path.name,
                    path.reason);
        else
            fprintf(stderr, "rank 0 to rank %d: %s (%s)\n", first, path.name, path.reason);
    }
}

bool paths_warn(team *ranks, tsr_memory memory)
{
    tsr_status found = TSR_OK;
    for (int rank = 0; found == TSR_OK && rank < ranks->size; rank++) {
        const tsr_path path = path_to(ranks, memory, rank);
        if (path.fallback)
            found = tsr_fail(TSR_ERR_UNSUPPORTED, "rank %d to rank %d: %s (%s)", ranks->rank, rank,
                             path.name, path.reason);
    }
    if (team_agree(ranks, found) == TSR_OK || ranks->failure != TSR_OK)
        return false;
    if (ranks->rank == 0)
        fprintf(stderr, "tessera: a slower path is in use: %s\n", tsr_last_error());
    return true;
}
