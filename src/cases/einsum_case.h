/* The cases of a case file that are operators. */
#ifndef TSRI_CASES_EINSUM_CASE_H
#define TSRI_CASES_EINSUM_CASE_H

#include <tessera/cases.h>

#include "placement/layout_pool.h"

bool tsri_is_einsum_case(const tsri_json *object);

/* Sets `einsums` and `einsum_count`, which must be dropped even after a failure. */
tsr_status tsri_einsum_case_read(tsri_layout_pool *pool, const tsri_json *object, tsr_case *c);

void tsri_einsum_case_drop(const tsr_case *c);

/* An absent value leaves the output as it is. */
tsr_status tsri_reduction_read(const tsri_json *value, tsr_op *reduction);
tsr_status tsri_combine_read(const tsri_json *value, tsr_combine *combine);

#endif
