/* What the matrix examples share: a command line, and on each rank a mesh and a device. A worker
 * releases all that is made through it, so an example can just return. */
#ifndef EXAMPLES_WORKER_H
#define EXAMPLES_WORKER_H

#include "device.h"
#include "launch.h"

typedef struct worker {
    tsr_context *context;
    int rank;
    const tsr_mesh *mesh; /* Of all the ranks. */
    device device;
    struct possession *possessions;
} worker;

typedef struct option {
    const char *name; /* NULL ends a list. */
    const char **value;
} option;

typedef struct example {
    const char *usage;
    int axis_count;        /* Of the mesh, 1 or 2; 0 allows any and defaults to 1. */
    const option *options; /* Besides --device cpu|cuda and --mesh; may be NULL. */
    tsr_status (*run)(worker *w);
} example;

/* Runs the example on each rank, and returns the exit status. */
int example_main(const example *e, int argc, char **argv);

/* Has `destroy` called on `object` when the example ends, or at once if this fails. */
tsr_status worker_own(worker *w, void *object, void (*destroy)(worker *w, void *object));

/* Prints on rank 0. */
void worker_say(const worker *w, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
