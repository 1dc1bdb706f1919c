/* Showing how data goes between the ranks, on standard error. */
#ifndef CLI_PATHS_H
#define CLI_PATHS_H

#include "ranks/team.h"

/* Lists rank 0's path to each other rank. */
void paths_print(const team *ranks, tsr_memory memory);

/* Collective. Reports the first fall-back of the lowest rank that has one, and says whether there
 * was one. */
bool paths_warn(team *ranks, tsr_memory memory);

#endif
