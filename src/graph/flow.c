#include "graph/flow.h"

#include <math.h>

typedef struct tracer {
    tsri_model *model;
    tsr_dtype dtype;
    tsri_flow *flow;
} tracer;

tsr_status tsri_flow_open(tsri_model *model, tsri_flow *out)
{
    size_t uses = (size_t)model->most_uses;
    tsri_arena *arena = &model->pricer.arena;
    *out = (tsri_flow){.buffers = tsri_arena_alloc(arena, (3 * uses + 4) * sizeof *out->buffers)};
    out->accesses = tsri_arena_alloc(arena, uses * sizeof *out->accesses);
    return out->buffers && out->accesses ? TSR_OK : TSR_ERR_NOMEM;
}

static void touch(tsri_buffer *buffer, int time)
{
    buffer->first = TSRI_MIN(buffer->first, time);
    buffer->last = TSRI_MAX(buffer->last, time);
}

static int add_buffer(tsri_flow *flow, const tsri_interned *layout, bool is_gradient, int time)
{
    flow->buffers[flow->count] = (tsri_buffer){layout, is_gradient, NULL, -1, time, time};
    return flow->count++;
}

/* Finds the buffer for a layout among `root` and those from `since` on. If there is none, it adds
 * one, with a move from the nearest; or to the nearest, for a gradient. */
static tsr_status reach(const tracer *t, int root, int since, const tsri_interned *layout, int time,
                        int *out)
{
    tsri_flow *flow = t->flow;
    bool is_gradient = flow->buffers[root].is_gradient;
    const tsri_price *best = NULL;
    int nearest = root;
    for (int b = root; b < flow->count; b = TSRI_MAX(b + 1, since)) {
        const tsri_interned *held = flow->buffers[b].layout;
        const tsri_price *price = NULL;
        if (held != layout)
            TSRI_TRY(tsri_pricer_price(&t->model->pricer, is_gradient ? layout : held,
                                       is_gradient ? held : layout, t->dtype, &price));
        if (!price || price->aliases) {
            touch(&flow->buffers[b], time);
            *out = b;
            return TSR_OK;
        }
        if (!price->refused && (!best || price->seconds < best->seconds)) {
            best = price;
            nearest = b;
        }
    }
    touch(&flow->buffers[nearest], time);
    *out = add_buffer(flow, layout, is_gradient, time);
    flow->buffers[*out].move = best;
    flow->buffers[*out].other = nearest;
    flow->seconds += best ? best->seconds : INFINITY;
    return TSR_OK;
}

static tsr_status trace_values(const tracer *t, const tsri_decision *decisions, int node, int begin,
                               int end)
{
    const tsri_tensor *tensor = &t->model->tensors[node];
    tsri_flow *flow = t->flow;
    for (int u = begin; u < end; u++) {
        const tsri_use *use = &tensor->uses[u];
        flow->accesses[u] = (tsri_access){-1, -1, -1};
        TSRI_TRY(reach(t, 0, 0, decisions[use->node].choice->layouts[use->input], use->node + 1,
                       &flow->accesses[u].forward));
    }
    if (tensor->is_result) {
        TSRI_TRY(reach(t, 0, 0, tensor->wanted ? tensor->wanted : flow->buffers[0].layout,
                       tsri_turn(t->model), &flow->result.forward));
        touch(&flow->buffers[flow->result.forward], 2 * tsri_turn(t->model));
    }
    int since = flow->count;
    for (int u = end; u-- > begin;) {
        const tsri_use *use = &tensor->uses[u];
        tsri_access *access = &flow->accesses[u];
        if (!use->is_read_again)
            continue;
        int time = tsri_backward_time(t->model, use->node);
        access->backward = access->forward;
        if (decisions[node].moves_again && access->forward != flow->result.forward)
            TSRI_TRY(
                reach(t, 0, since, flow->buffers[access->forward].layout, time, &access->backward));
        touch(&flow->buffers[access->backward], time);
    }
    flow->has_moved_again = flow->count > since;
    return TSR_OK;
}

/* This mirrors the forward pass. Terms in one layout share a buffer, and are moved once, after the
 * last of them. The uses are taken first to last, so each buffer goes to one that outlives it. */
static tsr_status trace_gradient(const tracer *t, const tsri_decision *decisions, int node,
                                 int begin, int end)
{
    const tsri_tensor *tensor = &t->model->tensors[node];
    tsri_flow *flow = t->flow;
    int root = flow->gradient;
    for (int u = begin; u < end; u++) {
        const tsri_use *use = &tensor->uses[u];
        const tsri_interned *layout = decisions[use->node].choice->gradients[use->input];
        if (layout)
            TSRI_TRY(reach(t, root, root, layout, tsri_backward_time(t->model, use->node),
                           &flow->accesses[u].gradient));
    }
    if (!tensor->is_result)
        return TSR_OK;
    return reach(t, root, root,
                 tensor->wanted ? tensor->wanted_gradient : flow->buffers[root].layout,
                 tsri_turn(t->model), &flow->result.gradient);
}

tsr_status tsri_flow_trace(tsri_model *model, const tsri_decision *decisions, int node, int begin,
                           int end, tsri_flow *flow)
{
    const tsri_choice *choice = decisions[node].choice;
    int result = choice->signature->op.equation.input_count;
    tracer t = {model, choice->signature->dtypes[result], flow};
    *flow = (tsri_flow){.buffers = flow->buffers,
                        .accesses = flow->accesses,
                        .result = {-1, -1, -1},
                        .gradient = -1,
                        .element_bytes = (double)tsr_dtype_size(t.dtype)};
    add_buffer(flow, choice->layouts[result], false, node + 1);
    TSRI_TRY(trace_values(&t, decisions, node, begin, end));
    if (choice->gradients[result]) {
        flow->gradient =
            add_buffer(flow, choice->gradients[result], true, tsri_backward_time(model, node));
        TSRI_TRY(trace_gradient(&t, decisions, node, begin, end));
    }
    /* The caller holds an input and its gradient throughout. */
    for (int b = 0; result == 0 && b < flow->count; b++) {
        if (b == 0 || b == flow->gradient) {
            touch(&flow->buffers[b], 0);
            touch(&flow->buffers[b], 2 * tsri_turn(model));
        }
    }
    return TSR_OK;
}

tsri_footprint tsri_flow_footprint(const tsri_model *model, const tsri_flow *flow)
{
    tsri_footprint footprint = {0};
    for (const tsri_buffer *b = flow->buffers; b < flow->buffers + flow->count; b++) {
        bool is_kept = b->first <= tsri_turn(model) && tsri_turn(model) <= b->last;
        *(is_kept ? &footprint.kept : &footprint.transient) += tsri_buffer_bytes(flow, b);
    }
    return footprint;
}

/* `changes` has, for each time, how the bytes in use differ from those of the time before. */
static tsr_status add_flows(tsri_model *model, const tsri_decision *decisions, tsri_flow *flow,
                            double *changes, tsri_totals *totals)
{
    for (int n = 0; n < model->graph->count; n++) {
        TSRI_TRY(tsri_flow_trace(model, decisions, n, 0, model->tensors[n].use_count, flow));
        tsri_footprint footprint = tsri_flow_footprint(model, flow);
        totals->seconds += decisions[n].choice->seconds + flow->seconds;
        totals->footprint.kept += footprint.kept;
        totals->footprint.transient += footprint.transient;
        for (const tsri_buffer *b = flow->buffers; b < flow->buffers + flow->count; b++) {
            changes[b->first] += tsri_buffer_bytes(flow, b);
            changes[b->last + 1] -= tsri_buffer_bytes(flow, b);
        }
    }
    return TSR_OK;
}

tsr_status tsri_flow_totals(tsri_model *model, const tsri_decision *decisions, tsri_flow *flow,
                            tsri_totals *out)
{
    *out = (tsri_totals){0};
    int times = 2 * tsri_turn(model) + 2;
    double *changes = tsri_calloc((size_t)times, sizeof *changes);
    if (!changes)
        return TSR_ERR_NOMEM;
    tsr_status status = add_flows(model, decisions, flow, changes, out);
    double bytes = 0;
    for (int time = 0; time < times; time++) {
        bytes += changes[time];
        out->peak_bytes = fmax(out->peak_bytes, bytes);
    }
    free(changes);
    return status;
}
