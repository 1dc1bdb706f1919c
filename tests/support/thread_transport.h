/* Ranks as threads, joined either by peer memory or by a caller's transport. The transport matches
 * messages by rank and tag, as MPI does, and buffers every send. */
#ifndef TESTS_SUPPORT_THREAD_TRANSPORT_H
#define TESTS_SUPPORT_THREAD_TRANSPORT_H

#include <tessera/context.h>

enum {
    THREAD_TRANSPORT_MAX_RANKS = 4
};

/* As tsr_launch_threads(), but a rank that fails leaves its context as it is. */
tsr_status launch_on_transport(int size, const tsr_context_opts *opts, tsr_rank_main rank_main,
                               void *user);

/* The tag of this thread's last send. */
int last_sent_tag(void);

#endif
