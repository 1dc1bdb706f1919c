/* The words for the parts of a graph's solution, which its printers share. */
#ifndef CLI_GRAPH_WORDS_H
#define CLI_GRAPH_WORDS_H

#include <tessera/graph.h>

#include "common/print.h"

/* The label that each mesh axis cuts, or '-': "b-h". */
short_text format_cuts(const tsr_instruction *instruction);

#endif
