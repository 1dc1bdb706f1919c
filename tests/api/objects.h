/* A valid object of every kind, on one rank, so that a test can spoil one argument at a time. */
#ifndef TESTS_API_OBJECTS_H
#define TESTS_API_OBJECTS_H

#include <tessera/tessera.h>

#include "support/test.h"

enum {
    LENGTH = 4
};

typedef struct objects {
    int64_t shape[1];
    tsr_placement shard;
    int32_t source[LENGTH];
    int32_t target[LENGTH];
    tsr_buffers buffers;
    tsr_mesh *mesh;
    tsr_layout *layout;
    tsr_move move;
    tsr_einsum einsum;
    tsr_graph_input graph_input;
    tsr_graph_operator graph_operator;
    tsr_plan *plan;
    tsr_context *context;
    tsr_group *group;
    tsr_executor *executor;
    tsr_dtensor *tensor;
    tsr_algorithm algorithm; /* A broadcast, not yet added. */
    tsr_transport transport;
    int closed; /* How often the transport has been closed. */
} objects;

/* cmocka's set-up and tear-down: `*state` is the objects. */
int make_objects(void **state);
int destroy_objects(void **state);

#define WITH_OBJECTS(test) cmocka_unit_test_setup_teardown(test, make_objects, destroy_objects)

#endif
