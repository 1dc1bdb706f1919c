/* Models for checkpoint tests. An element's value follows from its tensor's name, its global index
 * and a version, so any rank can make or check its shard under any layout. */
#ifndef TESTS_CHECKPOINT_MODEL_H
#define TESTS_CHECKPOINT_MODEL_H

#include <tessera/checkpoint.h>

#include "base/status.h"
#include "support/directory.h"
#include "support/test.h"

enum {
    MOST_TENSORS = 16
};

typedef struct tensor_spec {
    const char *name; /* NULL ends a list. */
    tsr_dtype dtype;  /* One of F64, F32, BF16, I64 and U8. */
    const char *shape;
    const char *layout; /* As try_layout() takes it. A Partial is a sum on axis 0. */
    bool is_column_major;
    tsr_tensor_traits traits; /* A tied tensor shares the memory of the one before it. */
    const char *values_of;    /* The name whose values it has, if not its own. */
} tensor_spec;

#define ON(mesh, placements) "'mesh': [" mesh "], 'placements': [" placements "]"
#define ONLY(rank) "'mesh': [1], 'ranks': [" rank "], 'placements': ['R']"
#define EXTRA .traits.is_extra = 1

/* One rank's tensors. */
typedef struct model {
    const tensor_spec *specs;
    int rank;
    size_t count;
    tsr_named_tensor tensors[MOST_TENSORS];
    tsr_tensor_traits traits[MOST_TENSORS];
    int64_t strides[MOST_TENSORS][TSR_MAX_DIMS];
    size_t bytes[MOST_TENSORS];
} model;

/* Version 0 is bytes that no other version has. Free the model even after a failure. */
tsr_status model_make(const tensor_spec *specs, int rank, int version, model *out);
void model_fill(model *m, int version);
tsr_status model_check(const model *m, int version);
void model_free(model *m);

/* What a set of thread ranks does with a folder. */
typedef struct job {
    int ranks;
    const tensor_spec *specs;
    const char *folder;
    int version;
    tsr_save_opts save; /* Neither needs its size or its traits. */
    tsr_load_opts load;
    bool in_background;
    bool no_verify;
    const tsr_context_opts *context;
    /* Every rank's message must have these, if the job fails. */
    const char *blamed[2];
} job;

/* Each gives the first cause of a failure, having checked that all ranks fare alike and that the
 * contexts stay usable. A load also checks every element. */
tsr_status job_save(const job *j);
tsr_status job_load(const job *j);

/* The folder's entries, sorted, with a space after each. A save's name is shown as "*". */
test_path list_folder(const char *folder);

/* A sweep that runs out of memory leaves debris, and the save still succeeds. This removes it. */
tsr_status count_debris_as_failure(const char *folder, tsr_status status);

void write_text(const char *folder, const char *name, const char *text);

/* An assertion for a rank's own thread, where cmocka's cannot be used. */
#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return tsr_fail(TSR_ERR_INVALID, "not so: %s (%s)", #condition, tsr_last_error());     \
    } while (0)

/* cmocka's set-up and tear-down for a test whose state is a folder's name. */
int make_folder(void **state);
int remove_folder(void **state);

#define FOLDER_TEST(name) cmocka_unit_test_setup_teardown(name, make_folder, remove_folder)

#endif
