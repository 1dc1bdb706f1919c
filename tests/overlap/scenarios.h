/* Requests, independent runs and the progress thread, on any transport. Where a scenario needs one
 * call not to wait for another, the ranks would deadlock if it did, and the deadline fails it. */
#ifndef TESTS_OVERLAP_SCENARIOS_H
#define TESTS_OVERLAP_SCENARIOS_H

#include <tessera/context.h>

enum {
    OVERLAP_RANKS = 4
};

typedef struct overlap_scenario {
    const char *name;
    void (*run)(tsr_context *context);
    bool needs_thread;
} overlap_scenario;

/* The last has no name. */
extern const overlap_scenario overlap_scenarios[];

#endif
