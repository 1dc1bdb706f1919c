/* Strategies, explained to people. */
#include <stdio.h>

#include "common/print.h"
#include "infer/infer.h"
#include "infer/words.h"

static void print_axis(const tsr_strategy *strategy, int axis)
{
    const tsr_mesh *mesh = tsr_layout_mesh(strategy->output);
    const tsr_placement result = tsr_layout_placements(strategy->output)[axis];
    const char label[] = {strategy->cuts[axis], '\0'};
    const char *cut = *label == '.' ? "a dimension of ..." : label;
    printf("  axis %s (%d) ", tsr_mesh_axis_name(mesh, axis), tsr_mesh_axis_size(mesh, axis));
    if (tsr_placement_is_shard(result))
        printf("cuts %s\n", cut);
    else if (result.kind == TSR_REPLICATE)
        puts("repeats the work");
    else if (*cut)
        printf("cuts %s, so each rank has one term of the %s\n", cut, tsr_op_name(result.op));
    else
        printf("passes the terms of a %s through, unreduced\n", tsr_op_name(result.op));
}

static tsr_status print_move(const tsr_move *move, const tsr_plan_opts *opts)
{
    tsr_plan *plan;
    tsr_cost cost = TSR_COST_INIT;
    tsr_status status = tsr_plan_create(1, move, opts, &plan);
    if (status == TSR_OK)
        status = tsr_plan_cost(plan, &cost);
    if (status == TSR_OK) {
        fputs(" -> ", stdout);
        print_layout(move->to);
        for (int step = 0; step < tsr_plan_step_count(plan); step++)
            printf("%s %s", step ? "," : ":", tsr_step_kind_name(tsr_plan_step_kind(plan, step)));
        if (tsr_plan_step_count(plan) > 0)
            printf(", %s", format_bytes((double)cost.max_recv_bytes).text);
        else
            fputs(": no communication", stdout);
    }
    tsr_plan_destroy(plan);
    return status;
}

/* `move->from` is NULL for a tensor that is made in place, and `move->to` for one left as it is. */
static tsr_status print_tensor(const tsr_move *move, const tsr_plan_opts *opts)
{
    const tsr_layout *first = move->from ? move->from : move->to;
    printf("  %-8s %-12s ", move->name,
           format_shape(tsr_layout_ndim(first), tsr_layout_shape(first)).text);
    print_layout(first);
    tsr_status status = TSR_OK;
    if (!move->from)
        fputs(", as chosen", stdout);
    else if (tsr_layout_equal(move->from, move->to))
        fputs(", as it is", stdout);
    else if (move->to)
        status = print_move(move, opts);
    putchar('\n');
    return status;
}

static tsr_status print_operator(const inference *found, size_t index)
{
    const tsr_einsum *einsum = &found->source->einsums[index];
    const tsr_strategy *strategy = tsr_strategies_at(found->strategies, index);
    const tsr_layout *previous = NULL;
    if (index > 0)
        previous = einsum[-1].wanted ? einsum[-1].wanted
                                     : tsr_strategies_at(found->strategies, index - 1)->output;
    printf("%s\n", einsum->equation);
    for (int axis = 0; axis < tsr_mesh_axis_count(tsr_layout_mesh(strategy->output)); axis++)
        print_axis(strategy, axis);
    for (int input = 0; input < strategy->input_count; input++) {
        char name[24];
        snprintf(name, sizeof name, "input %d", input);
        const tsr_layout *given = einsum->inputs[input] ? einsum->inputs[input] : previous;
        const tsr_move move = {einsum->unplaced[input] ? NULL : given, strategy->inputs[input],
                               einsum->dtype, TSR_DTYPE_NONE, name};
        const tsr_status status = print_tensor(&move, found->plan_opts);
        if (status != TSR_OK)
            return status;
    }
    const tsr_move move = {strategy->output, einsum->wanted, einsum->dtype, TSR_DTYPE_NONE,
                           "result"};
    return print_tensor(&move, found->plan_opts);
}

static void print_ranking(const inference *found)
{
    printf("The first %zu of %zu strategies:\n  %12s %12s %12s  the label that each axis cuts\n",
           found->ranked, tsr_strategies_count(found->strategies), "time", "received", "held");
    for (size_t i = 0; i < found->ranked; i++) {
        const tsr_strategy *s = tsr_strategies_at(found->strategies, i);
        printf("  %12s %12s %12s ", format_seconds(s->compute_seconds + s->move_seconds).text,
               format_bytes((double)s->max_recv_bytes).text,
               format_bytes((double)s->memory_bytes).text);
        for (int axis = 0; axis < tsr_mesh_axis_count(tsr_layout_mesh(s->output)); axis++)
            printf(" %c", s->cuts[axis] ? s->cuts[axis] : '-');
        fputs("  giving ", stdout);
        print_layout(s->output);
        putchar('\n');
    }
}

tsr_status inference_print_text(const inference *found)
{
    printf("%s: %s\n", found->source->name, found->method);
    for (size_t i = 0; i < found->source->einsum_count; i++) {
        const tsr_status status = print_operator(found, i);
        if (status != TSR_OK)
            return status;
    }
    const tsr_strategy total = inference_total(found);
    puts(format_load(total.max_recv_bytes, total.memory_bytes, total.flops).text);
    puts(format_estimate(total.move_seconds, total.compute_seconds).text);
    if (found->ranked)
        print_ranking(found);
    return TSR_OK;
}
