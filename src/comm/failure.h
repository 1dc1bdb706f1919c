/* How a context fails, tells the other ranks, and finds the rank at fault.
 *
 * A failure is first raised, which any thread may do, and which the node sees at once. The
 * context's own thread then handles it: it tells the other nodes, and gives up its work. */
#ifndef TSRI_COMM_FAILURE_H
#define TSRI_COMM_FAILURE_H

#include <stdatomic.h>

#include "comm/group.h"

/* The ranks that a job is waiting for, ascending; a few of them, if there are many. */
typedef struct tsri_awaited {
    int count;
    int ranks[TSRI_TRACE_MAX_AWAITED];
    bool polling; /* Something is awaited that cannot wake a sleeper. */
} tsri_awaited;

void tsri_awaited_add(tsri_awaited *awaited, int rank, bool polling);

/* Where a failure began. It is passed on as it came: wrapped at every rank that it passes through,
 * it would soon be lost to the length of a message. */
typedef struct tsri_cause {
    /* If a device run failed and a rank of another node may be at fault, the hash of the run's
     * group. Otherwise 0. */
    uint64_t stuck_group;
    int32_t origin;
    char reason[TSRI_MESSAGE_BYTES];
} tsri_cause;

typedef enum tsri_health_state {
    TSRI_HEALTHY,
    TSRI_RAISING,
    TSRI_RAISED
} tsri_health_state;

typedef struct tsri_health {
    atomic_int state; /* The next three are final once it is raised. */
    tsr_status status;
    bool on_device;
    tsri_cause cause;

    /* From a device's watchdog: the ranks of the run that the device is in, or NULL. */
    _Atomic(const tsri_group *) running;
    atomic_uint heartbeat; /* Counts the passes of the context's thread over its queue. */
    int relayed_rank; /* The last rank whose failure this one has been given as its own; or -1. */

    /* Each has a byte for every rank, and they are one allocation. */
    uint8_t *failed;     /* A notice of its failure has come. */
    uint8_t *marks[2];   /* For a diagnosis by the context's thread, and for one by any other. */
    tsri_cause notified; /* The most telling cause in those notices. */
    bool heard_of_failure;
    bool must_announce; /* The failure has been handled by a thread that may not send notices. */
    int64_t polled_ns;  /* When a wait on the host last took notices. */
} tsri_health;

tsr_status tsri_health_init(tsri_health *health, int size);

/* The context's failure, if it has had one. Handles one that another thread has raised. */
tsr_status tsri_context_check(const tsr_context *context);

/* Fails the context with this thread's message, unless it has failed already. `awaited` may be
 * NULL. Returns the context's status, with its message. */
tsr_status tsri_context_fail(tsr_context *context, tsr_status status, const tsri_awaited *awaited);

/* The same, for a failure that another rank has passed on. */
tsr_status tsri_context_relay(tsr_context *context, const tsri_cause *cause,
                              const tsri_awaited *awaited);

/* Any thread: raises the failure of a device's work for `group`, with this thread's message and
 * what the node knows of its cause. On return the node has been told of this or an earlier one. */
void tsri_context_raise(tsr_context *context, tsr_status status, const tsri_group *group);

/* Raises such a failure and handles it, as tsri_context_fail() does. */
tsr_status tsri_context_fail_on_device(tsr_context *context, tsr_status status,
                                       const tsri_group *group);

/* Records a failure that leaves the context usable, and dumps the trace if that is asked for.
 * Returns `status`, with this thread's message unchanged. */
tsr_status tsri_context_report(tsr_context *context, tsr_status status,
                               const tsri_awaited *awaited);

/* Whether another rank is known to have failed, and why. */
bool tsri_find_cause(const tsr_context *context, int rank, tsri_cause *cause);

/* TSR_ERR_PEER, with the cause as the message. */
tsr_status tsri_cause_status(const tsri_cause *cause);

/* Any thread: TSR_ERR_PEER if a member on this node has failed or, with `ask_system`, died. */
tsr_status tsri_check_node(const tsr_context *context, const tsri_group *group, bool ask_system);

/* TSR_ERR_PEER if a member on any node is known to have failed. */
tsr_status tsri_check_members(tsr_context *context, const tsri_group *group);

#endif
