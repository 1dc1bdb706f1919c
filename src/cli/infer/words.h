/* The wording that the printers of `tessera infer` share. */
#ifndef CLI_INFER_WORDS_H
#define CLI_INFER_WORDS_H

#include <tessera/graph.h>

#include "common/print.h"

/* One line of printable UTF-8. All zeros is empty. */
typedef struct phrase {
    size_t bytes;
    int width; /* In characters. */
    bool is_full;
    char text[512];
} phrase;

/* Appends UTF-8 text. A character that would break or reorder the line is written as in JSON, such
 * as \u001b, and a byte that is not UTF-8 as "?". What does not fit is replaced by "...". */
void phrase_add(phrase *p, const char *text);

/* "w", or "grad w". */
void phrase_add_name(phrase *p, const tsr_value *value);

/* "[S0, R]", or in full, as "[S0, R] on 2x4", unless its mesh, order and split rule are `usual`'s.
 */
void phrase_add_layout(phrase *p, const tsr_layout *layout, const tsr_layout *usual);

/* "reduce_scatter, all_gather", or "local" for a move without communication. */
void phrase_add_collectives(phrase *p, const tsr_plan *plan);

/* "mlp: proved quickest, on the mesh d0 (2) x d1 (4)". */
phrase solution_title(const char *name, const tsr_solution *solution);

/* A layout with the mesh, order and split rule that the title gives. */
const tsr_layout *solution_usual_layout(const tsr_solution *solution);

/* The label that each mesh axis cuts, or '-': "b-h". */
short_text format_cuts(const tsr_instruction *instruction);

short_text format_seconds(double seconds);

/* The two sentences that sum up a result. */
short_text format_load(uint64_t recv_bytes, uint64_t memory_bytes, double flops);
short_text format_estimate(double move_seconds, double compute_seconds);

#endif
