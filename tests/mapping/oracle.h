/* Random rules, and their results on whole tensors, worked out one element at a time. It shares
 * nothing with src/mapping. */
#ifndef TESTS_MAPPING_ORACLE_H
#define TESTS_MAPPING_ORACLE_H

#include <tessera/base.h>

enum {
    MOST_TENSORS = 9,
    MOST_ELEMENTS = 20000
};

typedef struct dense {
    char name[32];
    int ndim;
    int64_t shape[TSR_MAX_DIMS];
    int32_t *values; /* Row-major. Each source element has its own, and padding is 0. */
} dense;

typedef struct form {
    int count;
    dense tensors[MOST_TENSORS];
} form;

typedef struct sample {
    char document[4096];
    form sources;
    form targets;
} sample;

void sample_draw(uint64_t *state, sample *out);
void sample_free(sample *s);

int64_t dense_count(const dense *tensor);
int32_t *dense_at(const dense *tensor, const int64_t *index);

/* Steps through the indices of a shape that is not empty, from all zeros. False after the last. */
bool next_index(int ndim, const int64_t *shape, int64_t *index);

#endif
