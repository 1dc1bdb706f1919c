/* Notices for a caller's transport, over datagram sockets between forked processes. */
#ifndef TESTS_FAULTS_NOTICES_H
#define TESTS_FAULTS_NOTICES_H

#include <tessera/context.h>

/* Before forking. */
bool notices_open(void);
void notices_close(void);

/* For one context in this process. */
void notices_add(tsr_transport *transport);

/* By this process. */
int notices_sent(void);

#endif
