/* What a mixture-of-experts layer gives the code that moves its tokens. */
#ifndef EXAMPLES_MOE_H
#define EXAMPLES_MOE_H

#include <tessera/collective.h>

enum {
    FEATURES = 1023
};

/* A token on its way to one expert, or that expert's answer. */
typedef struct row {
    int32_t expert;
    float features[FEATURES];
} row;

/* Counts are in bytes, by rank. */
typedef struct traffic {
    row *outgoing; /* Sorted by the rank of their experts. The answers come back here. */
    int64_t *outgoing_counts;
    row *incoming;
    int64_t *incoming_counts; /* Dispatching finds them. */
    int64_t capacity;         /* Of `incoming`. */
} traffic;

/* One way to move tokens to their experts and back. */
typedef struct way {
    const char *name;
    tsr_status (*dispatch)(void *state, const traffic *t);
    tsr_status (*combine)(void *state, const traffic *t);
    void *state;
} way;

/* The same by plain MPI calls on MPI_COMM_WORLD. Release its state with free(). */
tsr_status plain_mpi_way(way *out);

#endif
