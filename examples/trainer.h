/* Trains a model by following a solution's instructions. This is the part that a framework has:
 * it knows nothing of the model, or of how the search has cut it. */
#ifndef EXAMPLES_TRAINER_H
#define EXAMPLES_TRAINER_H

#include <tessera/reshard.h>

#include "kernels.h"

typedef struct operation {
    kernel *kernel;
    tsr_graph_operator op; /* Its `struct_size` may be left out. */
} operation;

/* A graph whose last operator gives the loss. Its tensors are f64, apart from positions. */
typedef struct model {
    int input_count;
    const tsr_graph_input *inputs;
    int operation_count;
    const operation *operations;
} model;

typedef struct trainer {
    tsr_context *context;
    const model *model;
    tsr_solution *solution;
    void **buffers;     /* By value. */
    struct step *steps; /* By instruction. */
    double *terms;      /* Room for any value. */
} trainer;

/* These calls are collective over the mesh. Close the trainer even if it fails to open. */
tsr_status trainer_open(tsr_context *context, const tsr_mesh *mesh, const model *m,
                        const tsr_einsum_opts *opts, trainer *out);
void trainer_close(trainer *t);

/* Gives each rank its shard of a whole input. */
tsr_status trainer_load(const trainer *t, int input, const void *whole);

/* Gives each rank the whole of a value. */
tsr_status trainer_gather(const trainer *t, const tsr_value *value, double *whole);

tsr_status trainer_forward(const trainer *t, double *loss);
tsr_status trainer_backward(const trainer *t);

/* One step of gradient descent. It is local, as a gradient is in its input's layout. */
void trainer_update(const trainer *t, double learning_rate);

#endif
