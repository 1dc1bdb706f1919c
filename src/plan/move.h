/* Moves as the caller gives them: checking, comparing and naming them. */
#ifndef TSRI_PLAN_MOVE_H
#define TSRI_PLAN_MOVE_H

#include <tessera/plan.h>

#include "base/text.h"

/* Refuses a move that cannot be made exactly. `move->to_dtype` is filled in. */
tsr_status tsri_move_check(const tsr_move *move);

static inline tsr_dtype tsri_move_to_dtype(const tsr_move *move)
{
    return move->to_dtype ? move->to_dtype : move->dtype;
}

/* Hashing and comparing ignore the name. The layouts must not be NULL. */
uint64_t tsri_move_hash(const tsr_move *move);
bool tsri_move_equal(const tsr_move *a, const tsr_move *b);

/* Sets `firsts[i]` to the index of the first move that equals move i. Each mesh and layout object
 * is compared once, however many moves use it. */
tsr_status tsri_moves_find_equal(size_t count, const tsr_move *moves, size_t *firsts);

/* Appends the dtypes, shape and layouts on one line. */
void tsri_move_describe(const tsr_move *move, tsri_text *text);

/* Puts the move's name, or its index in a batch, before this thread's message. */
tsr_status tsri_move_blame(const tsr_move *move, size_t index, size_t count, tsr_status status);

/* Lists the ranks below `limit` in the meshes of the moves, ascending, and returns their number.
 * `ranks` has room for `limit`. NULL layouts are skipped. It allocates nothing. */
int tsri_moves_members(size_t count, const tsr_move *moves, int limit, int *ranks);

#endif
