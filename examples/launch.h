/* What the examples share: getting ranks, and passing failures up. */
#ifndef EXAMPLES_LAUNCH_H
#define EXAMPLES_LAUNCH_H

#include <tessera/tessera.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const tsr_status tried = (call);                                                           \
        if (tried != TSR_OK)                                                                       \
            return tried;                                                                          \
    } while (0)

/* Runs `rank_main` on each process if mpirun started the program, and otherwise on that many
 * threads. Prints any failure, and returns the exit status. */
int launch(int threads, tsr_rank_main rank_main, void *user);

#endif
