/* Chains of moves, each fed the real output of the one before, so that a target which only looks
 * right is found out. With arguments MOVES and SEED it runs that many random moves and no more. */
#include <inttypes.h>
#include <stdlib.h>

#include <tessera/tessera.h>

#include "base/integer.h"
#include "base/status.h"
#include "reshard/random_move.h"
#include "reshard/tracked.h"
#include "support/effort.h"
#include "support/layouts.h"

enum {
    MOST_CHAINS = 8, /* They advance together, as one batch. */
    LONGEST_CHAIN = 12,
    TEST_MOVES = 2000
};

/* One move of each chain. */
typedef struct step {
    size_t count;
    tracked *from;
    tracked to[MOST_CHAINS];
    tsr_plan *plan;
} step;

static tsr_status run_rank(tsr_context *context, void *user)
{
    const step *s = user;
    const int rank = tsr_context_rank(context);
    tsr_buffers buffers[MOST_CHAINS];
    for (size_t i = 0; i < s->count; i++)
        buffers[i] = (tsr_buffers){s->from[i].locals[rank], s->to[i].locals[rank]};
    tsr_executor *executor;
    TSRI_TRY(tsr_executor_create(context, s->plan, NULL, &executor));
    const tsr_status status = tsr_executor_run(executor, buffers, NULL);
    tsr_executor_destroy(executor);
    return status;
}

/* Moves each tensor, checks it and replaces it with its target. Takes over the target layouts. */
static tsr_status advance(int ranks, size_t count, tracked *tensors, const tsr_move *moves,
                          const tsr_plan_opts *opts)
{
    step s = {.count = count, .from = tensors};
    for (size_t i = 0; i < count; i++)
        tracked_open(moves[i].to, moves[i].to_dtype, &s.to[i]);
    /* Between the context's nodes data goes as messages, and within them by peer memory. */
    const tsr_context_opts context = {sizeof context,
                                      .ranks_per_node = opts ? opts->ranks_per_node : 0};
    tsr_status status = tsr_plan_create(count, moves, opts, &s.plan);
    if (status == TSR_OK)
        status = tsr_launch_threads(ranks, &context, run_rank, &s);
    for (size_t i = 0; status == TSR_OK && i < count; i++)
        if ((status = tracked_check(&tensors[i], &s.to[i])) != TSR_OK)
            tsr_fail(status, "move %zu: %s", i, tsr_last_error());
    char *text = NULL;
    if (status != TSR_OK && s.plan && tsr_plan_to_json(s.plan, &text) == TSR_OK)
        (void)fprintf(stderr, "%s\n", text);
    tsr_text_free(text);
    tsr_plan_destroy(s.plan);
    for (size_t i = 0; i < count; i++) {
        tracked_close(&tensors[i]);
        tensors[i] = s.to[i];
    }
    return status;
}

static void start_chain(random_moves *r, tracked *t)
{
    for (;;) {
        r->scale = random_below(&r->state, 3) ? 1 : 2 + random_below(&r->state, 4);
        const tsr_move move = random_move(r);
        tsr_layout_destroy((tsr_layout *)move.to);
        tracked_open(move.from, move.dtype, t);
        if (tracked_fill(t, &r->state))
            return;
        tracked_close(t);
    }
}

/* Leaves out casts from 64-bit integers to f64, whose averages would round. */
static tsr_move next_move(random_moves *r, const tracked *t)
{
    for (;;) {
        const tsr_move move = random_move_after(r, t->layout, t->dtype);
        if ((t->dtype != TSR_I64 && t->dtype != TSR_U64) ||
            number_format_of(move.to_dtype)->precision <= 24)
            return move;
        tsr_layout_destroy((tsr_layout *)move.to);
    }
}

static tsr_plan_opts random_opts(random_moves *r, int *nodes)
{
    tsr_plan_opts opts = TSR_PLAN_OPTS_INIT;
    const int topology = random_below(&r->state, 4);
    if (topology == 0) {
        for (int rank = 0; rank < r->ranks; rank++)
            nodes[rank] = random_below(&r->state, 3);
        opts.nodes = nodes;
        opts.nodes_length = r->ranks;
    } else if (topology == 1) {
        opts.ranks_per_node = 2 + random_below(&r->state, 3);
    }
    if (topology <= 1 && random_below(&r->state, 2))
        opts.round_cost = 1; /* So that even small tensors are reduced within nodes first. */
    if (random_below(&r->state, 3) == 0) /* Just over the minimum, which forces windows. */
        opts.scratch_limit = 256 * (size_t)(r->ranks - 1) + (64U << random_below(&r->state, 4));
    opts.reproducible = random_below(&r->state, 5) == 0;
    opts.partial_on_zero = random_below(&r->state, 8) == 0;
    return opts;
}

/* Runs one batch of chains from start to end, and adds its moves to `done`. */
static tsr_status run_chains(random_moves *r, int64_t *done)
{
    static const int sizes[] = {4, 6, 8, 8, TRACKED_MOST_RANKS};
    r->ranks = sizes[random_below(&r->state, TSRI_COUNT(sizes))];
    r->often_fused = random_below(&r->state, 2);
    r->often_dealt = random_below(&r->state, 3) == 0;
    const size_t count = 1 + (size_t)random_below(&r->state, MOST_CHAINS);
    tracked tensors[MOST_CHAINS];
    for (size_t i = 0; i < count; i++)
        start_chain(r, &tensors[i]);
    tsr_status status = TSR_OK;
    for (int left = 2 + random_below(&r->state, LONGEST_CHAIN - 1); left && status == TSR_OK;
         left--) {
        tsr_move moves[MOST_CHAINS];
        for (size_t i = 0; i < count; i++)
            moves[i] = next_move(r, &tensors[i]);
        int nodes[TRACKED_MOST_RANKS];
        const tsr_plan_opts opts = random_opts(r, nodes);
        status = advance(r->ranks, count, tensors, moves, &opts);
        *done += (int64_t)count;
    }
    for (size_t i = 0; i < count; i++)
        tracked_close(&tensors[i]);
    return status;
}

/* Runs at least `*moves`, and leaves there the number that it ran. */
static tsr_status run_random_chains(int64_t *moves, uint64_t seed)
{
    random_moves r = {.state = seed};
    const int64_t wanted = *moves;
    for (*moves = 0; *moves < wanted;) {
        const uint64_t start = r.state;
        const tsr_status status = run_chains(&r, moves);
        if (status != TSR_OK)
            return tsr_fail(status, "after %" PRId64 " moves (seed %" PRIu64 " starts there): %s",
                            *moves, start, tsr_last_error());
    }
    return TSR_OK;
}

static void random_chains_keep_every_value(void **state)
{
    (void)state;
    const char *seed = getenv("TESSERA_TEST_SEED");
    int64_t moves = test_draws(TEST_MOVES);
    assert_ok(run_random_chains(&moves, seed ? strtoull(seed, NULL, 10) : 0));
}

static void move_to(int ranks, tracked *t, const tsr_layout *to, const tsr_plan_opts *opts)
{
    assert_ok(advance(ranks, 1, t, &(tsr_move){t->layout, to, t->dtype, t->dtype, NULL}, opts));
}

static void copies_of_a_repeated_block_have_the_same_terms(void **state)
{
    (void)state;
    static const int32_t values[] = {1, 2, 3, 4, 5, 6};
    tracked t;
    tracked_open(layout_of("[6, 1]", "'mesh': [1]"), TSR_I32, &t);
    memcpy(t.locals[0], values, sizeof values);
    assert_ok(tracked_adopt(&t));
    move_to(4, &t,
            layout_of("[6, 1]", "'mesh': [2, 2], 'placements': ['P', "
                                "{'shard': 0, 'sections': [4, 2], 'block': 3, 'repeat': true}]"),
            NULL);
    move_to(4, &t, layout_of("[6, 1]", "'mesh': [2, 2], 'placements': ['S0', 'P']"), NULL);
    move_to(4, &t, layout_of("[6, 1]", "'mesh': [1]"), NULL);
    assert_memory_equal(t.locals[0], values, sizeof values);
    tracked_close(&t);
}

int main(int argc, char **argv)
{
    if (argc == 3) {
        int64_t moves = strtoll(argv[1], NULL, 10);
        if (run_random_chains(&moves, strtoull(argv[2], NULL, 10)) != TSR_OK) {
            (void)fprintf(stderr, "%s\n", tsr_last_error());
            return EXIT_FAILURE;
        }
        printf("%" PRId64 " chained moves, no wrong element\n", moves);
        return EXIT_SUCCESS;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_of_a_repeated_block_have_the_same_terms),
        cmocka_unit_test(random_chains_keep_every_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
