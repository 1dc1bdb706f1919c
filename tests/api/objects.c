#include "api/objects.h"

#include <stdlib.h>

static tsr_status copy_input(void *user, const tsr_call *call, tsr_steps *steps)
{
    (void)user;
    tsr_steps_copy(steps, (tsr_place){TSR_AREA_INPUT, 0}, (tsr_place){TSR_AREA_OUTPUT, 0},
                   call->blocks[call->size]);
    return TSR_OK;
}

static tsr_status gather_alone(void *user, const void *mine, size_t bytes, void *all)
{
    (void)user;
    memcpy(all, mine, bytes);
    return TSR_OK;
}

static void count_close(void *user)
{
    ((objects *)user)->closed++;
}

int make_objects(void **state)
{
    objects *o = *state = calloc(1, sizeof *o);
    if (!o)
        return -1;
    o->shape[0] = LENGTH;
    o->shard = tsr_shard(0);
    o->buffers = (tsr_buffers){o->source, o->target};
    assert_ok(tsr_mesh_create(1, (int[]){1}, NULL, NULL, &o->mesh));
    assert_ok(tsr_layout_create(o->mesh, 1, o->shape, 1, &o->shard, NULL, &o->layout));
    o->move = (tsr_move){.from = o->layout, .to = o->layout, .dtype = TSR_I32};
    o->graph_input = (tsr_graph_input){sizeof o->graph_input, "x", .dtype = TSR_F32};
    o->graph_operator = (tsr_graph_operator){sizeof o->graph_operator, "y", "->", .inputs = {"x"}};
    o->einsum = (tsr_einsum){
        .equation = "i->i", .inputs = {o->layout}, .wanted = o->layout, .dtype = TSR_I32};
    assert_ok(tsr_plan_create(1, &o->move, NULL, &o->plan));
    assert_ok(tsr_context_create_threads(1, NULL, &o->context));
    assert_ok(tsr_context_group(o->context, NULL, TSR_ALL_AXES, &o->group));
    assert_ok(tsr_executor_create(o->context, o->plan, NULL, &o->executor));
    assert_ok(tsr_dtensor_from_full(o->context, o->layout, TSR_I32, o->source, &o->tensor));
    o->algorithm = (tsr_algorithm){.struct_size = sizeof o->algorithm,
                                   .name = "alone",
                                   .collective = TSR_BROADCAST,
                                   .list_steps = copy_input};
    o->transport = (tsr_transport){.struct_size = sizeof o->transport,
                                   .size = 1,
                                   .user = o,
                                   .all_gather = gather_alone,
                                   .close = count_close};
    return 0;
}

int destroy_objects(void **state)
{
    objects *o = *state;
    tsr_status still_usable = tsr_executor_run(o->executor, &o->buffers, NULL);
    tsr_dtensor_destroy(o->tensor);
    tsr_executor_destroy(o->executor);
    tsr_context_destroy(o->context);
    tsr_plan_destroy(o->plan);
    tsr_layout_destroy(o->layout);
    tsr_mesh_destroy(o->mesh);
    free(o);
    return still_usable == TSR_OK ? 0 : -1;
}
