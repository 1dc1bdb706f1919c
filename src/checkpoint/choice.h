/* What names tell of a model: which tensors to quantise, and which of them engines fuse. */
#ifndef TSRI_CHECKPOINT_CHOICE_H
#define TSRI_CHECKPOINT_CHOICE_H

#include "checkpoint/storage.h"

/* Marks the matrices of linear layers that the scheme fits, apart from those in `unquantized`,
 * which is as in tsr_save_opts. It refuses a pattern that matches no tensor. */
tsr_status tsri_choose_linear(const tsr_scheme *scheme, const char *unquantized, size_t count,
                              const tsr_tensor_info *infos, bool *chosen);

/* The name of the first weight of the group that this one is fused in; NULL if there is none. */
const char *tsri_fused_with(const char *name, tsri_arena *arena);

/* If a tensor is a scale for a layer's inputs, the name of that layer's weight; or else NULL. */
const char *tsri_input_scale_of(const char *name, tsri_arena *arena);

#endif
