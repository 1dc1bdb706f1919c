/* A prepared move of a square i32 tensor over all ranks, whose values tell each round apart. */
#ifndef TESTS_CUDA_EXERCISE_H
#define TESTS_CUDA_EXERCISE_H

#include "cuda/gpu.h"

typedef struct exercise_spec {
    const char *from; /* "S0", "S1", "R" or "P". */
    const char *to;
    int side; /* A multiple of the number of ranks. */
    size_t scratch_limit;
    bool reproducible;
} exercise_spec;

typedef struct exercise {
    exercise_spec spec;
    tsr_context *context;
    tsr_move move;
    tsr_executor *executor;
    tsr_buffers buffers; /* From tsr_buffer_alloc(). */
} exercise;

/* Collective. Close it even after a failure. */
tsr_status exercise_open(exercise *e, tsr_context *context, exercise_spec spec);
void exercise_close(exercise *e);

/* Enqueues the copy of a round's values to the source. */
tsr_status exercise_fill(const exercise *e, int round, cudaStream_t stream);

/* Reads the target, in the order of the stream. */
tsr_status exercise_check(const exercise *e, int round, cudaStream_t stream);

/* Fills, runs, waits and checks. */
tsr_status exercise_run(const exercise *e, int round, cudaStream_t stream);

#endif
