/* The moves of a sync, planned with no context. */
#include <tessera/sync.h>

#include "base/options.h"
#include "base/status.h"
#include "sync/lower.h"

static tsr_status plan_moves(const tsri_program *program, tsr_plan_opts opts, tsr_plan **out)
{
    tsr_move *moves = tsri_calloc(program->list.count, sizeof *moves);
    if (!moves)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < program->list.count; i++)
        moves[i] = program->list.items[i].move;
    opts.scratch_limit = tsri_program_limit_of_moves(program);
    tsr_status status = tsr_plan_create(program->list.count, moves, &opts, out);
    free(moves);
    return status;
}

tsr_status tsr_sync_plan(const tsr_mapping *mapping, size_t source_count,
                         const tsr_named_tensor *sources, size_t target_count,
                         const tsr_named_tensor *targets, const tsr_plan_opts *given,
                         tsr_plan **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    if (source_count)
        TSRI_REQUIRE(sources);
    if (target_count)
        TSRI_REQUIRE(targets);
    tsr_plan_opts opts;
    TSRI_TRY(TSRI_READ_OPTIONS(tsr_plan_opts, given, &opts));
    tsri_program program;
    tsr_status status = tsri_program_init(&program, -1, TSR_MAX_RANKS, opts.scratch_limit);
    if (status == TSR_OK)
        status = tsri_sync_lower(&program, mapping, source_count, sources, target_count, targets);
    if (status == TSR_OK)
        status = plan_moves(&program, opts, out);
    tsri_program_finish(&program);
    return status;
}
