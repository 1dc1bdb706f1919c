/* Runs a task with every instruction set that this CPU has, and the generic one, against the
 * oracle. */
#ifndef TESTS_KERNELS_COMPARE_H
#define TESTS_KERNELS_COMPARE_H

#include "kernels/kernel.h"

/* The vector kernels over plain C in place of intrinsics. */
extern const tsri_host_kernels generic_kernels;

/* `memory` holds the output and whatever around it must not change. Fails the current test,
 * starting its message with `label`.
 *
 * The oracle is slow under emulation. TESSERA_TEST_ORACLE_ONE_IN=N keeps it for one task in N, and
 * compares the CPU's own vector kernels with the reference in the others. */
void assert_matches_oracle(const char *label, const tsri_task *task, char *memory, size_t bytes);

/* A repeatable stream of random numbers. */
uint64_t next_random(uint64_t *state);

#endif
