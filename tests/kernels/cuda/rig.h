/* Runs tasks on the device and on the host, in two copies of one arena, and compares all of both:
 * outputs, inputs and the guard bytes around them. */
#ifndef TESTS_KERNELS_CUDA_RIG_H
#define TESTS_KERNELS_CUDA_RIG_H

#include <cuda_runtime_api.h>

#include "kernels/cuda/batch.h"
#include "support/test.h"

#define assert_cuda(call) assert_int_equal((call), cudaSuccess)

enum {
    RIG_SKIPPED = 77, /* The exit status that ctest reports as a skip. */
    RIG_MAX_TASKS = 1024,
    RIG_MAX_VIEWS = 4096
};

/* How an operand lies in the arena. */
typedef enum rig_layout {
    RIG_DENSE,      /* Row-major and aligned. */
    RIG_PITCHED,    /* Rows start at multiples of 16 bytes. */
    RIG_SHIFTED,    /* The same, but one element further on. */
    RIG_TRANSPOSED, /* Column-major. */
    RIG_SCATTERED,  /* Any order, gaps and signs; an input may repeat. */
    RIG_UNALIGNED,  /* The same, with gaps of any number of bytes. */
    RIG_LAYOUT_END
} rig_layout;

typedef struct test_rig {
    char *host;
    char *device;
    char *result;
    size_t used;
    uint64_t random;
    cudaStream_t stream;
    int task_count;
    int view_count;
    tsri_task tasks[RIG_MAX_TASKS];
    tsri_reduction reductions[RIG_MAX_TASKS];
    tsri_view views[RIG_MAX_VIEWS];
    tsri_cuda_batch batch;
} test_rig;

/* Prints the reason if there is none. */
bool rig_find_device(void);

/* cmocka fixtures. The state is a rig. */
int rig_set_up(void **state);
int rig_tear_down(void **state);

/* From 0 to `limit` - 1. */
int rig_random(test_rig *rig, int limit);

/* Adds a task with the given shape and types, and gives it operands, with awkward values in the
 * inputs. The reduction is copied. The task may be edited until it runs. */
tsri_task *rig_add(test_rig *rig, const tsri_task *shape, rig_layout out, rig_layout in);

/* A further input for the task, which may take the place of one in `views`. */
tsri_view rig_input(test_rig *rig, const tsri_task *task, rig_layout layout);

/* The three steps of rig_check(). Enqueueing uses the device's arena, or else `arena`. */
void rig_upload(test_rig *rig);
void rig_enqueue(test_rig *rig, char *arena);
void rig_compare(test_rig *rig);

/* Runs and forgets all the tasks. Returns how many launches they took. */
int64_t rig_check(test_rig *rig);

#endif
