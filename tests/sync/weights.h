/* Weights for the tests of syncs: whole on the host, and laid out on a rank. */
#ifndef TESTS_SYNC_WEIGHTS_H
#define TESTS_SYNC_WEIGHTS_H

#include "reshard/trial.h"

enum {
    VALUES,
    SCALES,
    GLOBAL_SCALE,
    ZERO_POINTS,
    ROLES
};

typedef struct whole_array {
    tsr_dtype dtype; /* TSR_DTYPE_NONE if there is no such array. */
    int ndim;
    int64_t shape[TSR_MAX_DIMS];
    char *data;
} whole_array;

typedef struct whole_weight {
    const char *name;
    tsr_scheme scheme; /* All zeros if it is plain. */
    whole_array arrays[ROLES];
} whole_weight;

whole_array new_array(tsr_dtype dtype, int ndim, const int64_t *shape);
size_t array_bytes(const whole_array *array);

/* With zeros in its arrays. `form` is a dtype or a scheme. A scheme may end in "+" for a global
 * scale or zero points, or in "*" for one scale over all the matrices. */
whole_weight new_weight(const char *name, const char *form, int ndim, const int64_t *shape);
void free_weight(whole_weight *weight);

/* Lays an array out whole on rank 0. */
tsr_layout *layout_alone(const whole_array *array);

/* Fills `target` by a sync on one thread. */
tsr_status sync_alone(const tsr_mapping *mapping, size_t count, const whole_weight *sources,
                      whole_weight *target);

/* It must stay in place, since it points into itself. */
typedef struct local_weight {
    tsr_named_tensor tensors[ROLES];
    tsr_quantization quantization;
    int64_t strides[ROLES][TSR_MAX_DIMS];
    char *expected[ROLES];
    size_t bytes[ROLES];
} local_weight;

/* Takes over the layouts. A source gets its part of `whole`, and a target gets other bytes. */
void place_weight(const trial_rank *rank, const whole_weight *whole, tsr_layout *const *layouts,
                  bool is_source, bool is_column_major, local_weight *out);

/* Fails unless the rank has its part of the whole. */
tsr_status check_weight(const trial_rank *rank, const local_weight *weight);
void release_weight(const trial_rank *rank, local_weight *weight);

#endif
