#include "graph_values/audit.h"

#include <string.h>

#include "graph_values/describe.h"
#include "graph_values/shards.h"
#include "plan/cost.h"

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return tsr_fail(TSR_ERR_MISMATCH, "expected %s", #condition);                          \
    } while (0)

enum {
    MOST_VALUES = 256
};

/* Instruction i is at time i + 1. */
typedef struct lifetime {
    bool is_written;
    bool is_read;
    size_t first;
    size_t last;
} lifetime;

static bool is_of(const tsr_value *value, int n, bool is_gradient)
{
    return value && place_of(value->name) == n && value->is_gradient == is_gradient;
}

/* A value may stand in for a layout that gives every rank the same elements. */
static bool holds_the_same(const tsr_value *value, const tsr_layout *layout)
{
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    if (layout && tsr_mesh_size(mesh) != tsr_mesh_size(tsr_layout_mesh(value->layout)))
        return false;
    for (int position = 0; position < tsr_mesh_size(mesh); position++) {
        int rank = tsr_mesh_rank(mesh, position);
        for (int dim = 0; tsr_layout_local_count(layout, rank) && dim < tsr_layout_ndim(layout);
             dim++)
            if (shards_held(value->layout, rank, dim) != shards_held(layout, rank, dim))
                return false;
        if (tsr_layout_local_count(value->layout, rank) != tsr_layout_local_count(layout, rank))
            return false;
    }
    return true;
}

static tsr_status check_tensor(const sample *s, int n, const whole_tensor *whole,
                               const tsr_placed_tensor *placed)
{
    const node *own = &s->nodes[n];
    EXPECT(placed->is_input == !own->input_count);
    EXPECT(is_of(placed->value, n, false) && placed->value->dtype == own->dtype);
    EXPECT(!own->given || tsr_layout_equal(own->given, placed->value->layout));
    EXPECT(whole->is_result ? is_of(placed->result, n, false) : !placed->result);
    EXPECT(whole->has_gradient ? is_of(placed->gradient, n, true) : !placed->gradient);
    EXPECT(whole->has_gradient && whole->is_result ? is_of(placed->result_gradient, n, true)
                                                   : !placed->result_gradient);
    EXPECT(!placed->result || holds_the_same(placed->result, own->wanted));
    EXPECT(!placed->gradient || holds_the_same(placed->gradient, placed->value->layout));
    EXPECT(!placed->result_gradient ||
           holds_the_same(placed->result_gradient, placed->result->layout));
    return TSR_OK;
}

static bool has_its_equation(const node *op, const tsr_instruction *next)
{
    bool is_forward = next->kind == TSR_INSTRUCTION_APPLY;
    tsri_text text = {0};
    if (!is_forward)
        describe_term(op, op->input_count, &text);
    for (int input = 0; input < op->input_count; input++) {
        if (!next->operands[input])
            continue;
        tsri_text_add(&text, "%s", input || !is_forward ? "," : "");
        describe_term(op, input, &text);
    }
    tsri_text_add(&text, "->");
    describe_term(op, is_forward ? op->input_count : next->input, &text);
    bool same = strcmp(text.data, next->equation) == 0;
    tsr_text_free(text.data);
    return same;
}

static tsr_status check_operands(const sample *s, const tsr_instruction *next)
{
    int n = place_of(next->name);
    const node *op = &s->nodes[n];
    if (next->kind == TSR_INSTRUCTION_MOVE) {
        const tsr_move *move = tsr_plan_move(next->plan, 0);
        EXPECT(is_of(next->operands[0], n, next->result->is_gradient));
        EXPECT(place_of(next->result->name) == n && move->dtype == op->dtype);
        EXPECT(tsr_layout_equal(move->from, next->operands[0]->layout));
        EXPECT(tsr_layout_equal(move->to, next->result->layout));
        return TSR_OK;
    }
    bool is_forward = next->kind == TSR_INSTRUCTION_APPLY;
    EXPECT(next->operand_count == op->input_count);
    for (int input = 0; input < op->input_count; input++)
        EXPECT((!is_forward && !next->operands[input]) ||
               is_of(next->operands[input], op->inputs[input], false));
    EXPECT(is_forward ? !next->gradient : is_of(next->gradient, n, true));
    EXPECT(is_of(next->result, is_forward ? n : op->inputs[next->input], !is_forward));
    EXPECT(has_its_equation(op, next));
    return TSR_OK;
}

static tsr_status note_read(lifetime *lives, const tsr_value *value, size_t time)
{
    if (!value)
        return TSR_OK;
    lifetime *life = &lives[value->index];
    EXPECT(life->is_written);
    life->is_read = true;
    life->last = TSRI_MAX(life->last, time);
    return TSR_OK;
}

static tsr_status note_instruction(lifetime *lives, const tsr_instruction *next, size_t time)
{
    TSRI_TRY(note_read(lives, next->gradient, time));
    for (int k = 0; k < next->operand_count; k++)
        TSRI_TRY(note_read(lives, next->operands[k], time));
    lifetime *life = &lives[next->result->index];
    EXPECT(next->accumulates == life->is_written);
    EXPECT(!life->is_read && (next->result->is_gradient || !next->accumulates));
    life->first = life->is_written ? life->first : time;
    life->is_written = true;
    return TSR_OK;
}

static tsr_status find_lifetimes(const tsr_solution *solution, lifetime *lives)
{
    size_t end = solution->instruction_count + 1;
    const tsr_placed_tensor *const *tensors = solution->tensors;
    for (size_t n = 0; n < solution->tensor_count; n++) {
        if (tensors[n]->is_input)
            lives[tensors[n]->value->index].is_written = true;
        if (tensors[n]->result_gradient)
            lives[tensors[n]->result_gradient->index] =
                (lifetime){.is_written = true, .first = solution->forward_count + 1};
    }
    for (size_t i = 0; i < solution->instruction_count; i++) {
        const tsr_instruction *next = solution->instructions[i];
        EXPECT(i < solution->forward_count ? !next->result->is_gradient
                                           : next->kind != TSR_INSTRUCTION_APPLY);
        TSRI_TRY(note_instruction(lives, next, i + 1));
    }
    for (size_t n = 0; n < solution->tensor_count; n++) {
        const tsr_placed_tensor *placed = tensors[n];
        TSRI_TRY(note_read(lives, placed->result, end));
        EXPECT(!placed->result || lives[placed->result->index].first <= solution->forward_count);
        TSRI_TRY(note_read(lives, placed->is_input ? placed->value : NULL, end));
        TSRI_TRY(note_read(lives, placed->is_input ? placed->gradient : NULL, end));
        if (placed->is_input && placed->gradient)
            lives[placed->gradient->index].first = 0;
    }
    for (size_t v = 0; v < solution->value_count; v++)
        EXPECT(solution->values[v]->index == v && lives[v].is_read);
    return TSR_OK;
}

static tsr_status check_memory(const tsr_solution *solution, const lifetime *lives, int rank)
{
    uint64_t bytes[MOST_VALUES];
    for (size_t v = 0; v < solution->value_count; v++)
        bytes[v] = (uint64_t)tsr_layout_local_count(solution->values[v]->layout, rank) *
                   tsr_dtype_size(solution->values[v]->dtype);
    for (size_t time = 0; time <= solution->instruction_count + 1; time++) {
        uint64_t live_bytes = 0;
        for (size_t v = 0; v < solution->value_count; v++)
            live_bytes += lives[v].first <= time && time <= lives[v].last ? bytes[v] : 0;
        EXPECT(live_bytes <= solution->memory_bytes);
    }
    return TSR_OK;
}

/* An all-reduce is charged by a formula. Anything else is charged what a rank's schedule gets. */
static tsr_status add_traffic(const tsr_instruction *move, uint64_t *received)
{
    bool has_all_reduce = false;
    for (int step = 0; step < tsr_plan_step_count(move->plan); step++)
        has_all_reduce |= tsr_plan_step_kind(move->plan, step) == TSR_STEP_ALL_REDUCE;
    tsri_load loads[MOST_RANKS] = {0};
    int rounds;
    if (has_all_reduce)
        TSRI_TRY(tsri_plan_received(move->plan, loads, &rounds));
    uint64_t most = 0;
    uint64_t total = 0;
    for (int rank = 0; rank < MOST_RANKS; rank++) {
        tsr_traffic traffic = {sizeof traffic, .recv_bytes = loads[rank].recv};
        if (!has_all_reduce)
            TSRI_TRY(tsr_plan_rank_traffic(move->plan, rank, &traffic));
        received[rank] += traffic.recv_bytes;
        total += traffic.recv_bytes;
        most = TSRI_MAX(most, traffic.recv_bytes);
    }
    tsr_cost cost = TSR_COST_INIT;
    TSRI_TRY(tsr_plan_cost(move->plan, &cost));
    EXPECT(most == cost.max_recv_bytes && total == cost.total_bytes);
    EXPECT(most == move->max_recv_bytes);
    return TSR_OK;
}

tsr_status audit(const sample *s, const whole_tensor *reference, const tsr_solution *solution)
{
    EXPECT(solution->tensor_count == (size_t)s->count && solution->value_count <= MOST_VALUES);
    for (int n = 0; n < s->count; n++)
        TSRI_TRY(check_tensor(s, n, &reference[n], solution->tensors[n]));
    uint64_t received[MOST_RANKS] = {0};
    for (size_t i = 0; i < solution->instruction_count; i++) {
        TSRI_TRY(check_operands(s, solution->instructions[i]));
        if (solution->instructions[i]->kind == TSR_INSTRUCTION_MOVE)
            TSRI_TRY(add_traffic(solution->instructions[i], received));
    }
    lifetime lives[MOST_VALUES] = {0};
    TSRI_TRY(find_lifetimes(solution, lives));
    uint64_t most_received = 0;
    for (int rank = 0; rank < MOST_RANKS; rank++) {
        TSRI_TRY(check_memory(solution, lives, rank));
        most_received = TSRI_MAX(most_received, received[rank]);
    }
    EXPECT(most_received == solution->max_recv_bytes);
    EXPECT(!s->rates.memory_limit || solution->memory_bytes <= s->rates.memory_limit);
    return TSR_OK;
}
