/* A caller's transport, over socket pairs between forked processes. It allocates nothing. */
#ifndef TESTS_FAULTS_SOCKETS_H
#define TESTS_FAULTS_SOCKETS_H

#include <tessera/context.h>

enum {
    SOCKETS_MAX_RANKS = 8
};

typedef struct sockets {
    int size;
    int ends[SOCKETS_MAX_RANKS][SOCKETS_MAX_RANKS]; /* By owner, then peer. */
} sockets;

/* Before forking. */
bool sockets_open(int size, sockets *all);

/* Closes the ends that are not `rank`'s; all of them for -1. */
void sockets_keep(const sockets *all, int rank);

/* For one context in this process; destroying it closes the rank's ends. */
tsr_transport sockets_transport(const sockets *all, int rank, bool only_all_gather);

#endif
