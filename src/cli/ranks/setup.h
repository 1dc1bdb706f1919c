/* What the verbs that move data share: the flags that say where ranks and buffers are, and starting
 * the ranks accordingly. */
#ifndef CLI_SETUP_H
#define CLI_SETUP_H

#include "common/flags.h"
#include "ranks/storage.h"
#include "ranks/team.h"

typedef struct setup {
    /* From `setup_flags`. */
    const char *backend;
    const char *device;
    const char *buffers;
    const char *trace;
    double timeout;
    size_t max_message;
    bool no_peer_memory;
    bool cuda_ipc;
    bool paths;
    int32_t ranks_per_node; /* From the verb. */
    /* From setup_read(). */
    const storage *storage;
    team world;
    bool warned; /* Of a fall-back, by an earlier launch. */
} setup;

extern const flag setup_flags[];

/* Checks the flags and fills in their defaults. A failure is a misuse of the command line. */
tsr_status setup_read(setup *s);

/* Runs `rank_main` on that many threads, or on the processes of the opened world. `rank_main` fails
 * either on all ranks alike, after team_agree(), or through team_fail(). */
tsr_status setup_launch(setup *s, int threads, team_main rank_main, void *user);

/* As print_failure(), but what all the processes know is printed once. */
int setup_print_failure(const setup *s, const char *verb, tsr_status status);

#endif
