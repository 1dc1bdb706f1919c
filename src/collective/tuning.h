/* Measured choices of algorithm, by topology and size. */
#ifndef TSRI_COLLECTIVE_TUNING_H
#define TSRI_COLLECTIVE_TUNING_H

#include "base/json.h"
#include "collective/call.h"

enum {
    TSRI_TOPOLOGY_BYTES = TSRI_JSON_WORD_BYTES
};

/* A topology's rules for one collective ascend in size. */
typedef struct tsri_tuning_rule {
    size_t topology; /* An index into the tuning's. */
    char algorithm[TSRI_JSON_WORD_BYTES];
    tsr_collective collective;
    uint64_t max_bytes;
} tsri_tuning_rule;

/* All zeros is no tuning. */
typedef struct tsri_tuning {
    char (*topologies)[TSRI_TOPOLOGY_BYTES];
    size_t topology_count;
    size_t topology_capacity;
    tsri_tuning_rule *rules;
    size_t rule_count;
    size_t rule_capacity;
    /* As in tsr_plan_opts, for the topology that was asked for. */
    double round_cost;
    double cross_node_cost;
} tsri_tuning;

/* Finish it even after a failure. */
tsr_status tsri_tuning_parse(const char *text, size_t bytes, const char *file,
                             const char *own_topology, tsri_tuning *tuning);
void tsri_tuning_finish(tsri_tuning *tuning);

/* NULL if no rule applies. */
const char *tsri_tuning_choice(const tsri_tuning *tuning, const char *topology,
                               const tsr_call *call);

#endif
