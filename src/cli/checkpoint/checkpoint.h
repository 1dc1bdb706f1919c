/* The commands of `tessera checkpoint`. Each gets "checkpoint COMMAND" as argv[0]. */
#ifndef CLI_CHECKPOINT_H
#define CLI_CHECKPOINT_H

#include <tessera/checkpoint.h>

int checkpoint_convert(int argc, char **argv);

typedef struct checkpoint_totals {
    size_t tensors;   /* Without the tied names. */
    size_t quantized; /* Weights. */
    size_t unchecked;
    size_t files; /* That have a tensor. */
    uint64_t bytes;
} checkpoint_totals;

checkpoint_totals checkpoint_add_up(const tsr_checkpoint *checkpoint);

/* Prints "3 tensors, 1.50 MiB in 2 files", with no newline. */
void checkpoint_print_totals(checkpoint_totals totals);

#endif
