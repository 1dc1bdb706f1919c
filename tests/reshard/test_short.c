/* Each rank decides by itself whether a phase is short, so either kind of end must meet the other.
 * Here some ranks are kept to the general path, which small moves would otherwise seldom take. */
#include <stdatomic.h>

#include "collective/scenarios.h"
#include "comm/shm/backlog.h"
#include "exec/state.h"
#include "overlap/ranks.h"
#include "reshard/random_move.h"
#include "reshard/team.h"
#include "support/table.h"
#include "support/thread_transport.h"

static _Thread_local bool stays_general; /* In the runs that this rank creates. */
static _Thread_local int short_phases;
static _Thread_local int general_phases;
static atomic_int backlogged;

/* The linker's --wrap sends calls through these. */
__typeof__(tsri_short_prepare) __real_tsri_short_prepare, __wrap_tsri_short_prepare;
__typeof__(tsri_short_begin) __real_tsri_short_begin, __wrap_tsri_short_begin;
__typeof__(tsri_phase_begin) __real_tsri_phase_begin, __wrap_tsri_phase_begin;
__typeof__(tsri_backlog_add) __real_tsri_backlog_add, __wrap_tsri_backlog_add;

tsr_status __wrap_tsri_short_prepare(tsri_run *run)
{
    return stays_general ? TSR_OK : __real_tsri_short_prepare(run);
}

void __wrap_tsri_short_begin(const tsri_short_phase *phase)
{
    short_phases++;
    __real_tsri_short_begin(phase);
}

void __wrap_tsri_phase_begin(tsri_run *run)
{
    general_phases++;
    __real_tsri_phase_begin(run);
}

tsr_status __wrap_tsri_backlog_add(tsri_peer *peer, const tsri_slot *slot, const char *payload)
{
    backlogged++;
    return __real_tsri_backlog_add(peer, slot, payload);
}

/* Ranks 0 and 3 are of one kind, and ranks 1 and 2 of the other. */
static void take_sides(const trial_rank *rank, int turn)
{
    stays_general = ((tsr_context_rank(rank->context) + 1) / 2 + turn) % 2;
}

static tsr_status mix_in_moves(const trial_rank *rank)
{
    random_moves source = {.state = 1, .ranks = tsr_context_size(rank->context), .scale = 1};
    for (int i = 0; i < 160; i++) {
        tsr_move moves[6];
        size_t distinct = i % 5 ? 1 : 3;
        size_t count = i % 5 > 1 ? 1 : 2 * distinct;
        source.scale = i % 3 ? 1 : 8; /* Some parts are then long enough to be exposed. */
        for (size_t m = 0; m < count; m++)
            moves[m] = m < distinct ? random_move(&source) : moves[m - distinct];
        int dice = random_below(&source.state, 1 << 7);
        trial_opts opts = {.seed = (uint64_t)i,
                           .scratch_limit = dice & 1 ? 4096 : 0,
                           .strided = (dice >> 1 & 3) == 0,
                           .in_place = (dice >> 1 & 3) == 1,
                           .may_lack_scratch = true,
                           .workspace = dice >> 3 & 1,
                           .eager = (dice >> 4 & 3) == 0};
        take_sides(rank, dice >> 6);
        tsr_status status = trial_run(rank, count, moves, &opts);
        for (size_t m = 0; m < distinct; m++)
            destroy_move(&moves[m]);
        TSRI_TRY(status);
    }
    require(short_phases > 20 && general_phases > 20);
    return TSR_OK;
}

/* The lengths lie on both sides of every limit of a short message. */
static tsr_status mix_in_collectives(const trial_rank *rank)
{
    static const int64_t limits[] = {16,       256,      TSRI_INLINE_BYTES, TSRI_SHORT_BYTES,
                                     32 << 10, 128 << 10};
    for (int i = 0; i < 3 * (int)TSRI_COUNT(limits); i++) {
        for (tsr_collective kind = TSR_ALL_GATHER; kind <= TSR_SCATTER; kind++) {
            collective_trial trial = {.collective = kind,
                                      .dtype = TSR_I16,
                                      .op = TSR_SUM,
                                      .count = limits[i / 3] / 2 + i % 3 - 1,
                                      .in_place = (i + (int)kind) % 4 == 0};
            take_sides(rank, i + (int)kind / 2);
            TSRI_TRY(collective_trials_run(rank, world_of(rank->context), 1, &trial));
        }
    }
    require(short_phases > 10 && general_phases > 10);
    return TSR_OK;
}

/* Every float made of these bytes is finite, and sums of them depend on the order. */
static char *new_values(size_t bytes, tsr_dtype dtype, int rank)
{
    char *values = malloc(bytes + 1);
    require(values);
    for (size_t i = 0; i < bytes; i++)
        values[i] = (char)(tsri_hash(i, (uint64_t)rank) & (dtype == TSR_BOOL ? 0x01 : 0xbf));
    return values;
}

static void run_both_ways(tsr_context *context, const tsr_plan *plan)
{
    const tsr_move *move = tsr_plan_move(plan, 0);
    int own = tsr_context_rank(context);
    size_t from = (size_t)tsr_layout_local_count(move->from, own) * tsr_dtype_size(move->dtype);
    size_t to = (size_t)tsr_layout_local_count(move->to, own) * tsr_dtype_size(move->to_dtype);
    char *source = new_values(from, move->dtype, own);
    char *targets[2];
    tsr_traffic traffic[2] = {TSR_TRAFFIC_INIT, TSR_TRAFFIC_INIT};
    for (int way = 0; way < 2; way++) {
        tsr_executor *executor;
        stays_general = way;
        targets[way] = new_values(to, move->to_dtype, -1 - way);
        require_ok(tsr_executor_create(context, plan, NULL, &executor));
        require_ok(tsr_executor_run(executor, &(tsr_buffers){source, targets[way]}, NULL));
        require_ok(tsr_executor_traffic(executor, &traffic[way]));
        tsr_executor_destroy(executor);
    }
    require(memcmp(targets[0], targets[1], to) == 0);
    require(memcmp(&traffic[0], &traffic[1], sizeof *traffic) == 0);
    free(source);
    free(targets[0]);
    free(targets[1]);
}

static tsr_status compare_the_paths(const trial_rank *rank)
{
    random_moves source = {.state = 2, .ranks = tsr_context_size(rank->context), .scale = 1};
    for (int i = 0; i < 300; i++) {
        tsr_move move = random_move(&source);
        tsr_plan *plan;
        require_ok(tsr_plan_create(1, &move, NULL, &plan));
        run_both_ways(rank->context, plan);
        tsr_plan_destroy(plan);
        destroy_move(&move);
    }
    require(short_phases > 100 && general_phases >= short_phases);
    return TSR_OK;
}

enum {
    LANE_RANKS = 5,
    LANES = 8, /* Lane i has ranks 0 and 1, and those after them that the bits of i name. */
    BURST = TSRI_SLOTS + 4
};

static int64_t burst_count(int call)
{
    static const int64_t counts[] = {1,  TSRI_INLINE_BYTES / 4, 3, TSRI_INLINE_BYTES / 4 + 1, 9,
                                     300};
    return counts[call % (int)TSRI_COUNT(counts)];
}

static void start_burst(tsr_context *context, int lane, int32_t **values, tsr_request **requests)
{
    int own = tsr_context_rank(context);
    int ranks[LANE_RANKS];
    int size = 0;
    for (int r = 0; r < LANE_RANKS; r++)
        if (r < 2 || lane >> (r - 2) & 1)
            ranks[size++] = r;
    for (int call = 0; call < BURST && (own < 2 || lane >> (own - 2) & 1); call++) {
        values[call] = new_ramp(burst_count(call), own ? -1 : lane * BURST + call);
        require_ok(tsr_broadcast(group_of(context, size, ranks), values[call], values[call],
                                 burst_count(call), TSR_I32, 0, STARTING(&requests[call])));
    }
}

/* The second round needs no votes, so rank 0 fills all its mailboxes before the others start. */
static tsr_status mix_in_lanes(const trial_rank *rank)
{
    tsr_context *context = rank->context;
    bool is_root = tsr_context_rank(context) == 0;
    for (int round = 0; round < 2; round++) {
        int32_t *values[LANES][BURST];
        tsr_request *requests[LANES][BURST] = {0};
        if (!is_root)
            require_ok(tsr_context_barrier(context));
        for (int turn = 0; turn < LANES; turn++) {
            int lane = is_root ? turn : LANES - 1 - turn;
            stays_general = lane >> is_root & 1;
            start_burst(context, lane, values[lane], requests[lane]);
        }
        if (is_root)
            require_ok(tsr_context_barrier(context));
        for (int i = 0; i < LANES * BURST; i++) {
            if (!requests[i / BURST][i % BURST])
                continue;
            require_ok(tsr_request_wait(requests[i / BURST][i % BURST]));
            require(is_ramp(values[i / BURST][i % BURST], burst_count(i % BURST), i, 1));
            free(values[i / BURST][i % BURST]);
        }
        require_ok(tsr_context_barrier(context));
    }
    require(backlogged > 0 && (tsr_context_rank(context) > 1 || (short_phases && general_phases)));
    return TSR_OK;
}

/* As a low `ulimit -f` would. A short channel may then be longer than a slot. */
static tsr_status shrink_lane_slots(trial_rank *rank)
{
    tsr_context *context = rank->context;
    TSRI_TRY(tsri_transfer_lanes_open(context));
    for (tsri_peer *peer = context->peers; peer < context->peers + context->peer_count; peer++) {
        peer->lane_slot_bytes = TSRI_LEAST_SLOT_BYTES;
        for (int i = 0; i < TSRI_LANE_MAILBOXES; i++)
            peer->lanes[i].slot_bytes = TSRI_LEAST_SLOT_BYTES;
    }
    return TSR_OK;
}

static const team_setup usual = {0};
static const team_setup split_messages = {.opts.max_message_bytes = 256};
static const team_setup small_slots = {.open = shrink_lane_slots};

static const struct mixture {
    trial_scenario scenario;
    team_launcher *launch;
    int ranks;
    const team_setup *setup;
} mixtures[] = {
    {{"moves between peers", mix_in_moves}, tsr_launch_threads, 4, &usual},
    {{"moves over a transport", mix_in_moves}, launch_on_transport, 4, &usual},
    {{"moves in split messages", mix_in_moves}, launch_on_transport, 4, &split_messages},
    {{"collectives between peers", mix_in_collectives}, tsr_launch_threads, 3, &usual},
    {{"collectives over a transport", mix_in_collectives}, launch_on_transport, 3, &usual},
    {{"collectives in split messages", mix_in_collectives},
     launch_on_transport,
     2,
     &split_messages},
    {{"the same results between peers", compare_the_paths}, tsr_launch_threads, 4, &usual},
    {{"the same results over a transport", compare_the_paths}, launch_on_transport, 4, &usual},
    {{"more lanes than mailboxes", mix_in_lanes}, tsr_launch_threads, LANE_RANKS, &usual},
    {{"lanes with small slots", mix_in_lanes}, tsr_launch_threads, LANE_RANKS, &small_slots},
};

static void check_mixture(void **state)
{
    const struct mixture *m = *state;
    backlogged = 0;
    team_launch(&(team_test){m->setup, &m->scenario}, m->launch, m->ranks);
}

static const struct cancellation {
    const char *name;
    bool succeeds;
} cancellations[] = {{"a pending message is cancelled", true},
                     {"its memory is kept if it cannot be", false}};

static _Thread_local tsr_transport plain;
static _Thread_local const struct cancellation *cancellation;
static _Thread_local int cancels;

static bool count_cancel(void *user, void *request)
{
    cancels++;
    return plain.cancel(user, request) && cancellation->succeeds;
}

/* Rank 0 never makes the second broadcast. */
static tsr_status abort_a_receive(tsr_context *context, void *user)
{
    int32_t value = 0;
    tsr_request *request;
    tsr_group *world = world_of(context);
    require_ok(tsr_broadcast(world, &value, &value, 1, TSR_I32, 0, STARTING(&request)));
    require_ok(tsr_request_wait(request));
    if (tsr_context_rank(context) == 0)
        return TSR_OK;
    require_ok(tsr_broadcast(world, &value, &value, 1, TSR_I32, 0, STARTING(&request)));
    require(short_phases == 2 && general_phases == 0);
    plain = context->transport;
    cancellation = user;
    context->transport.cancel = count_cancel;
    tsr_context_abort(context, "enough");
    require_refused(tsr_request_wait(request), TSR_ERR_PEER, "enough");
    require(cancels == 1 && context->heap.abandoned == !cancellation->succeeds);
    return TSR_OK;
}

static void check_cancellation(void **state)
{
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60};
    assert_ok(launch_on_transport(2, &opts, abort_a_receive, *state));
}

int main(void)
{
    return RUN_TABLE(mixtures, check_mixture) + RUN_TABLE(cancellations, check_cancellation);
}
