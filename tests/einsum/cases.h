/* Operators written briefly, as the members of a case with single quotes. */
#ifndef TESTS_EINSUM_CASES_H
#define TESTS_EINSUM_CASES_H

#include <tessera/cases.h>

/* A file of one case, which may be a refused one. */
tsr_case_file *try_case(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The file's case, which must not be refused. */
const tsr_case *case_of(const tsr_case_file *file);

/* As "S1,S0 S0,R -> P,S0", with "/10" after a layout for the order 1, 0 and "/b" for balanced. */
void assert_strategy(const tsr_strategy *strategy, const char *want);

#endif
