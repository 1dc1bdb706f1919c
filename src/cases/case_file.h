#ifndef TSRI_CASES_CASE_FILE_H
#define TSRI_CASES_CASE_FILE_H

#include <tessera/cases.h>

/* As tsr_case_file_plan_opts(), but with the `struct_size` of release 1.0 if that holds all that
 * the plan sets. */
const tsr_plan_opts *tsri_case_file_short_plan_opts(const tsr_case_file *file);

#endif
