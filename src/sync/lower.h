/* From named tensors to a program. Each target takes one of four ways, by what it and its sources
 * are: plain moves, quantising, dequantising, or carrying quantised sources bit for bit. */
#ifndef TSRI_SYNC_LOWER_H
#define TSRI_SYNC_LOWER_H

#include "sync/maxima.h"

tsr_status tsri_sync_lower(tsri_program *program, const tsr_mapping *mapping, size_t source_count,
                           const tsr_named_tensor *sources, size_t target_count,
                           const tsr_named_tensor *targets);

/* Fills a part of a plain array, which takes the target's place. `step` is that of the moves. */
tsr_status tsri_add_plain(tsri_program *program, const tsri_fill *fill, size_t array,
                          tsri_sync_step step);

/* `teams` are those of wave 0. */
tsr_status tsri_add_quantized(tsri_program *program, tsri_teams *teams, const tsri_weight *target,
                              size_t count, const tsri_fill *fills);

/* Whether the source's components would do for the target as they are. */
bool tsri_can_carry(const tsri_program *program, const tsri_weight *source,
                    const tsri_weight *target);

tsr_status tsri_add_carried(tsri_program *program, const tsri_weight *target, size_t count,
                            const tsri_fill *fills);

#endif
