/* Four ranks' recorders, driven step by step through the things that go wrong in jobs. */
#ifndef TESTS_TRACE_SCENARIOS_H
#define TESTS_TRACE_SCENARIOS_H

#include <tessera/base.h>

typedef struct job job;

typedef struct scenario {
    const char *name;
    void (*play)(job *j);
    const char *culprits;     /* As the JSON report lists them; NULL for no finding at all. */
    const char *sentences[2]; /* Parts of the text report. */
} scenario;

extern const scenario scenarios[];
extern const size_t scenario_count;

/* Plays a healthy stretch, then the scenario, into rings of `entries`, and dumps them. */
tsr_status scenario_dump(const scenario *played, int entries, const char *directory);

#endif
