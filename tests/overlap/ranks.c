#include "overlap/ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "comm/lock.h"

void rank_fail(const char *file, int line, const char *condition)
{
    (void)fprintf(stderr, "%s:%d: %s (last error: %s)\n", file, line, condition, tsr_last_error());
    _Exit(EXIT_FAILURE);
}

tsr_group *group_of(tsr_context *context, int count, const int *ranks)
{
    tsr_mesh *mesh;
    tsr_group *group;
    require_ok(tsr_mesh_create(1, &count, ranks, NULL, &mesh));
    require_ok(tsr_context_group(context, mesh, TSR_ALL_AXES, &group));
    tsr_mesh_destroy(mesh);
    return group;
}

tsr_group *world_of(tsr_context *context)
{
    return group_of(context, tsr_context_size(context), NULL);
}

int32_t *new_ramp(int64_t count, int32_t seed)
{
    int32_t *values = malloc((size_t)count * sizeof *values);
    require(values);
    for (int64_t i = 0; i < count; i++)
        values[i] = seed + (int32_t)i;
    return values;
}

bool is_ramp(const int32_t *values, int64_t count, int32_t seed, int32_t step)
{
    for (int64_t i = 0; i < count; i++)
        if (values[i] != seed + step * (int32_t)i)
            return false;
    return true;
}

static tsr_layout *vector_layout(int ranks, int64_t count, const char *placement)
{
    char text[128];
    tsr_layout *layout;
    (void)snprintf(text, sizeof text,
                   "{\"shape\": [%d], \"layout\": {\"mesh\": [%d], \"placements\": [\"%s\"]}}",
                   (int)count, ranks, placement);
    require_ok(tsr_layout_from_json(text, &layout));
    return layout;
}

tsr_status prepare_replication(tsr_context *context, int ranks, int64_t count, const char *from,
                               bool independent, tsr_executor **out)
{
    tsr_layout *source = vector_layout(ranks, count, from);
    tsr_layout *target = vector_layout(ranks, count, "R");
    tsr_plan *plan;
    require_ok(tsr_plan_create(1, &(tsr_move){source, target, .dtype = TSR_I32}, NULL, &plan));
    tsr_executor_opts opts = {sizeof opts, .independent = independent};
    tsr_status status = tsr_executor_create(context, plan, &opts, out);
    tsr_plan_destroy(plan);
    tsr_layout_destroy(source);
    tsr_layout_destroy(target);
    return status;
}

static bool is_idle(tsr_context *context)
{
    TSRI_LOCK(context);
    return !tsri_has_jobs(context);
}

void sleep_until_idle(tsr_context *context)
{
    for (int naps = 0; !is_idle(context); naps++) {
        require(naps < 6000);
        usleep(20000);
    }
}
